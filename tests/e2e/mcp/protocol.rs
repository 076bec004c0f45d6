//! The two revisions, the tools' descriptions, and messages that are refused.

use reqwest::Method;
use serde_json::json;
use towline_tests::{Frontend, MB};

use super::{EARLIER, LATEST, Mcp};

#[tokio::test]
async fn both_revisions_are_spoken_without_a_session() {
    let frontend = Frontend::start(&[]).await;
    let mcp = Mcp::of_tenant(&frontend.api());
    let found = mcp.request("server/discover", json!({})).await.ok();
    let revisions = found["result"]["supportedVersions"].as_array().unwrap();
    assert!(revisions.contains(&LATEST.into()) && revisions.contains(&EARLIER.into()));

    let earlier = mcp.clone().speaking(EARLIER);
    assert_eq!(earlier.tools().await, mcp.tools().await);
    let client = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": EARLIER, "capabilities": {}, "clientInfo": client});
    let reply = earlier.request("initialize", hello).await;
    assert_eq!(reply.ok()["result"]["protocolVersion"], EARLIER);
    assert_eq!(reply.header("mcp-session-id"), None);
    for method in [Method::GET, Method::DELETE] {
        let refusal = frontend.api().call(method, "/mcp").await;
        refusal.error(405, "method_not_allowed");
    }
}

#[tokio::test]
async fn every_tool_and_argument_is_described_in_a_plain_schema() {
    let frontend = Frontend::start(&[]).await;
    let tools = Mcp::of_tenant(&frontend.api()).tools().await;
    for tool in &tools {
        assert!(tool["description"].as_str().unwrap().len() > 40, "{tool}");
        let arguments = tool["inputSchema"]["properties"].as_object().unwrap();
        for argument in arguments.values() {
            assert!(argument["type"].is_string() && argument["format"].is_null());
            assert_ne!(argument["description"], "", "{tool}");
        }
        let is_for_all = tool["name"] == "sandbox_list" || tool["name"] == "sandbox_create";
        assert_eq!(tool["inputSchema"]["required"][0] == "sandbox", !is_for_all);
    }
    let with = |hint: &str| {
        let tools = tools.iter().filter(|it| it["annotations"][hint] == true);
        let names = tools.map(|tool| tool["name"].as_str().unwrap());
        names.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        with("readOnlyHint"),
        "read list glob grep process_output sandbox_list"
    );
    assert_eq!(
        with("destructiveHint"),
        "write edit exec process_input process_kill ask sandbox_delete"
    );
}

#[tokio::test]
async fn a_bad_message_is_refused_with_its_cause() {
    let frontend = Frontend::start(&[]).await;
    let mcp = Mcp::of_tenant(&frontend.api()).speaking(EARLIER);
    let ping = r#"{"jsonrpc": "2.0", "id": 1, "method": "ping"}"#;
    mcp.post().body(format!("\u{feff}{ping}\r\n")).await.ok();
    assert_eq!(
        mcp.post().body("{").await.json(400)["error"]["code"],
        -32700
    );
    let unknown = mcp.call("cat", json!({})).await.ok();
    assert!(
        unknown["error"]["message"]
            .to_string()
            .contains("read, write")
    );

    let bare = frontend.api().post("/mcp").body(ping).await;
    assert!(bare.error(400, "invalid_parameter").contains("accept"));
    let later = mcp.clone().speaking("2999-01-01").post().body(ping).await;
    assert!(later.error(400, "invalid_parameter").contains("2999"));
    let long = mcp.post().announce(16 * MB + 1).await.reply().await;
    long.error(413, "too_large");
    let many = mcp.call("read", json!({"path": vec![0; 20_000]})).await;
    many.error(413, "too_large");
}

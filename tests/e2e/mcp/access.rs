//! Which tools a token gets, and that quotas, revocation and the audit line apply to them.

use serde_json::{Value, json};
use towline_tests::{Api, Stack, until};

use super::{Mcp, SLEEPER, answer, sleeper, text};

async fn mint(api: &Api, mut fields: Value) -> (Api, Value) {
    fields["ttl"] = 3600.into();
    let mut minted = api.post("/api/tokens").json(fields).await.ok();
    let api = api.with_token(minted["token"].as_str().unwrap());
    (api, minted["jti"].take())
}

#[tokio::test]
async fn a_token_is_shown_and_may_call_exactly_the_tools_of_its_scopes() {
    let stack = Stack::start().await;
    let every = Mcp::of_tenant(&stack.api).names().await;
    assert_eq!(every.split(' ').count(), 15);
    for (scope, tools) in [
        ("", ""),
        ("files:read", "read list glob grep"),
        ("files:write", "write"),
        ("files:read files:write", "read write edit list glob grep"),
        ("exec", "exec process_output process_input process_kill"),
        ("ports", "preview"),
        ("input", "ask"),
        ("instances", "sandbox_list sandbox_create sandbox_delete"),
    ] {
        let (api, _) = mint(&stack.api, json!({"scope": scope})).await;
        let mcp = Mcp::of_tenant(&api);
        assert_eq!(mcp.names().await, tools);
        for tool in every.split(' ') {
            let refusal = text(&mcp.call(tool, json!({"sandbox": "none"})).await, true);
            let is_allowed = tools.split(' ').any(|allowed| allowed == tool);
            let is_refused = refusal.contains("lacks the scope");
            assert_eq!(is_refused, !is_allowed, "{scope}: {tool}: {refusal}");
        }
        let in_instance = Mcp::of(&api.instance(&stack.id)).names().await;
        assert_eq!(in_instance, if scope == "instances" { "" } else { tools });
    }
}

#[tokio::test]
async fn no_name_or_id_leads_to_a_sandbox_that_the_token_does_not_reach() {
    let stack = Stack::start().await;
    stack.disk().write("secret", "kept");
    let other = stack.api.create_with(json!({"name": "other"})).await;
    let stranger = Mcp::of_tenant(&stack.frontend.caller(&["--tenant=b"]).await);
    for sandbox in [&*stack.id, "other"] {
        for (tool, mut arguments) in [
            ("read", json!({"path": stack.path("secret")})),
            ("exec", json!({"command": "touch ran"})),
            ("preview", json!({"port": 80})),
            ("sandbox_delete", json!({})),
        ] {
            arguments["sandbox"] = sandbox.into();
            stranger.fails(tool, arguments, "instance not found").await;
        }
    }
    let listed = stranger.ok("sandbox_list", json!({})).await;
    assert_eq!(listed, "[No sandboxes.]");

    let (own, _) = mint(&stack.api, json!({"instance": stack.id})).await;
    let own = Mcp::of_tenant(&own);
    assert_eq!(own.tools().await, Mcp::of(&stack).tools().await);
    assert_eq!(own.ok("read", json!({"path": "secret"})).await, "1\tkept");
    let delete = answer(&own.call("sandbox_delete", json!({})).await);
    assert_eq!(delete["error"]["code"], -32602);
    let (elsewhere, _) = mint(&stack.api, json!({"instance": other.id})).await;
    let read = json!({"sandbox": stack.id, "path": "secret"});
    let elsewhere = Mcp::of_tenant(&elsewhere);
    elsewhere
        .fails("read", read, "unknown field `sandbox`")
        .await;
    assert!(!stack.disk().has("ran"));
}

#[tokio::test]
async fn a_call_counts_against_the_quota_and_ends_with_its_token() {
    let stack = Stack::alone(&["--max-tenant-streams=1"]).await;
    let (api, jti) = mint(&stack.api, json!({})).await;
    let exec = json!({"command": SLEEPER, "wait": 50});
    let exec = Mcp::of(&api.instance(&stack.id)).call("exec", exec);
    let exec = exec.in_background();
    let ends = sleeper(&stack).await;

    let mcp = Mcp::of(&stack);
    mcp.fails("list", json!({}), "all of its 1 streams").await;
    let long = json!({"path": "a", "content": "a".repeat(70_000)});
    mcp.call("write", long).await.error(429, "stream_quota");
    let kill = json!({"process_id": "x"});
    mcp.fails("process_kill", kill, "process not found").await;
    let revoke = stack.api.post("/api/tokens/revoke");
    revoke.json(json!({"jti": jti})).await.ok();
    assert!(text(&exec.await, true).contains("revoked"));
    ends.await;
    until("the stream is free", async || {
        answer(&mcp.call("list", json!({})).await)["result"]["isError"] == false
    })
    .await;
    let long = json!({"path": "a", "content": "a".repeat(70_000)});
    until("a long message needs only one stream", async || {
        let reply = mcp.call("write", long.clone()).await;
        reply.status == 200 && answer(&reply)["result"]["isError"] == false
    })
    .await;
}

#[tokio::test]
async fn the_audit_line_names_the_tool_and_the_log_holds_no_token_or_content() {
    let stack = Stack::alone(&["--log-level=debug"]).await;
    let mcp = Mcp::of_tenant(&stack.api);
    let edit = json!({"sandbox": stack.id, "path": "a\nb", "old": "private", "new": ""});
    mcp.fails("edit", edit, "glob").await;
    let line = stack.frontend.process.logs("tool=").await;
    let instance = format!("instance={}", stack.id);
    for part in ["edit", "\"a b\"", "path_not_found", &instance] {
        assert!(line.contains(part), "{line}");
    }
    let log = stack.frontend.process.log();
    assert!(!log.contains("private") && !log.contains(stack.api.token()));
}

#[tokio::test]
async fn only_pages_of_its_own_or_a_listed_origin_get_in_and_no_token_comes_in_the_query() {
    let stack = Stack::with(&["--cors-origins=https://app.example"], &[]).await;
    for mcp in [Mcp::of(&stack), Mcp::of_tenant(&stack.api)] {
        let list = || mcp.request("tools/list", json!({}));
        for origin in ["https://app.example", stack.api.url()] {
            list().header("origin", origin).await.ok();
        }
        for origin in ["https://other.example", "null", "http://127.0.0.1:1"] {
            let refusal = list().header("origin", origin).await;
            refusal.error(403, "foreign_origin");
        }
        let anonymous = Mcp {
            api: stack.api.anonymous(),
            ..mcp.clone()
        };
        let (list, token) = (
            || anonymous.request("tools/list", json!({})),
            stack.api.token(),
        );
        let refusal = list().query("token", token).await;
        refusal.error(401, "missing_token");
        let bearer = format!("Bearer {token}");
        list().header("authorization", &bearer).await.ok();
    }
}

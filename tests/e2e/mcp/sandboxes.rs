//! The tools of `/mcp` for a tenant's sandboxes, and `preview`.

use serde_json::{Value, json};
use towline_tests::{Engine, Frontend, Stack, until};

use super::{Mcp, given};

#[tokio::test]
async fn sandboxes_are_listed_in_pages_and_deleted_by_name() {
    let frontend = Frontend::start(&[]).await;
    let (api, mcp) = (frontend.api(), Mcp::of_tenant(&frontend.api()));
    for number in 0..51 {
        api.create_with(json!({"name": format!("box{number}")}))
            .await;
    }
    let first = mcp.ok("sandbox_list", json!({})).await;
    let after = first.rsplit("after=").next().unwrap().trim_end_matches(']');
    let rest = mcp.ok("sandbox_list", json!({"after": after})).await;
    let last: Value = rest.parse().unwrap();
    assert_eq!(
        (first.lines().count(), &last["status"]),
        (51, &json!("pending"))
    );

    let twin = json!({"name": "box0", "namespace": "other"});
    api.create_with(twin).await;
    mcp.fails("sandbox_delete", json!({"sandbox": "box0"}), "give the ID")
        .await;
    mcp.fails("sandbox_delete", json!({}), "`sandbox` is needed")
        .await;
    mcp.ok("sandbox_delete", json!({"sandbox": last["name"]}))
        .await;
    api.instance(last["id"].as_str().unwrap())
        .disappears()
        .await;
    mcp.fails("sandbox_create", json!({}), "one of `image`")
        .await;
    mcp.fails("sandbox_create", json!({"image": "a"}), "Use a sandbox")
        .await;
}

#[tokio::test]
async fn a_preview_is_the_link_that_the_api_lists() {
    let stack = Stack::with(&["--preview-url=http://preview.test:0"], &[]).await;
    let preview = json!({"port": 3000, "ttl": 60});
    let link = Mcp::of(&stack).ok("preview", preview).await;
    let listed = stack.call(reqwest::Method::GET, "/previews").await.ok();
    let listed = &listed["previews"][0];
    assert!(link.starts_with(listed["url"].as_str().unwrap()), "{link}");
    assert!(listed["public"] == false && !given(&link, "towline_preview").is_empty());
}

#[tokio::test]
#[ignore = "needs Podman, tests/docker.sh fetch and tests/static-executor.sh"]
async fn a_model_launches_a_sandbox_uses_it_wakes_another_and_deletes_its_own() {
    let engine = Engine::start("docker").await;
    let frontend = engine.frontend(&[]).await;
    let (api, mcp) = (frontend.api(), Mcp::of_tenant(&frontend.api()));
    let sleepy = api.launch(json!({"idle_stop": 1})).await;
    let create = json!({"name": "box", "image": Engine::IMAGE, "env": {"A": "b"}, "ttl": 600});
    let created: Value = mcp.ok("sandbox_create", create).await.parse().unwrap();
    assert!(created["status"] == "running" && created["expires_at"].is_string());
    let exec = json!({"sandbox": "box", "command": "echo $A $PWD", "wait": 50});
    assert_eq!(mcp.ok("exec", exec).await, "b /workspace\n[Exit code 0.]");
    mcp.ok("sandbox_delete", json!({"sandbox": "box"})).await;

    until("it stops", async || sleepy.status().await == "stopped").await;
    Mcp::of(&sleepy).tools().await;
    assert_eq!(sleepy.status().await, "stopped");
    let write = json!({"path": "a", "content": "awake"});
    Mcp::of(&sleepy).ok("write", write).await;
    sleepy.download("/workspace/a").await.holds(200, "awake");
}

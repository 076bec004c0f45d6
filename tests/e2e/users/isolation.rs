//! What the default user cannot do to the executor.

use reqwest::Method;
use serde_json::json;

use super::Switching;
use crate::files::resumable::create;

#[tokio::test]
#[ignore = "needs root"]
async fn the_join_string_cannot_be_downloaded_by_any_name_in_proc() {
    let stack = Switching::start(&[]).await;
    let pid = stack.executor.process.id().to_string();
    for process in ["self", "thread-self", &pid] {
        for file in ["environ", "mem"] {
            let download = stack.download(&format!("/proc/{process}/{file}"));
            download.await.error(500, "permission_denied");
        }
    }
    let as_root = stack.download("/proc/self/environ").query("user", "root");
    assert!(String::from_utf8_lossy(&as_root.await.body).contains(&stack.join));
}

#[tokio::test]
#[ignore = "needs root"]
async fn sessions_and_parts_are_out_of_the_workspace_and_of_users_reach() {
    let stack = Switching::start(&["--agent=cat"]).await;
    let input = json!({"prompt": "hi", "session_id": "s"});
    stack.input(input).await.ok();
    create(&stack, 1, &[("path", &stack.path("a"))]).await;
    stack.call(Method::GET, "/sessions/s").await.ok();
    assert_eq!(stack.disk().files(), [""; 0]);
    let files = stack.machine.files();
    let data = Vec::from_iter(files.iter().filter(|name| name.starts_with("data/")));
    assert!(data.len() >= 3, "{data:?}");
    for name in data {
        let download = stack.download(&stack.machine.path(name));
        download.await.error(500, "permission_denied");
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_link_downloads_only_as_the_default_user() {
    let stack = Switching::start(&[]).await;
    let secret = stack.machine.write("root/secret", "");
    let mint = json!({"ttl": "1h", "instance": stack.id, "path": secret});
    let minted = stack.api.post("/api/tokens").json(mint).await.ok();
    let link = stack.with_token(minted["token"].as_str().unwrap());
    link.download(&secret).await.error(500, "permission_denied");
    let as_root = link.download(&secret).query("user", "root").await;
    assert_eq!(as_root.status, 403);
}

//! E2B's API. The real SDKs run in `rig.sh`, on containers. The door's own rules are tested here, with
//! plain executors.

mod access;
mod creating;
mod door;
mod files;
mod process;
mod signed;

use std::time::Duration;

use serde_json::json;
use towline_tests::e2b::{Connected, Door, LISTEN};
use towline_tests::{Program, Reply};

/// Runs `rig.sh` to a successful end, and gives what it printed.
async fn rig(arguments: &[&str]) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/e2b/rig.sh");
    let frontend = towline_tests::Build::Today.binary("towline-frontend");
    let mut run = Program::system(script)
        .env("TOWLINE_BIN_DIR", frontend.parent().unwrap())
        .args(arguments)
        .spawn();
    // A whole suite outlasts the harness's deadline.
    let end = async {
        while run.is_running() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let ended = tokio::time::timeout(Duration::from_secs(900), end).await;
    assert!(ended.is_ok(), "it hangs: {}", run.stdout());
    assert_eq!(run.exit_code().await, Some(0), "{}", run.stdout());
    run.stdout()
}

#[tokio::test]
#[ignore = "needs root, sudo, tests/e2b.sh newest, tests/docker.sh fetch and tests/static-executor.sh"]
async fn the_newest_python_sdk_works_on_docker() {
    assert!(rig(&["newest", "-m", "not slow"]).await.contains(" passed"));
}

#[tokio::test]
#[ignore = "needs root, sudo, Podman, tests/e2b.sh old, tests/docker.sh fetch and tests/static-executor.sh"]
async fn the_old_python_sdk_works_on_podman() {
    let some = "test_sandboxes.py::test_a_sandbox_is_created_used_and_killed";
    assert!(rig(&["--podman", "old", some]).await.contains(" passed"));
}

#[tokio::test]
#[ignore = "needs root, sudo, tests/e2b.sh node, tests/docker.sh fetch and tests/static-executor.sh"]
async fn the_javascript_sdk_works_over_tls() {
    let printed = rig(&["--tls", "node", "sandboxes.test.mjs"]).await;
    assert!(!printed.contains("pass 0"));
}

mod slow {
    use super::rig;

    #[tokio::test]
    #[ignore = "needs root, sudo, tests/e2b.sh node, tests/docker.sh fetch and tests/static-executor.sh"]
    async fn all_of_the_tests_pass_with_the_javascript_sdk() {
        assert!(!rig(&["--tls", "node"]).await.contains("pass 0"));
    }

    #[tokio::test]
    #[ignore = "needs root, sudo, Podman, tests/e2b.sh newest old, tests/docker.sh fetch and tests/static-executor.sh"]
    async fn all_of_the_tests_pass_with_both_python_sdks() {
        assert!(rig(&["--tls", "newest"]).await.contains(" passed"));
        assert!(rig(&["--podman", "old"]).await.contains(" passed"));
    }

    #[tokio::test]
    #[ignore = "needs root, sudo, tests/e2b.sh frameworks, tests/docker.sh fetch and tests/static-executor.sh"]
    async fn the_back_ends_of_openai_agents_and_langchain_work_unchanged() {
        for name in ["openai-agents", "langchain"] {
            let python = format!("../../../target/e2b/{name}/bin/python");
            let printed = rig(&["run", &python, "frameworks.py", name]).await;
            assert_eq!(printed, "ended\n");
        }
    }
}

/// Expects an error in E2B's shape, and gives its message.
#[track_caller]
fn refusal(reply: &Reply, status: u16) -> String {
    let body = reply.json(status);
    let message = body["message"].as_str().unwrap();
    assert_eq!(body, json!({"code": status, "message": message}));
    message.to_owned()
}

//! Scripts that are longer than one argument may be, and the directory that commands start in.

use serde_json::json;
use towline_tests::{Folder, MB, Stack};

use super::exec::exec;
use super::{by_socket, prints_on_each_route};

/// About 250 KB, with characters that a shell would act on and that a cut could split.
fn document() -> String {
    "字字字字 $HOME `id` \"a\" 'b' \\n\n".repeat(7000)
}

fn here_document() -> String {
    format!("cat <<'END'\n{}END\n", document())
}

#[tokio::test]
#[ignore = "needs bash"]
async fn a_long_here_document_runs_as_a_short_one_does() {
    let stack = Stack::start().await;
    let script = here_document() + r#"echo "$0 $# $*""#;
    for (command, last) in [
        (json!(script), "/bin/sh 0 "),
        (json!(["bash", "-ec", script]), "bash 0 "),
        (
            json!(["sh", "-c", script, "name", "a b", "c"]),
            "name 2 a b c",
        ),
    ] {
        let stdout = format!("{}{last}\n", document());
        prints_on_each_route(&stack, json!({"command": command}), &stdout).await;
    }
    let as_ssh = json!({"command": here_document() + "cat; exit 4", "login": true});
    let outcome = by_socket(&stack, as_ssh, "input").await;
    assert!(outcome.stdout.ends_with(&(document() + "input")));
    assert_eq!(outcome.returncode, 4);
}

#[tokio::test]
async fn a_long_agent_runs() {
    let folder = Folder::empty();
    let settings = folder.write("settings", format!("agent = '''\n{}'''", here_document()));
    let stack = Stack::with(&[], &["--config", &settings]).await;
    assert!(stack.input(json!({"prompt": "go"})).await.ok()["result"] == document());
}

#[tokio::test]
async fn what_linux_cannot_pass_is_refused_with_its_limits() {
    let stack = Stack::start().await;
    for command in [json!("#".repeat(8 * MB)), json!(["echo", document()])] {
        let refusal = exec(&stack, json!({"command": command})).await;
        assert!(refusal.error(400, "invalid_command").contains("128 KB"));
    }
}

#[tokio::test]
async fn a_removed_workspace_is_made_again_for_whatever_starts_in_it() {
    let stack = Stack::with_agent("pwd").await;
    let workspace = stack.disk().root();
    let (pwd, remove) = (format!("{workspace}\n"), || {
        std::fs::remove_dir_all(workspace).unwrap()
    });
    let turn = async || stack.input(json!({"prompt": "go"})).await.ok();
    turn().await;
    remove();
    exec(&stack, json!({"command": "true", "cwd": "/"}))
        .await
        .ok();
    assert!(!stack.disk().has(""));
    prints_on_each_route(&stack, json!({"command": r#"pwd; rmdir "$PWD""#}), &pwd).await;
    assert!(
        by_socket(&stack, json!({}), "pwd\n")
            .await
            .stdout
            .ends_with(&pwd)
    );
    remove();
    let answer = turn().await;
    assert_eq!(answer["result"], pwd);
    assert_eq!(answer.get("warning"), None);
}

//! What a stop of the executor does to the programs in its sandbox, and what the next one finds.

use nix::sys::signal::{SIGTERM, kill};
use reqwest::Method;
use serde_json::json;
use towline_tests::{Executor, Stack, until};

use super::background::start;
use super::exec::{child_ends, child_starts, exec};
use super::restart::{contained, init};
use crate::operations::containers::output;

/// So long that an executor that waits for it fails the test.
const ENDLESS_GRACE: &str = "--shutdown-grace=1h";

/// Shell text that makes `NAME.ready`, and a while after SIGTERM `NAME.saved`. The shell that runs it
/// dies of the signal at once.
fn saver(name: &str) -> String {
    format!(
        r#"sh -c 'trap "sleep 0.3; echo saving; touch {name}.saved; exit" TERM; touch {name}.ready; for _ in $(seq 3000); do sleep 0.1; done'; true"#
    )
}

async fn are_ready(stack: &Stack, names: &[&str]) {
    let is_ready = |name| stack.disk().has(&format!("{name}.ready"));
    until("they are ready", async || names.iter().all(is_ready)).await;
}

#[track_caller]
fn have_saved(stack: &Stack, names: &[&str]) {
    for name in names {
        assert!(stack.disk().has(&format!("{name}.saved")), "{name}");
    }
}

#[tokio::test]
async fn processes_and_the_agent_get_time_to_save_and_no_more() {
    let agent = format!("--agent={}", saver("agent"));
    let mut stack = Stack::with(&[], &[ENDLESS_GRACE, &agent]).await;
    start(&stack, json!({"command": saver("process")})).await;
    let turn = stack.input(json!({"prompt": "go", "session_id": "s"}));
    turn.header("prefer", "respond-async").await.json(202);
    // Interactive shells ignore SIGTERM. One is at its prompt, and one has a job.
    start(&stack, json!({"command": ["sh", "-i"], "pty": {}})).await;
    let mut shell = stack.call(Method::GET, "/exec").socket().await.unwrap();
    let bash = json!({"type": "start", "command": ["bash", "--norc"], "pty": {}});
    shell.send(bash).await;
    let typed = format!("\0{}\n", saver("job"));
    shell.send_message(typed.into_bytes()).await;
    let names = ["agent", "process", "job"];
    are_ready(&stack, &names).await;

    stack.executor.process.stop().await;
    have_saved(&stack, &names);

    let workspace = format!("--workspace={}", stack.disk().root());
    let _next = Executor::join(&stack, &[&workspace]).await;
    let session = stack.call(Method::GET, "/sessions/s").await.ok();
    assert_eq!(session["status"], "interrupted", "{session}");
}

#[tokio::test]
async fn they_get_it_without_a_frontend_too() {
    let mut stack = Stack::with(&[], &[ENDLESS_GRACE]).await;
    start(&stack, json!({"command": saver("process")})).await;
    are_ready(&stack, &["process"]).await;
    stack.frontend.kill().await;
    stack.executor.process.logs("cannot reach").await;
    stack.executor.process.stop().await;
    have_saved(&stack, &["process"]);
}

#[tokio::test]
async fn a_command_that_outlasts_the_grace_says_how_it_ended_and_what_ignores_sigterm_is_killed() {
    let mut stack = Stack::with(&[], &["--shutdown-grace=100ms"]).await;
    let stubborn = r#"sh -c 'trap "" TERM; echo $$ >pid; exec sleep 300' & wait"#;
    let command = exec(&stack, json!({"command": stubborn})).in_background();
    child_starts(&stack).await;
    stack.executor.process.stop().await;
    assert_eq!(command.await.ok()["returncode"], -15);
    child_ends(&stack).await;
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn when_a_container_stops_so_do_the_daemons_that_commands_left() {
    let mut stack = contained().await;
    let daemon = format!("(setsid {}) >/dev/null 2>&1 &", saver("daemon"));
    output(&stack, &daemon).await;
    are_ready(&stack, &["daemon"]).await;
    kill(init(&stack), SIGTERM).unwrap();
    assert_eq!(stack.executor.process.exit_code().await, Some(0));
    have_saved(&stack, &["daemon"]);
}

#[tokio::test]
async fn a_copy_of_a_running_sandbox_takes_nothing_for_running() {
    let parent = Stack::with_agent("touch begun; exec sleep 300").await;
    let serve = |stack: &Stack| {
        let process = stack.call(Method::POST, "/processes");
        let process = process.header("idempotency-key", "runtime_spec.cmds[0]");
        process.json(json!({"command": ["sleep", "300"]}))
    };
    let first = serve(&parent).await.ok();
    let input = json!({"prompt": "go", "session_id": "s"});
    let turn = parent.input(input.clone());
    turn.header("prefer", "respond-async").await.json(202);
    until("the agent begins", async || parent.disk().has("begun")).await;

    let fork = Stack::with_executor(|program, workspace| {
        let (from, to) = (parent.disk().root(), workspace.root());
        let copy = format!("cp -a '{from}/.' '{to}'");
        program.args(&["--agent=echo done"]).after(&copy)
    })
    .await;
    assert_ne!(serve(&fork).await.ok()["process_id"], first["process_id"]);
    let status =
        async |stack: &Stack| stack.call(Method::GET, "/sessions/s").await.ok()["status"].take();
    assert_eq!(status(&fork).await, "interrupted");
    assert_eq!(fork.input(input).await.ok()["result"], "done\n");
    assert_eq!(status(&parent).await, "running");
}

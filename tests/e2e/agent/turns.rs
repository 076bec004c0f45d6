//! Turns as the executor's own: starting, joining, bounding and ending them.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Call, Executor, Folder, KB, Stack, data_url, until};

use super::input::{WAITING_AGENT, refusal};
use crate::process::exec::child_ends;

/// Its result is the number of turns that have run in the workspace.
const COUNTING_AGENT: &str = "printf x >> runs; printf %d $(wc -c < runs)";

pub(crate) fn say(stack: &Stack, session: &str, prompt: &str) -> Call {
    stack.input(json!({"prompt": prompt, "session": {"session_id": session}}))
}

/// Starts a turn, and does not wait for it.
pub(crate) async fn start(stack: &Stack, session: &str) -> Value {
    let input = say(stack, session, "go").header("prefer", "respond-async");
    input.await.json(202)
}

pub(crate) fn in_session(stack: &Stack, session: &str, route: &str) -> Call {
    stack.call(Method::GET, &format!("/sessions/{session}{route}"))
}

pub(crate) fn cancel(stack: &Stack, session: &str) -> Call {
    stack.call(Method::POST, &format!("/sessions/{session}/cancel"))
}

/// Lets a turn of [`WAITING_AGENT`] end.
pub(crate) async fn release(stack: &Stack) {
    until("the agent begins", async || stack.disk().has("begun")).await;
    std::fs::remove_file(stack.path("begun")).unwrap();
}

/// Kills the executor, and starts another in the same workspace.
pub(crate) async fn restart(stack: &mut Stack, flags: &[&str]) {
    stack.executor.process.kill().await;
    stack.becomes("disconnected").await;
    let workspace = std::mem::replace(&mut stack.executor.workspace, Folder::empty());
    stack.executor = Executor::spawn_in(workspace, Executor::program(&stack.join).args(flags));
    stack.becomes("running").await;
}

#[tokio::test]
async fn respond_async_answers_before_the_turn_ends() {
    let stack = Stack::with_agent(WAITING_AGENT).await;
    assert_eq!(start(&stack, "s").await["session_id"], "s");
    let record = async || in_session(&stack, "s", "").await.ok();
    assert_eq!(record().await["status"], "running");
    release(&stack).await;
    until("the turn ends", async || {
        record().await["status"] != "running"
    })
    .await;
    assert_eq!(record().await["result"], "done");
}

#[tokio::test]
async fn a_repeated_key_joins_the_running_turn_and_saves_nothing_twice() {
    let stack = Stack::with_agent(WAITING_AGENT).await;
    let body = json!({"prompt": "go", "files": [{"name": "a", "data": "eA=="}]});
    let input = || stack.input(body.clone()).header("idempotency-key", "k");
    let first = input().header("prefer", "respond-async").await.json(202);
    let second = input().events().await;
    release(&stack).await;
    let output = second.rest().await.pop().unwrap();
    assert_eq!(output["session_id"], first["session_id"]);
    assert_eq!(output["files"], first["files"]);
    assert!(stack.disk().has(".co/uploads/a") && !stack.disk().has(".co/uploads/a-2"));
}

#[tokio::test]
async fn a_key_finds_its_turn_after_later_turns_and_a_restart() {
    let mut stack = Stack::with_agent(COUNTING_AGENT).await;
    for _ in 0..2 {
        for (key, result) in [("a", "1"), ("b", "2"), ("a", "1"), ("b", "2")] {
            let input = say(&stack, "s", "go").header("idempotency-key", key);
            assert_eq!(input.await.ok()["result"], result);
        }
        restart(&mut stack, &["--agent", COUNTING_AGENT]).await;
    }
    assert_eq!(stack.disk().text("runs"), "xx");
}

#[tokio::test]
async fn a_busy_session_is_409_and_a_full_instance_429_and_neither_saves() {
    let stack = Stack::with(&[], &["--agent", WAITING_AGENT, "--max-turns=1"]).await;
    start(&stack, "s").await;
    for (session, status, reason) in [("s", 409, "session_busy"), ("t", 429, "too_many_turns")] {
        let files = json!([{"name": "a", "data": "eA=="}]);
        let input = json!({"prompt": "go", "files": files, "session": {"session_id": session}});
        refusal(stack.input(input).await, status, reason);
    }
    assert!(!stack.disk().has(".co/uploads/a"));
    cancel(&stack, "s").await.ok();
    start(&stack, "t").await;
}

#[tokio::test]
async fn cancel_ends_the_turn_and_what_it_started() {
    let stack = Stack::with_agent("trap '' TERM; sleep 90 & echo $! > p; mv p pid; wait").await;
    let turn = say(&stack, "s", "go").in_background();
    until("the agent begins", async || stack.disk().has("pid")).await;
    assert_eq!(cancel(&stack, "s").await.ok()["status"], "cancelled");
    refusal(turn.await, 409, "turn_cancelled");
    child_ends(&stack).await;
    assert_eq!(cancel(&stack, "s").await.ok()["status"], "cancelled");
    refusal(cancel(&stack, "absent").await, 404, "session_not_found");
}

#[tokio::test]
async fn a_flood_of_text_fails_the_turn_and_the_next_one_runs() {
    let agent = "--agent=read -r word; [ $word = flood ] && exec yes; printf fine";
    let stack = Stack::with(&[], &[agent, "--max-agent-output=1MB"]).await;
    let message = refusal(say(&stack, "s", "flood").await, 502, "agent_failed");
    assert!(message.contains("over 1MB"), "{message}");
    assert_eq!(say(&stack, "s", "calm").await.ok()["result"], "fine");
}

#[tokio::test]
async fn old_attachments_go_but_not_while_their_turn_runs() {
    let stack = Stack::with(&[], &["--agent", WAITING_AGENT, "--upload-ttl=1s"]).await;
    let input = stack.input(json!({"prompt": "go", "files": [{"name": "a", "data": "eA=="}]}));
    input.header("prefer", "respond-async").await.json(202);
    let has = |name| stack.disk().has(&format!(".co/uploads/{name}"));
    stack.disk().write(".co/uploads/younger", "x");
    until("a younger file expires", async || !has("younger")).await;
    assert!(has("a"));
    release(&stack).await;
    until("the attachment expires", async || !has("a")).await;
}

#[tokio::test]
async fn an_input_that_stalls_does_not_keep_the_memory_from_others() {
    let flags = [
        "--agent=true",
        "--max-input-size=1MB",
        "--input-idle-timeout=2s",
    ];
    let stack = Stack::with(&[], &flags).await;
    let file = json!({"name": "a", "data": data_url("text/plain", [0; 600 * KB])});
    let input = || stack.input(json!({"prompt": "go", "files": [file]}));
    let mut stalled = input().begin().await;
    stalled.send_half().await;
    let message = refusal(stalled.reply().await, 400, "incomplete_body");
    assert!(message.contains("2s"), "{message}");
    input().await.ok();
}

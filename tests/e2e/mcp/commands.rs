//! `exec`, the tools for its processes, and what becomes of a call that is given up.

use serde_json::json;
use towline_tests::{Executor, Stack, in_time, until};

use super::{EARLIER, LATEST, Mcp, SLEEPER, answer, given, number, sleeper, text};
use crate::process::background::{returncode, start};

#[tokio::test]
async fn a_command_gives_its_output_and_how_it_ended() {
    let stack = Stack::start().await;
    let mcp = Mcp::of(&stack);
    stack.disk().write("sub/here", "");
    let command = "ls; printf $WORD >&2; exit 3";
    let exec = json!({"command": command, "cwd": "sub", "env": {"WORD": "oh"}, "wait": 50});
    let output = mcp.ok("exec", exec).await;
    assert_eq!(output, "here\n[stderr]\noh\n[Exit code 3.]");
    let exec = json!({"command": "test -t 0", "tty": true, "wait": 50});
    assert_eq!(mcp.ok("exec", exec).await, "[Exit code 0.]");
    let exec = json!({"command": "sleep 600", "timeout": 0.1, "wait": 50});
    mcp.fails("exec", exec, "Killed at its timeout").await;
    let exec = json!({"command": "true", "cwd": "missing"});
    mcp.fails("exec", exec, "missing").await;

    let exec = json!({"command": "seq 500000", "wait": 50});
    let output = mcp.ok("exec", exec).await;
    assert!(output.starts_with("1\n2\n") && output.contains("499999\n500000\n"));
    assert!(output.contains("bytes left out") && output.len() < 30_000);
}

#[tokio::test]
async fn a_command_that_outlasts_its_wait_can_be_read_written_to_and_killed() {
    let stack = Stack::start().await;
    let mcp = Mcp::of(&stack);
    let exec = json!({"command": "read name; echo hello $name; tr a-z A-Z", "wait": 0});
    let id = given(&mcp.ok("exec", exec).await, "process_id");
    let input = json!({"process_id": id, "input": "you\n", "wait": 0});
    let mut output = mcp.ok("process_input", input).await;
    while !output.starts_with("hello you\n") {
        let read = json!({"process_id": id, "wait": 0.05});
        output = mcp.ok("process_output", read).await;
    }
    let after = number(&output, "after");
    let input = json!({"process_id": id, "input": "é b", "eof": true, "after": after, "wait": 50});
    let output = mcp.ok("process_input", input).await;
    assert_eq!(output, "é B\n[Exit code 0.]");
    let input = json!({"process_id": id, "input": "late"});
    mcp.fails("process_input", input, "no more input").await;

    let exec = json!({"command": SLEEPER, "wait": 0});
    let process = json!({"process_id": given(&mcp.ok("exec", exec).await, "process_id")});
    let ends = sleeper(&stack).await;
    mcp.ok("process_kill", process.clone()).await;
    ends.await;
    let output = mcp.ok("process_output", process).await;
    assert_eq!(output, "[Killed by signal 9.]");
    for id in ["", "../../files/list", "x"] {
        let process = json!({"process_id": id});
        mcp.fails("process_output", process, "ID that exec gave")
            .await;
    }
}

#[tokio::test]
async fn a_command_that_a_restart_forgets_is_said_to_have_started() {
    let mut stack = Stack::start().await;
    let exec = json!({"command": "touch began; exec cat", "wait": 50});
    let reply = Mcp::of(&stack).call("exec", exec).in_background();
    until("the command starts", async || stack.disk().has("began")).await;
    // An answer to a later request, so that the one to the start has left too.
    stack.info().await.ok();
    stack.executor.process.kill().await;
    let _next = Executor::join(&stack, &[]).await;
    let said = text(&reply.await, true);
    assert!(said.contains("Check whether it took effect"), "{said}");
}

#[tokio::test]
async fn a_call_whose_client_leaves_kills_its_command() {
    let stack = Stack::start().await;
    for revision in [LATEST, EARLIER] {
        let mcp = Mcp::of(&stack).speaking(revision);
        let exec = mcp.call("exec", json!({"command": SLEEPER, "wait": 50}));
        let client = tokio::spawn(exec.into_future());
        let ends = sleeper(&stack).await;
        client.abort();
        ends.await;
    }
}

#[tokio::test]
async fn a_notification_cancels_only_its_senders_own_call() {
    let stack = Stack::alone(&[]).await;
    let mcp = Mcp::of(&stack).speaking(EARLIER);
    let other = stack.with_token(&stack.frontend.token(&[]).await);
    let other = Mcp::of(&other).speaking(EARLIER);
    let wait = "until [ -e go ]; do touch waiting; sleep 0.05; done";
    let bystander = other.call("exec", json!({"command": wait, "wait": 50}));
    let bystander = bystander.in_background();
    towline_tests::until("it waits", async || stack.disk().has("waiting")).await;
    let exec = mcp.call("exec", json!({"command": SLEEPER, "wait": 50}));
    let exec = exec.in_background();
    let ends = sleeper(&stack).await;

    let params = json!({"requestId": 7});
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params});
    mcp.post().body(cancel.to_string()).await.holds(202, "");
    ends.await;
    let unanswered = exec.await;
    assert!(unanswered.status == 200 && !unanswered.body.contains(&b'{'));
    stack.disk().write("go", "");
    assert_eq!(text(&bystander.await, false), "[Exit code 0.]");
}

#[tokio::test]
async fn a_slow_call_keeps_its_connection_busy_and_reports_progress_if_asked() {
    let stack = Stack::start().await;
    let mcp = Mcp::of(&stack);
    let arguments = json!({"command": "until [ -e go ]; do sleep 0.05; done", "wait": 50});
    let params = json!({"name": "exec", "arguments": arguments, "_meta": {"progressToken": "p"}});
    let (plain, reported) = tokio::join!(
        mcp.call("exec", arguments).stream(),
        mcp.request("tools/call", params).stream()
    );
    stack.disk().write("go", "");
    for (response, sign) in [(plain, ":\n\n"), (reported, r#""progressToken":"p""#)] {
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let events = in_time("the end", response.text()).await.unwrap();
        let (before, last) = events.rsplit_once("data: ").unwrap();
        assert!(before.contains(sign), "{events}");
        assert!(last.contains("Exit code 0") && last.ends_with("}\n\n"));
    }
}

#[tokio::test]
async fn a_frontend_that_stops_hands_back_the_process_and_the_next_one_serves_it() {
    let mut stack = Stack::alone(&[]).await;
    let mcp = Mcp::of(&stack);
    let exec = mcp.call("exec", json!({"command": SLEEPER, "wait": 50}));
    let exec = exec.in_background();
    let ends = sleeper(&stack).await;
    stack.frontend.stop().await;
    let id = given(&answer(&exec.await).to_string(), "process_id");
    stack.frontend.start_again().await;
    stack.answers().await;
    let process = json!({"process_id": id, "wait": 0});
    let output = mcp.ok("process_output", process).await;
    assert!(output.contains("Still running"), "{output}");
    mcp.ok("process_kill", json!({"process_id": id})).await;
    ends.await;
}

#[tokio::test]
async fn output_that_is_too_large_for_one_answer_says_how_to_end_its_command() {
    let stack = Stack::with(&[], &["--process-buffer=4MB"]).await;
    // In JSON, each of these bytes takes six.
    let process = start(&stack, json!({"command": "head -c 1500000 /dev/zero"})).await;
    returncode(&stack, &process).await;
    let id = process.rsplit('/').next().unwrap();
    let (arguments, advice) = (
        json!({"process_id": id, "wait": 50}),
        format!("process_kill with process_id={id}"),
    );
    Mcp::of(&stack)
        .fails("process_output", arguments, &advice)
        .await;
}

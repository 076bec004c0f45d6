//! A command's output as server-sent events.

use serde_json::{Value, json};
use towline_tests::{Events, FakeExecutor, Frontend, MB, Stack, until};

use super::exec::{AWAIT_GO, WITH_CHILD, child_ends, child_starts, exec};

/// What is left of both outputs, and the last event.
async fn rest(events: Events) -> (String, String, Value) {
    let mut events = events.rest().await;
    let last = events.pop().expect("there is a last event");
    let text = |kind: &str| {
        let own = events.iter().filter(|event| event["type"] == kind);
        own.map(|event| event["data"].as_str().unwrap()).collect()
    };
    (text("stdout"), text("stderr"), last)
}

fn exit(returncode: i32, timed_out: bool) -> Value {
    json!({"type": "exit", "returncode": returncode, "timed_out": timed_out})
}

#[tokio::test]
async fn output_comes_as_it_is_written_in_whole_characters() {
    let stack = Stack::with(&[], &["--ping-interval=200ms"]).await;
    let command = format!(
        r"printf 'a\345\255'; {AWAIT_GO}; printf '\227\r\n'; cat >&2; printf '\377\345'; exit 3"
    );
    let body = json!({"command": command, "stdin": "in\n\ndata: {}"});
    let mut events = exec(&stack, body).events().await;
    let first = events.next().await.unwrap();
    assert_eq!(first, json!({"type": "stdout", "data": "a"}));
    assert_eq!(events.block().await.unwrap().unwrap(), ":\n\n");
    stack.disk().write("go", "");
    let (stdout, stderr, last) = rest(events).await;
    assert_eq!(stdout, "字\r\n\u{fffd}\u{fffd}");
    assert_eq!(stderr, "in\n\ndata: {}");
    assert_eq!(last, exit(3, false));
}

#[tokio::test]
async fn nothing_is_lost_over_a_cut() {
    let (stack, relay) = Stack::relayed(&[], &[]).await;
    let command = format!("echo first; {AWAIT_GO}; yes é字😀 | head -n 200000");
    let mut events = exec(&stack, json!({"command": command})).events().await;
    assert_eq!(events.next().await.unwrap()["data"], "first\n");
    relay.cut();
    stack.disk().write("go", "");
    let (stdout, _, last) = rest(events).await;
    assert!(stdout == "é字😀\n".repeat(200_000));
    assert_eq!(last, exit(0, false));
}

#[tokio::test]
async fn a_reader_who_stalls_holds_the_command_back_but_not_its_timeout() {
    let stack = Stack::start().await;
    let command = "echo $$ >pid; yes | head -c 1000000000; touch done";
    let events = exec(&stack, json!({"command": command, "timeout": 2}));
    let events = events.events().await;
    child_starts(&stack).await;
    child_ends(&stack).await;
    let (stdout, _, last) = rest(events).await;
    assert!(stdout.len() < 100 * MB && !stack.disk().has("done"));
    assert_eq!(last, exit(-9, true));
}

#[tokio::test]
async fn a_caller_who_leaves_kills_the_command_and_frees_its_place() {
    let stack = Stack::with(&[], &["--max-processes=1"]).await;
    let events = exec(&stack, json!({"command": WITH_CHILD})).events().await;
    child_starts(&stack).await;
    drop(events);
    child_ends(&stack).await;
    until("there is room", async || {
        exec(&stack, json!({"command": "true"})).await.status == 200
    })
    .await;
}

#[tokio::test]
async fn a_refusal_to_start_is_a_plain_error() {
    let stack = Stack::start().await;
    for (body, reason) in [
        (json!({"command": ["no-such-program"]}), "program_not_found"),
        (json!({"command": "true", "max_output": 9}), "invalid_field"),
    ] {
        let call = exec(&stack, body).header("accept", "text/event-stream");
        call.await.error(400, reason);
    }
}

#[tokio::test]
async fn an_older_executor_does_not_answer_with_a_buffered_result() {
    let frontend = Frontend::start(&[]).await;
    let instance = frontend.api().create().await;
    let _old = FakeExecutor::join(&instance).await;
    let call = exec(&instance, json!({"command": "true"}));
    let call = call.header("accept", "application/json, Text/Event-Stream;q=0.9");
    let message = call.await.error(501, "executor_too_old");
    assert!(message.contains("exec_events"), "{message}");
}

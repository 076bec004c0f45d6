//! What a command's children write after it has exited, and what becomes of them.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use towline_tests::{Stack, until};

use super::background::{returncode, start};
use super::exec::{AWAIT_GO, child_ends, exec};
use super::{Outcome, by_process, by_socket, on_each_route, prints_on_each_route};

/// Its filter writes only once the shell has gone.
pub(crate) const THROUGH_TEE: &str =
    "exec > >(while kill -0 $$ 2>&-; do sleep 0.01; done; tee log) 2>&1; echo one; echo two";

#[tokio::test]
#[ignore = "needs bash"]
async fn a_filter_that_outlives_the_command_is_heard_out() {
    let stack = Stack::start().await;
    let spec = json!({"command": ["bash", "-c", THROUGH_TEE]});
    prints_on_each_route(&stack, spec, "one\ntwo\n").await;
}

#[tokio::test]
#[ignore = "needs bash"]
async fn a_slow_reader_loses_nothing_of_a_filter() {
    let stack = Stack::start().await;
    let mut socket = stack.call(Method::GET, "/exec").socket().await.unwrap();
    // More than all buffers hold, so that the filter is still at work when the reader pauses.
    let script = "exec > >(cat); head -c 20000000 /dev/zero; touch exited";
    socket
        .send(json!({"type": "start", "command": ["bash", "-c", script]}))
        .await;
    socket.expect("started").await;
    let mut bytes = 0;
    while !stack.disk().has("exited") {
        bytes += socket.message().await.unwrap().len() - 1;
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    // Longer than any wait for output.
    tokio::time::sleep(Duration::from_millis(3500)).await;
    let last = loop {
        match socket.message().await.unwrap() {
            text if text.is_text() => break text.into_data(),
            data => bytes += data.len() - 1,
        }
    };
    assert_eq!(bytes, 20_000_000);
    assert_eq!(&last[..], br#"{"type":"exit","returncode":0}"#);
}

#[tokio::test]
async fn a_daemon_does_not_hold_the_answer_which_says_that_output_may_be_missing() {
    let stack = Stack::start().await;
    let command = format!("({AWAIT_GO}; echo late; echo >>alive) & echo early; exit 3");
    for outcome in on_each_route(&stack, json!({"command": command})).await {
        let exit = json!({"returncode": 3, "incomplete": true});
        assert_eq!(outcome, Outcome::new("early\n", &exit));
    }
    stack.disk().write("go", "");
    until("all three go on", async || {
        stack.disk().has("alive") && stack.disk().text("alive") == "\n\n\n"
    })
    .await;
}

#[tokio::test]
async fn nor_does_one_that_keeps_writing_or_cause_a_timeout() {
    let stack = Stack::start().await;
    let run = async |writer: &str| {
        let command = format!(r#"while [ ! -e go ] && [ -d "$PWD" ]; do {writer}; done &"#);
        let body = json!({"command": command, "timeout": 2.5, "max_output": 100});
        exec(&stack, body).await.ok()
    };
    let flood = "head -c 20000000 /dev/zero";
    let (slow, fast) = tokio::join!(run("echo; sleep 0.1"), run(flood));
    stack.disk().write("go", "");
    for answer in [slow, fast] {
        let fields = json!([
            answer["returncode"],
            answer["timed_out"],
            answer["incomplete"]
        ]);
        assert_eq!(fields, json!([0, false, true]));
    }
}

#[tokio::test]
async fn the_child_of_a_process_lives_until_the_process_is_deleted() {
    let stack = Stack::start().await;
    let child = format!("{AWAIT_GO}; touch alive; exec sleep 300");
    let command = format!("nohup sh -c '{child}' >/dev/null 2>&1 & echo $! >pid");
    let process = start(&stack, json!({"command": command})).await;
    assert_eq!(returncode(&stack, &process).await, 0);
    stack.disk().write("go", "");
    until("the child goes on", async || stack.disk().has("alive")).await;
    stack.call(Method::DELETE, &process).await.ok();
    child_ends(&stack).await;
}

#[tokio::test]
async fn a_daemon_with_its_output_elsewhere_leaves_the_answer_whole() {
    let stack = Stack::start().await;
    let command = format!("({AWAIT_GO}) >/dev/null 2>&1 & echo started");
    let outcome = by_process(&stack, json!({"command": command})).await;
    assert_eq!(outcome, Outcome::whole("started\n"));
}

#[tokio::test]
#[ignore = "needs bash"]
async fn an_agents_filter_is_heard_out_and_its_daemon_gives_a_warning() {
    let stack = Stack::with_agent("bash agent.sh").await;
    let turn = async |script: &str| {
        stack.disk().write("agent.sh", script);
        stack.input(json!({"prompt": "go"})).await.ok()
    };
    let answer = turn(THROUGH_TEE).await;
    assert_eq!(answer["result"], "one\ntwo\n");
    assert_eq!(answer.get("warning"), None);
    let answer = turn(&format!("({AWAIT_GO}) & echo early")).await;
    assert_eq!(answer["result"], "early\n");
    assert!(
        answer["warning"]
            .as_str()
            .unwrap()
            .contains("may be missing")
    );
}

#[tokio::test]
async fn a_jsonl_agents_result_may_come_through_a_filter() {
    let agent = r#"--agent=(sleep 0.1; echo '{"type":"result","result":"late"}') &"#;
    let stack = Stack::with(&[], &[agent, "--agent-protocol=jsonl"]).await;
    let answer = stack.input(json!({"prompt": "go"})).await.ok();
    assert_eq!(answer["result"], "late");
}

#[tokio::test]
async fn eof_ends_a_terminals_input_within_a_line() {
    let stack = Stack::start().await;
    let outcome = by_socket(&stack, json!({"command": "wc -c", "pty": {}}), "abc").await;
    assert_eq!(outcome, Outcome::whole("abc3\r\n"));
}

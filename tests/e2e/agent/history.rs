//! A session's history: what is kept of it, and who is sent it.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Call, FakeExecutor, Frontend, KB, MB, Stack};

use super::input::refusal;
use super::turns::{in_session, restart, say};

pub(super) fn briefly(call: Call) -> Call {
    call.query("omit_history", "true")
}

pub(super) fn message(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

/// A turn of the session `s` that brings its own history.
pub(super) fn with_history(stack: &Stack, messages: &[Value]) -> Call {
    stack.input(json!({"prompt": "p", "session": {"session_id": "s", "messages": messages}}))
}

/// The content of each message in an output.
pub(super) fn contents(output: &Value) -> Vec<&str> {
    let messages = output["session"]["messages"].as_array().unwrap().iter();
    messages.map(|it| it["content"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn each_way_to_an_output_can_leave_the_history_out_and_the_session_keeps_it() {
    let mut stack = Stack::with_agent("cat").await;
    let keyed = |stack: &Stack| say(stack, "s", "1").header("idempotency-key", "k");
    let last = async |call| briefly(call).events().await.rest().await.pop().unwrap();
    let mut outputs = vec![
        briefly(keyed(&stack)).await.ok(),
        last(say(&stack, "s", "2")).await,
    ];
    let form = "--b\r\ncontent-disposition: form-data; name=\"prompt\"\r\n\r\n3\r\n\
        --b\r\ncontent-disposition: form-data; name=\"session_id\"\r\n\r\ns\r\n--b--\r\n";
    let input = briefly(stack.call(Method::POST, "/input")).body(form);
    let input = input.header("content-type", "multipart/form-data; boundary=b");
    outputs.push(input.await.ok());
    for (route, prompt) in [("/ws", "4"), ("/ws/input", "5")] {
        let socket = briefly(stack.call(Method::GET, route)).socket();
        let mut socket = socket.await.unwrap();
        let input = json!({"type": "INPUT", "prompt": prompt, "session_id": "s"});
        socket.send(input).await;
        outputs.push(socket.skip_to("OUTPUT").await);
    }
    for _ in 0..2 {
        outputs.push(last(in_session(&stack, "s", "/events")).await);
        outputs.push(briefly(keyed(&stack)).await.ok());
        // The choice is each caller's, and not the turn's.
        let whole = in_session(&stack, "s", "/events").events().await.rest();
        assert_eq!(contents(&whole.await.pop().unwrap()).concat(), "1122334455");
        restart(&mut stack, &["--agent=cat"]).await;
    }
    for (output, result) in outputs.iter().zip("123455151".chars()) {
        assert_eq!(output["result"], result.to_string());
        assert_eq!(output["session"], json!({"session_id": "s"}));
    }
    let whole = say(&stack, "s", "6").query("omit_history", "false");
    assert_eq!(contents(&whole.await.ok()).len(), 12);
}

#[tokio::test]
async fn a_bad_omit_history_starts_no_turn() {
    let stack = Stack::with_agent("cat").await;
    let input = say(&stack, "s", "go").query("omit_history", "maybe");
    let message = refusal(input.await, 400, "invalid_parameter");
    assert!(message.contains("omit_history"), "{message}");
    refusal(in_session(&stack, "s", "").await, 404, "session_not_found");
}

#[tokio::test]
async fn an_executor_that_lacks_an_option_of_sessions_is_not_sent_it() {
    let frontend = Frontend::start(&[]).await;
    let instance = frontend.api().create().await;
    let _with_only_the_first_features = FakeExecutor::join(&instance).await;
    let get = |route| instance.call(Method::GET, route);
    let input = instance.input(json!({"prompt": "p"}));
    for (call, feature) in [
        (briefly(input), "omit_history"),
        (briefly(get("/sessions/s/events")), "omit_history"),
        (get("/sessions").query("limit", "1"), "session_pages"),
        (get("/sessions").query("after", "a"), "session_pages"),
    ] {
        let message = refusal(call.await, 501, "executor_too_old");
        assert!(message.contains(feature), "{message}");
    }
    let refused = briefly(get("/ws")).socket().await.err().unwrap();
    refusal(refused, 501, "executor_too_old");
}

#[tokio::test]
async fn the_oldest_messages_go_at_16_mb_but_never_the_latest_turns() {
    let mut stack = Stack::with_agent("head -c 1").await;
    let initials = |output: Value| -> String {
        let contents = contents(&output);
        contents.iter().map(|text| &text[..1]).collect()
    };
    let history = ["a", "b", "c"].map(|letter| message("user", &letter.repeat(6 * MB)));
    assert_eq!(initials(with_history(&stack, &history).await.ok()), "bcpp");
    let input = say(&stack, "s", &"d".repeat(5 * MB));
    assert_eq!(initials(input.await.ok()), "cppdd");
    restart(&mut stack, &["--agent=head -c 1"]).await;
    let input = say(&stack, "s", &"e".repeat(17 * MB));
    assert_eq!(initials(input.await.ok()), "ee");
    assert_eq!(initials(say(&stack, "s", "f").await.ok()), "eff");
}

#[tokio::test]
async fn many_callers_read_a_long_history_at_once_in_little_memory() {
    let flags = ["--agent=cat", "--memory-budget=4MB"];
    let mut stack = Stack::with(&[], &flags).await;
    let history = vec![message("user", &"é".repeat(50 * KB)); 150];
    briefly(with_history(&stack, &history)).await.ok();
    restart(&mut stack, &flags).await;
    stack.executor.process.cap_memory(120 * MB);
    let readers = (0..12).map(|_| in_session(&stack, "s", "/events").stream());
    let readers = join_all(readers).await;
    // They keep the history that they began with, whatever becomes of the session's file.
    let longer = vec![message("user", "other"); 200];
    for _ in 0..2 {
        briefly(with_history(&stack, &longer)).await.ok();
    }
    let mut readers = readers.into_iter();
    let first = readers.next().unwrap().text().await.unwrap();
    let output = first.lines().rev().find_map(|it| it.strip_prefix("data: "));
    let output: Value = output.unwrap().parse().unwrap();
    assert!(output["session"]["messages"].as_array().unwrap()[..150] == history);
    let last = readers.next_back().unwrap().text().await.unwrap();
    assert!(last.trim_end() == first.trim_end());
}

#[tokio::test]
async fn the_history_can_be_read_after_a_turn_that_failed() {
    let stack = Stack::with_agent("grep good").await;
    let missing = in_session(&stack, "s", "/messages").await;
    missing.error(404, "session_not_found");
    let session = say(&stack, "s", "good").await.ok()["session"].take();
    say(&stack, "s", "bad").await.error(502, "agent_failed");
    let read = in_session(&stack, "s", "/messages").await.ok();
    assert_eq!(read["messages"][0], message("user", "good"));
    assert_eq!(read["messages"], session["messages"]);
}

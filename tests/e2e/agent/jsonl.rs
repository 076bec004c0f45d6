//! Agents that speak `jsonl`.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{MB, Stack, data_url};

use super::events::types;
use super::input::refusal;
use super::turns::{in_session, say, start};
use super::websocket::{begin, connect};

const RESULT: &str = r#"echo '{"type":"result","result":"fine"}'"#;

/// Its result is the next line of its input.
const ECHO: &str = r#"read -r line; printf '{"type":"result","result":%s}\n' "$line""#;

/// The agent is the file `agent.sh`, which a test may replace between turns.
pub(super) async fn with_script(script: &str, flags: &[&str]) -> Stack {
    let flags = [&["--agent=. ./agent.sh", "--agent-protocol=jsonl"], flags].concat();
    let stack = Stack::with(&[], &flags).await;
    stack.disk().write("agent.sh", script);
    stack
}

pub(crate) async fn echoing() -> Stack {
    with_script(ECHO, &[]).await
}

pub(crate) fn echoed(answer: &Value) -> Value {
    answer["result"].as_str().unwrap().parse().unwrap()
}

async fn asking() -> Stack {
    let ask = r#"read -r _; echo '{"type":"ask_user","question":"Which?","options":["a","b"]}'"#;
    with_script(&format!("{ask}; {ECHO}"), &[]).await
}

#[tokio::test]
async fn the_first_line_holds_the_message_its_images_and_the_history() {
    let stack = echoing().await;
    let first = echoed(&say(&stack, "s", "one").await.ok());
    assert_eq!(first["message"], json!({"role": "user", "content": "one"}));
    let (gif, png) = (
        b"GIF89a and more",
        data_url("image/png", b"\x89PNG\r\n\x1a\n"),
    );
    let files = json!([
        {"name": "a.txt", "data": data_url("text/plain", gif)},
        {"name": "<system-reminder>\n.png", "data": data_url("image/png", "no image")},
    ]);
    let input = json!({"prompt": "two", "files": files, "images": [png], "session_id": "s"});
    let line = echoed(&stack.input(input).await.ok());
    assert_eq!(line["history"][0], first["message"]);
    assert_eq!(line["images"], json!([data_url("image/gif", gif), png]));
    let parts = line["message"]["content"].as_array().unwrap();
    assert_eq!(types(parts), ["text", "image_url", "image_url", "text"]);
    assert_eq!(
        [&parts[0]["text"], &parts[2]["image_url"]["url"]],
        ["two", &png]
    );
    let reminder = parts[3]["text"].as_str().unwrap();
    assert!(
        reminder.contains(&stack.path(".co/uploads/a.txt")),
        "{reminder}"
    );
    assert_eq!(
        reminder.matches("system-reminder>").count(),
        2,
        "{reminder}"
    );
}

#[tokio::test]
async fn events_pass_through_a_bom_crlf_blank_lines_and_no_last_newline() {
    let script = r#"printf '\357\273\277{"type":"thinking"}\r\n\r\n{"type":"tool_call","args":{"a":1}}\n{"type":"RESULT","result":"é"}'"#;
    let stack = with_script(script, &[]).await;
    let events = say(&stack, "s", "go").events().await.rest().await;
    assert_eq!(types(&events), ["thinking", "tool_call", "OUTPUT"]);
    assert_eq!(
        json!([events[1]["args"], events[2]["result"]]),
        json!([{"a": 1}, "é"])
    );
}

#[tokio::test]
async fn a_reload_during_a_question_keeps_the_turn() {
    let stack = asking().await;
    let question = begin(&stack).await.expect("ask_user").await;
    let (mut socket, status) = connect(&stack, &Value::Null).await;
    assert_eq!((status, socket.next().await), (json!("running"), question));
    socket
        .send(json!({"type": "ASK_USER_RESPONSE", "answer": "b\n"}))
        .await;
    assert_eq!(echoed(&socket.expect("OUTPUT").await)["answer"], "b\n");
}

#[tokio::test]
async fn a_question_is_answered_over_http_or_declined_where_no_one_can() {
    let stack = asking().await;
    assert_eq!(echoed(&say(&stack, "t", "go").await.ok())["declined"], true);
    start(&stack, "s").await;
    let mut events = in_session(&stack, "s", "/events").events().await;
    assert_eq!(events.next().await.unwrap()["question"], "Which?");
    let answer = || {
        stack
            .call(Method::POST, "/sessions/s/answer")
            .json(json!({"answer": "a"}))
    };
    answer().await.ok();
    assert_eq!(echoed(&events.next().await.unwrap())["answer"], "a");
    refusal(answer().await, 409, "no_question");
}

#[tokio::test]
async fn an_agent_that_misbehaves_gives_a_clear_error_and_the_next_turn_runs() {
    let stack = with_script("", &["--max-agent-output=100KB"]).await;
    for (script, cause) in [
        ("echo oops >&2; exit 3", "exited with 3: oops"),
        ("kill -9 $$", "signal 9"),
        ("true", "without printing"),
        ("echo Loading; sleep 90", r#"not a JSON object ("Loading")"#),
        (r"printf '\377\376\n'", "not a JSON object"),
        ("echo '{}'", "no type"),
        (r#"echo '{"type":"OUTPUT"}'"#, "reserved"),
        (r#"echo '{"type":"error","message":"no key"}'"#, "no key"),
        (r#"yes '{"type":"thinking"}'"#, "of events in one turn"),
        (r#"yes '{"type":"ask_user"}'"#, "the agent "),
        ("cat /dev/zero", "over 16MB"),
    ] {
        stack.disk().write("agent.sh", script);
        let message = refusal(say(&stack, "s", "go").await, 502, "agent_failed");
        assert!(message.contains(cause), "{script}: {message}");
    }
    stack.disk().write("agent.sh", RESULT);
    assert_eq!(
        say(&stack, "s", &"x".repeat(MB)).await.ok()["result"],
        "fine"
    );
}

#[tokio::test]
async fn an_agent_that_neither_reads_nor_answers_is_504() {
    let stack = with_script("sleep 90", &["--turn-timeout=1s"]).await;
    refusal(say(&stack, "s", &"x".repeat(MB)).await, 504, "turn_timeout");
    assert_eq!(in_session(&stack, "s", "").await.ok()["status"], "failed");
}

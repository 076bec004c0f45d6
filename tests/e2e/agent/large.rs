//! Inputs and outputs that are far larger than the executor's memory.

use futures_util::future::join_all;
use jsonwebtoken::get_current_timestamp as now;
use reqwest::Method;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use towline_tests::{KB, MB, Stack, data_url, multipart, noise};

use super::acp::{heard, with_prompt};
use super::events::types;
use super::input::refusal;
use super::jsonl::{echoed, echoing, with_script};
use super::signatures::signed;
use super::turns::{in_session, say};
use super::websocket::{begin, connect, open};

const SMALL_BUDGET: &str = "--memory-budget=4MB";

/// Threads' stacks count towards the cap too.
fn capped(stack: Stack) -> Stack {
    stack.executor.process.cap_memory(80 * MB);
    stack
}

/// About `size` bytes, whose escapes and characters fall at every place of a chunk.
fn prose(size: usize) -> String {
    let line = format!("é😀 \"{}\" \\ \u{1}\n", "words ".repeat(30));
    line.repeat(size / line.len())
}

#[tokio::test]
async fn inputs_that_come_at_once_each_way_are_all_saved() {
    let stack = capped(Stack::with(&[], &["--agent=true", SMALL_BUDGET]).await);
    let content = noise(9 * MB);
    let file = json!({"data": data_url("text/plain", &content), "name": "a"});
    let input = json!({"type": "INPUT", "prompt": "go", "files": [file]}).to_string();
    let post = || stack.call(Method::POST, "/input");
    let answers = join_all((0..12).map(async |number| match number % 4 {
        0 => post().body(input.clone()).await.ok(),
        1 => {
            let form = multipart(&[("file", &content[..]), ("prompt", b"go")]);
            post().form(form).await.ok()
        }
        _ => {
            let mut socket = open(&stack).await;
            socket.send_message(input.as_str()).await;
            socket.skip_to("OUTPUT").await
        }
    }));
    for answer in answers.await {
        assert!(std::fs::read(answer["files"][0]["path"].as_str().unwrap()).unwrap() == content);
    }
}

#[tokio::test]
async fn a_prompt_larger_than_the_memory_reaches_the_agent_whole() {
    let stack = capped(Stack::with(&[], &["--agent=cat > heard", SMALL_BUDGET]).await);
    let prompt = "x".repeat(90 * MB) + &prose(MB);
    let input = stack.input(json!({"prompt": prompt}));
    input.query("omit_history", "true").await.ok();
    assert!(stack.disk().text("heard") == prompt);

    let prompt = prose(2 * MB);
    let form = multipart(&[("prompt", prompt.as_bytes())]);
    stack.call(Method::POST, "/input").form(form).await.ok();
    assert!(stack.disk().text("heard") == prompt);
}

#[tokio::test]
async fn a_large_signed_input_with_a_long_history_reaches_a_jsonl_agent() {
    let stack = echoing().await;
    let messages: Vec<_> = (0..30_000)
        .map(|number| json!({"content": format!("é {number}"), "role": "user"}))
        .collect();
    let image = [&b"GIF89a"[..], &noise(200 * KB + 1)].concat();
    let payload = json!({
        "images": [data_url("image/gif", image)],
        "prompt": prose(300 * KB),
        "session": {"messages": messages},
        "timestamp": now(),
    });
    let input = signed(&payload.to_string());
    let post = |input: &Value| {
        stack
            .call(Method::POST, "/input")
            .body(format!("{input:#}"))
    };
    let line = echoed(&post(&input).await.ok());
    assert_eq!(line["from"], input["from"]);
    assert!(line["prompt"] == payload["prompt"] && line["images"] == payload["images"]);
    assert!(line["history"] == payload["session"]["messages"]);

    let mut changed = input;
    changed["payload"]["prompt"] = (prose(300 * KB) + "!").into();
    refusal(post(&changed).await, 401, "invalid_signature");
}

#[tokio::test]
async fn a_fault_far_into_a_large_input_is_named_with_its_place() {
    let stack = Stack::with(&[], &["--agent=touch ran", SMALL_BUDGET]).await;
    let start = format!(
        r#"{{"prompt":"go","files":[{{"data":"{}"#,
        "A".repeat(2 * MB)
    );
    let post = |end| stack.call(Method::POST, "/input").body(start.clone() + end);
    for (end, cause, column) in [
        (r#""},{}]}"#, "files[1]: missing field `data`", 5),
        (r#"\q"}]}"#, "files[0].data: invalid escape", 2),
        ("", "files[0].data: EOF while parsing a string", 0),
    ] {
        let column = start.len() + column;
        assert_eq!(
            refusal(post(end).await, 400, "invalid_json"),
            format!("invalid JSON: {cause} at line 1 column {column}")
        );
    }
    let message = refusal(post(r#"!"}]}"#).await, 400, "invalid_input");
    assert!(message.ends_with("codepoint 33 not expected"), "{message}");
    assert!(stack.disk().files().is_empty());
}

#[tokio::test]
async fn a_form_of_very_many_fields_is_read_to_its_end() {
    let stack = Stack::with(&[], &["--agent=cat", SMALL_BUDGET]).await;
    let field = |name| format!("--b\r\nContent-Disposition: form-data; name={name}\r\n\r\ngo\r\n");
    let form = field("other").repeat(30_000) + &field("prompt") + "--b--\r\n";
    let post = stack.call(Method::POST, "/input").body(form);
    let post = post.header("content-type", "multipart/form-data; boundary=b");
    assert_eq!(post.await.ok()["result"], "go");
}

#[tokio::test]
async fn a_form_may_have_a_preamble_of_one_megabyte() {
    let stack = Stack::with(&[], &["--agent=cat", SMALL_BUDGET]).await;
    let post = |preamble: usize| {
        let form = "--b\r\nContent-Disposition: form-data; name=prompt\r\n\r\ngo\r\n--b--\r\n";
        let body = "-".repeat(preamble - 2) + "\r\n" + form;
        let post = stack.call(Method::POST, "/input").body(body);
        post.header("content-type", "multipart/form-data; boundary=b")
    };
    for preamble in [2, 64 * KB - 1, MB] {
        assert_eq!(post(preamble).await.ok()["result"], "go");
    }
    refusal(post(MB + 1).await, 400, "invalid_multipart");
}

#[tokio::test]
async fn a_message_may_come_in_frames_of_any_size_with_pings_between_them() {
    let stack = Stack::with(&[], &["--agent=cat", SMALL_BUDGET]).await;
    let (mut socket, prompt) = (open(&stack).await, prose(400 * KB));
    let input = json!({"type": "INPUT", "prompt": prompt}).to_string();
    let mut start = 0;
    for end in [1, 1, 130, 70_001, input.len()] {
        let kind = if start == 0 {
            Data::Text
        } else {
            Data::Continue
        };
        let part = input.as_bytes()[start..end].to_vec();
        let frame = Frame::message(part, OpCode::Data(kind), end == input.len());
        socket.send_message(Message::Ping("there?".into())).await;
        socket.send_message(Message::Frame(frame)).await;
        start = end;
    }
    assert!(socket.skip_to("OUTPUT").await["result"] == prompt);
}

#[tokio::test]
async fn large_results_come_whole_at_once_and_to_watchers_that_have_stalled() {
    let stack = capped(Stack::with(&[], &["--agent=cat result", SMALL_BUDGET]).await);
    let result = "x".repeat(14 * MB) + &prose(MB);
    stack.disk().write("result", &result);
    let turn = async |session| {
        let input = say(&stack, session, "go").query("omit_history", "true");
        assert!(input.await.ok()["result"] == result);
    };
    join_all(["a", "b", "c", "d"].map(turn)).await;
    turn("s").await;
    let mut stalled = Vec::new();
    for _ in 0..4 {
        let events = in_session(&stack, "s", "/events").query("omit_history", "true");
        stalled.push((events.events().await, connect(&stack, &json!(0)).await.0));
    }
    let upgrade = stack.call(Method::GET, "/ws").query("omit_history", "true");
    let mut socket = upgrade.socket().await.unwrap();
    socket
        .send(json!({"type": "CONNECT", "session_id": "s", "last_msg_id": 0}))
        .await;
    assert!(socket.skip_to("OUTPUT").await["result"] == result);
}

#[tokio::test]
async fn events_are_replayed_from_any_place_after_they_have_left_the_memory() {
    let script = r#"cat events; echo '{"type":"result","result":""}'"#;
    let stack = with_script(script, &[SMALL_BUDGET]).await;
    let content = |number: usize| prose(if number % 900 == 7 { 700 * KB } else { 600 });
    let event = |number| json!({"type": "n", "id": 0, "n": number, "content": content(number)});
    let lines: String = (0..3000).map(|n| format!("{}\n", event(n))).collect();
    stack.disk().write("events", lines);
    say(&stack, "s", "go").await.ok();
    for seen in [0, 1234] {
        let replay = in_session(&stack, "s", "/events").header("last-event-id", &seen.to_string());
        let events = replay.events().await.rest().await;
        assert_eq!(events.len(), 3001 - seen);
        for (number, event) in (seen..3000).zip(events) {
            assert_eq!(event["id"], (number + 1).to_string());
            assert!(event["n"] == number && event["content"] == content(number));
        }
    }
}

#[tokio::test]
async fn a_line_of_millions_of_values_is_passed_on() {
    let stack = capped(with_script("cat lines", &[SMALL_BUDGET]).await);
    let list = format!("[{}0]", "0,".repeat(2 * MB));
    stack
        .disk()
        .write("lines", format!(r#"{{"type":"result","result":{list}}}"#));
    assert!(say(&stack, "s", "go").await.ok()["result"] == list);
}

#[tokio::test]
async fn a_large_answer_reaches_the_agent_that_asked() {
    let ask = r#"read -r _; echo '{"type":"ask_user"}'; head -n 1 > answer; echo '{"type":"result","result":""}'"#;
    let stack = with_script(ask, &[SMALL_BUDGET]).await;
    let (mut socket, answer) = (begin(&stack).await, json!({"a": [prose(2 * MB), 1]}));
    socket.expect("ask_user").await;
    let reply = json!({"type": "ASK_USER_RESPONSE", "answer": answer});
    socket.send_message(format!("{reply:#}")).await;
    socket.expect("OUTPUT").await;
    assert!(stack.disk().text("answer").parse::<Value>().unwrap()["answer"] == answer);
}

#[tokio::test]
async fn an_acp_agent_gets_a_large_prompt_and_its_large_updates_are_told_whole() {
    let stack = with_prompt("cat updates", &[SMALL_BUDGET]).await;
    let (text, old) = (prose(2 * MB), "same\n".repeat(60_000));
    let new = format!("{}new\n{}", &old[..50], &old[55..]);
    let call = json!({
        "sessionUpdate": "tool_call", "toolCallId": "t", "title": "Edit", "rawInput": {"text": text},
        "content": [{"type": "diff", "path": "/a", "oldText": old, "newText": new}],
    });
    let updates = [
        call.clone(),
        call,
        json!({"sessionUpdate": "tool_call_update", "toolCallId": "t", "status": "completed", "rawOutput": text}),
        json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}),
    ];
    let lines = updates.map(|update| {
        let params = json!({"sessionId": "x", "update": update});
        json!({"jsonrpc": "2.0", "method": "session/update", "params": params}).to_string() + "\n"
    });
    stack.disk().write("updates", lines.concat());
    let prompt = prose(100 * KB);
    let events = say(&stack, "s", &prompt).events().await.rest().await;
    assert!(heard(&stack, "session/prompt")[0]["prompt"][0]["text"] == prompt);
    assert_eq!(
        types(&events),
        ["tool_call", "tool_result", "assistant", "OUTPUT"]
    );
    let same = " same\n".repeat(3);
    let diff = format!("--- /a\n+++ /a\n@@ -8,7 +8,7 @@\n{same}-same\n+new\n{same}");
    assert_eq!(events[0]["diff"], diff);
    for told in [
        &events[0]["args"]["text"],
        &events[1]["result"],
        &events[3]["result"],
    ] {
        assert!(*told == text);
    }
}

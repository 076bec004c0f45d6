//! The agents in `examples/agents`.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Stack, data_url, in_time};

pub(crate) const TEXT: &str = "one two\nthree\n";
pub(crate) const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";

/// The shell command that runs the example `name`.
pub(crate) fn example(name: &str) -> String {
    format!("'{}/../examples/agents/{name}'", env!("CARGO_MANIFEST_DIR"))
}

async fn start(protocol: &str, name: &str) -> Stack {
    Stack::with(
        &[],
        &["--agent-protocol", protocol, "--agent", &example(name)],
    )
    .await
}

fn with_file(prompt: &str) -> Value {
    let file = json!({"name": "a.txt", "data": data_url("text/plain", TEXT)});
    json!({"prompt": prompt, "session_id": "s", "files": [file]})
}

/// Streams a turn and answers its question. Returns the events' types, and the result.
async fn answering(stack: &Stack, input: Value, answer: &str) -> (Vec<Value>, Value) {
    let turn = stack.input(input).header("accept", "text/event-stream");
    let mut stream = turn.stream().await;
    let (mut received, mut is_answered) = (Vec::new(), false);
    while let Some(chunk) = in_time("an event", stream.chunk()).await.unwrap() {
        received.extend(chunk);
        if !is_answered && String::from_utf8_lossy(&received).contains("ask_user") {
            let reply = stack.call(Method::POST, "/sessions/s/answer");
            reply.json(json!({"answer": answer})).await.ok();
            is_answered = true;
        }
    }
    let received = String::from_utf8(received).unwrap();
    let events = received
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    let events: Vec<Value> = events
        .map(|data| serde_json::from_str(data).unwrap())
        .collect();
    let types = events.iter().map(|event| event["type"].clone()).collect();
    (types, events.last().unwrap()["result"].clone())
}

#[tokio::test]
#[ignore = "needs python3"]
async fn the_jsonl_example_asks_counts_and_remembers() {
    let stack = start("jsonl", "count.py").await;
    let (types, result) = answering(&stack, with_file("héllo"), "Words").await;
    assert_eq!(types, ["ask_user", "tool_call", "tool_result", "OUTPUT"]);
    assert_eq!(result, "Turn 1: héllo\na.txt: 3 words");

    let unattended = stack.input(with_file("again")).await.ok();
    assert_eq!(unattended["result"], "Turn 2: again\na-2.txt: 2 lines");
}

#[tokio::test]
#[ignore = "needs python3"]
async fn the_acp_example_writes_only_with_permission() {
    let stack = start("acp", "notes.py").await;
    let unattended = stack.input(json!({"prompt": "no"})).await.ok();
    assert_eq!(unattended["result"], "Not noted.");
    assert!(!stack.disk().has("notes.md"));

    let (types, result) = answering(&stack, with_file("héllo"), "yes").await;
    assert_eq!(
        types,
        [
            "tool_call",
            "ask_user",
            "tool_result",
            "assistant",
            "OUTPUT"
        ]
    );
    assert_eq!(result, "Noted.");
    let note = format!("- héllo <file://{}>\n", stack.path(".co/uploads/a.txt"));
    assert_eq!(stack.disk().text("notes.md"), note);
}

//! What callers are told of an ACP agent's messages and tool calls, which come in parts.

use serde_json::{Value, json};

use super::acp::with_prompt;
use super::events::types;
use super::turns::say;

async fn events_for(updates: &[Value]) -> Vec<Value> {
    let stack = with_prompt("while read -r it; do update \"$it\"; done < updates", &[]).await;
    let lines: String = updates.iter().map(|update| format!("{update}\n")).collect();
    stack.disk().write("updates", lines);
    say(&stack, "s", "go").events().await.rest().await
}

fn call(mut fields: Value) -> Value {
    (fields["sessionUpdate"], fields["toolCallId"]) = ("tool_call".into(), "t".into());
    fields
}

fn update(fields: Value) -> Value {
    let mut update = call(fields);
    update["sessionUpdate"] = "tool_call_update".into();
    update
}

fn words(id: Option<&str>, text: &str) -> Value {
    json!({"sessionUpdate": "agent_message_chunk", "messageId": id, "content": {"type": "text", "text": text}})
}

#[tokio::test]
async fn a_call_is_told_once_its_arguments_come_and_again_when_they_change() {
    let edit = json!([{"type": "diff", "path": "/a", "oldText": "1\n2\n", "newText": "1\nдва\n"}]);
    let events = events_for(&[
        call(json!({"title": "Preparing", "kind": "edit", "rawInput": {}})),
        update(json!({"title": "Edit a", "rawInput": {"path": "/a"}})),
        update(json!({"content": edit})),
        update(json!({"status": "in_progress"})),
        update(json!({"status": "completed", "rawOutput": "edited"})),
        update(json!({"status": "completed", "content": []})),
    ])
    .await;
    let kinds = ["tool_call", "tool_update", "tool_result", "OUTPUT"];
    assert_eq!(types(&events), kinds);
    for event in &events[..2] {
        assert_eq!([&event["name"], &event["kind"]], ["Edit a", "edit"]);
        assert_eq!(event["args"], json!({"path": "/a"}));
    }
    let diff = "--- /a\n+++ /a\n@@ -1,2 +1,2 @@\n 1\n-2\n+два\n";
    assert_eq!([&events[1]["diff"], &events[2]["result"]], [diff, "edited"]);
}

#[tokio::test]
async fn streamed_output_is_the_result_and_its_end_is_kept() {
    let prints = |data: &str| update(json!({"_meta": {"terminal_output_delta": {"data": data}}}));
    let run = call(json!({"title": "make", "kind": "execute", "status": "in_progress"}));
    let exit = update(json!({"status": "failed", "_meta": {"terminal_exit": {"exit_code": 2}}}));
    let events = events_for(&[run.clone(), prints("a\n"), prints("b\n"), exit.clone()]).await;
    assert_eq!(
        [&events[0]["command"], &events[1]["result"]],
        ["make", "a\nb\n"]
    );
    assert_eq!(events[1]["exit_code"], 2);

    let events = events_for(&[run, prints(&"é".repeat(1 << 19)), prints("!"), exit]).await;
    let output = events[1]["result"].as_str().unwrap();
    assert!(output.starts_with("[2 earlier bytes are left out]\né") && output.ends_with("é!"));
}

#[tokio::test]
async fn messages_are_kept_apart_and_what_is_unknown_is_passed_over() {
    let events = events_for(&[
        words(None, "I will "),
        json!({"sessionUpdate": "from_the_future", "content": 1}),
        words(None, "run it."),
        call(json!({"kind": "novel", "content": [{"type": "novel"}]})),
        words(None, "All "),
        update(json!({"status": "completed"})),
        words(None, "done.\n"),
        json!({"sessionUpdate": "notice", "severity": "warning", "title": "Slow"}),
        words(Some("m"), "Bye."),
    ])
    .await;
    let result = "I will run it.\n\nAll done.\n\nBye.";
    let said = |kind: &str| -> String {
        let pieces = events.iter().filter(|event| event["type"] == kind);
        pieces
            .map(|event| event["content"].as_str().unwrap())
            .collect()
    };
    assert_eq!(events.last().unwrap()["result"], result);
    assert_eq!([said("assistant"), said("notice")], [result, "Slow"]);
}

#[tokio::test]
async fn a_question_has_what_earlier_updates_said_of_its_call() {
    let script = r#"
update '{"sessionUpdate":"tool_call","toolCallId":"t","title":"Write","kind":"edit","content":[{"type":"diff","path":"/a","newText":"x\n"},{"type":"content","content":{"type":"text","text":"Why"}}]}'
echo '{"jsonrpc":"2.0","id":"p","method":"session/request_permission","params":{"sessionId":"x","toolCall":{"toolCallId":"t"},"options":[{"optionId":"n","name":"New","kind":"novel"},{"optionId":"go","name":"Allow","kind":"allow_once"}]}}'
hear"#;
    let stack = with_prompt(script, &[]).await;
    let mut events = say(&stack, "s", "go").events().await;
    assert_eq!(events.next().await.unwrap()["type"], "tool_call");
    let question = events.next().await.unwrap();
    assert_eq!(
        [&question["question"], &question["diff"]],
        ["Allow Write?", "--- /dev/null\n+++ /a\n@@ -0,0 +1 @@\n+x\n"]
    );
    assert_eq!(question["description"], "Why");
    assert_eq!(question["options"], json!(["Allow"]));
}

//! Turns of a scripted ACP agent.

use serde_json::{Value, json};
use towline_tests::{KB, Stack, data_url};

use super::events::types;
use super::input::refusal;
use super::turns::{cancel, say};
use super::websocket::begin;
use crate::process::exec::child_ends;

/// Keeps what it hears in `heard`, and runs a script such as `new.sh` before it answers that call.
/// The file `hello` holds the members of its answer to `initialize`.
pub(crate) const AGENT: &str = r#"
echo $$ > pid
hear() { read -r line && printf '%s\n' "$line" >> heard; }
reply() { echo '{"jsonrpc":"2.0","id":'$id',"result":'"$1}"; }
refuse() { echo '{"jsonrpc":"2.0","id":'$id',"error":{"code":'$1',"message":"'"$2"'"}}'; }
update() { printf '%s\n' '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"'$session'","update":'"$1}}"; }
text() { update '{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"'$1'"}}'; }
while hear; do
  id=${line#*'"id":'}; id=${id%%[!0-9]*}
  session=${line#*'"sessionId":"'}; session=${session%%'"'*}
  case $line in
    *'"initialize"'*) reply "{$(cat hello)}";;
    *'"authenticate"'*) . ./login.sh; reply '{}';;
    *'"session/new"'*) session=x; . ./new.sh; reply '{"sessionId":"'$session'"}';;
    *'"session/load"'* | *'"session/resume"'*) . ./load.sh; reply null;;
    *'"session/close"'*) . ./close.sh; reply '{}';;
    *'"session/prompt"'*) . ./prompt.sh; reply '{"stopReason":"end_turn"}';;
  esac
done
touch 'exited by itself'
"#;

/// Its result is the option that was chosen.
const ASK: &str = r#"
echo '{"jsonrpc":"2.0","id":"p","method":"session/request_permission","params":{"sessionId":"x","toolCall":{"toolCallId":"t","title":"rm"},"options":[{"optionId":"go","name":"Allow","kind":"allow_once"},{"optionId":"stop","name":"Skip","kind":"reject_once"}]}}'
hear; case $line in *'"go"'*) text go;; *'"stop"'*) text stop;; esac
"#;

pub(super) async fn with_prompt(script: &str, flags: &[&str]) -> Stack {
    let flags = [&["--agent", AGENT, "--agent-protocol=acp"], flags].concat();
    let stack = Stack::with(&[], &flags).await;
    for name in ["login.sh", "new.sh", "load.sh", "close.sh"] {
        stack.disk().write(name, "");
    }
    let hello = r#""agentCapabilities":{"promptCapabilities":{"image":true}}"#;
    stack.disk().write("hello", hello);
    stack.disk().write("prompt.sh", script);
    stack
}

/// The parameters of each call of `method` so far.
pub(super) fn heard(stack: &Stack, method: &str) -> Vec<Value> {
    let text = stack.disk().text("heard");
    let calls = text.lines().map(|line| line.parse::<Value>().unwrap());
    calls
        .filter(|call| call["method"] == method)
        .map(|mut call| call["params"].take())
        .collect()
}

#[tokio::test]
async fn one_process_takes_every_turn_with_its_images_and_files() {
    let script = r#"text a; update '{"sessionUpdate":"tool_call","toolCallId":"t","title":"ls","status":"completed"}'; text b"#;
    let stack = with_prompt(script, &[]).await;
    let events = say(&stack, "s", "one").events().await.rest().await;
    assert_eq!(
        types(&events),
        [
            "assistant",
            "tool_call",
            "tool_result",
            "assistant",
            "OUTPUT"
        ]
    );
    let (files, images) = (
        json!([{"name": "a b", "data": "eA=="}]),
        [data_url("image/png", "x")],
    );
    let input = json!({"prompt": "two", "session_id": "s", "files": files, "images": images});
    assert_eq!(stack.input(input).await.ok()["result"], "a\n\nb");
    assert_eq!(
        ["initialize", "session/new"].map(|call| heard(&stack, call).len()),
        [1, 1]
    );
    let blocks = heard(&stack, "session/prompt")[1]["prompt"].take();
    assert_eq!(
        types(blocks.as_array().unwrap()),
        ["text", "resource_link", "image", "text"]
    );
    assert_eq!(
        blocks[1]["uri"],
        format!("file://{}", stack.path(".co/uploads/a%20b"))
    );
    assert_eq!(blocks[2]["data"], "eA==");
}

#[tokio::test]
async fn short_text_goes_inside_the_prompt_of_an_agent_that_takes_it() {
    let stack = with_prompt("", &[]).await;
    let hello = r#""agentCapabilities":{"promptCapabilities":{"embeddedContext":true}}"#;
    stack.disk().write("hello", hello);
    let long = "x".repeat(100 * KB);
    let files = ["привет", "\0", &long, &long]
        .map(|text| json!({"name": "a", "data": data_url("text/plain", text)}));
    let input = json!({"prompt": "read", "files": files});
    stack.input(input).await.ok();
    let blocks = heard(&stack, "session/prompt")[0]["prompt"].take();
    assert_eq!(
        types(&blocks.as_array().unwrap()[1..5]),
        ["resource", "resource_link", "resource", "resource_link"]
    );
    assert_eq!(blocks[1]["resource"]["text"], "привет");
}

#[tokio::test]
async fn permission_is_asked_of_the_caller_and_refused_where_no_one_can_answer() {
    let stack = with_prompt(ASK, &[]).await;
    assert_eq!(say(&stack, "s", "go").await.ok()["result"], "stop");
    for (answer, result) in [("ALLOW", "go"), ("Skip", "stop"), ("perhaps", "stop")] {
        let mut socket = begin(&stack).await;
        assert_eq!(
            socket.expect("ask_user").await["options"],
            json!(["Allow", "Skip"])
        );
        socket
            .send(json!({"type": "ASK_USER_RESPONSE", "answer": answer}))
            .await;
        assert_eq!(socket.skip_to("OUTPUT").await["result"], result);
    }
    let stack = with_prompt(ASK, &["--agent-permissions=allow"]).await;
    assert_eq!(say(&stack, "s", "go").await.ok()["result"], "go");
}

#[tokio::test]
async fn an_agent_that_fails_is_restarted_and_told_the_history() {
    let stack = with_prompt("text fine", &[]).await;
    say(&stack, "s", "remember me").await.ok();
    for (script, cause) in [
        ("exit 3", "exited with 3"),
        ("echo Loading", "Loading"),
        ("echo {}", "JSON-RPC"),
    ] {
        stack
            .disk()
            .write("prompt.sh", format!("{script}; sleep 90"));
        let message = refusal(say(&stack, "s", "go").await, 502, "agent_failed");
        assert!(message.contains(cause), "{message}");
    }
    stack.disk().write("prompt.sh", "text fine");
    assert_eq!(say(&stack, "s", "go").await.ok()["result"], "fine");
    let last = heard(&stack, "session/prompt").pop().unwrap().to_string();
    assert!(last.contains("remember me"), "{last}");
}

#[tokio::test]
async fn cancel_is_passed_on_and_an_agent_that_ignores_it_is_killed() {
    let stack = with_prompt("", &[]).await;
    for script in ["text a; hear", "text a; sleep 90"] {
        stack.disk().write("prompt.sh", script);
        let mut events = say(&stack, "s", "go").events().await;
        events.next().await.unwrap();
        assert_eq!(cancel(&stack, "s").await.ok()["status"], "cancelled");
    }
    child_ends(&stack).await;
    assert_eq!(
        ["initialize", "session/cancel"].map(|call| heard(&stack, call).len()),
        [1, 1]
    );
}

#[tokio::test]
async fn an_agent_that_hangs_while_opening_a_session_is_replaced() {
    let stack = with_prompt("text fine", &["--turn-timeout=3s"]).await;
    stack.disk().write("new.sh", "sleep 90");
    refusal(say(&stack, "s", "go").await, 504, "turn_timeout");
    stack.disk().write("new.sh", "");
    assert_eq!(say(&stack, "s", "go").await.ok()["result"], "fine");
}

#[tokio::test]
async fn an_answer_that_the_agent_cut_short_says_so() {
    let script = r#"text half; reply '{"stopReason":"max_tokens"}'; continue"#;
    let stack = with_prompt(script, &[]).await;
    let answer = say(&stack, "s", "one").await.ok();
    assert_eq!(
        [&answer["result"], &answer["warning"]],
        ["half", "the agent stopped early: max_tokens"]
    );
    stack.disk().write("prompt.sh", "text whole");
    assert_eq!(say(&stack, "s", "two").await.ok().get("warning"), None);
}

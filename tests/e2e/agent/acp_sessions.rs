//! An ACP agent's sessions: closing idle ones, finding lost ones, and logging in to open one.

use serde_json::{Value, json};
use towline_tests::{Stack, until};

use super::acp::{heard, with_prompt};
use super::input::refusal;
use super::turns::{cancel, say, start};
use crate::process::exec::child_ends;

const LOADS: &str = r#""agentCapabilities":{"loadSession":true}"#;
const CLOSES: &str =
    r#""agentCapabilities":{"loadSession":true,"sessionCapabilities":{"close":{},"resume":{}}}"#;

/// Its sessions are `s1`, `s2` and so on, and it answers with the name of the session.
async fn agent(hello: &str, flags: &[&str]) -> Stack {
    let stack = with_prompt("text $session", flags).await;
    stack.disk().write("hello", hello);
    let number = "printf x >> made; session=s$(wc -c < made)";
    stack.disk().write("new.sh", number);
    stack
}

async fn answer(stack: &Stack, session: &str, prompt: &str) -> Value {
    say(stack, session, prompt).await.ok()["result"].take()
}

fn sessions(stack: &Stack, method: &str) -> Vec<Value> {
    let calls = heard(stack, method).into_iter();
    calls.map(|mut call| call["sessionId"].take()).collect()
}

fn last_prompt(stack: &Stack) -> String {
    heard(stack, "session/prompt").pop().unwrap().to_string()
}

#[tokio::test]
async fn the_longest_idle_session_past_four_is_closed_and_resumed_when_next_used() {
    let stack = agent(CLOSES, &[]).await;
    for session in ["a", "b", "c", "d", "a", "e"] {
        answer(&stack, session, "early").await;
    }
    assert_eq!(answer(&stack, "b", "late").await, "s2");
    assert_eq!(sessions(&stack, "session/resume"), ["s2"]);
    assert!(!last_prompt(&stack).contains("early"));
    until("two are closed", async || {
        sessions(&stack, "session/close") == ["s2", "s3"]
    })
    .await;
    assert_eq!(heard(&stack, "initialize").len(), 1);
}

#[tokio::test]
async fn an_agent_that_cannot_close_a_session_is_stopped_when_it_has_too_many() {
    for (hello, close) in [(LOADS, ""), (CLOSES, "refuse -32603 Broken; continue")] {
        let stack = agent(hello, &["--max-idle-sessions=1"]).await;
        stack.disk().write("close.sh", close);
        for session in ["a", "a", "b"] {
            answer(&stack, session, "go").await;
        }
        child_ends(&stack).await;
        assert!(stack.disk().has("exited by itself"));
        assert_eq!(answer(&stack, "a", "go").await, "s1");
        assert_eq!(heard(&stack, "initialize").len(), 2);
    }
}

#[tokio::test]
async fn a_session_that_opens_after_its_turn_was_cancelled_is_closed() {
    let stack = agent(CLOSES, &["--max-idle-sessions=0"]).await;
    let slowly = "touch opening; until [ -e go ]; do sleep 0.02; done; session=late";
    stack.disk().write("new.sh", slowly);
    start(&stack, "a").await;
    until("it is opening", async || stack.disk().has("opening")).await;
    assert_eq!(cancel(&stack, "a").await.ok()["status"], "cancelled");
    stack.disk().write("go", "");
    until("it is closed", async || {
        sessions(&stack, "session/close") == ["late"]
    })
    .await;
}

#[tokio::test]
async fn a_lost_session_is_loaded_or_else_begun_again_with_its_history() {
    // As Claude and Gemini say it.
    for error in [
        "-32002 'Resource not found'",
        "-32602 'Session not found: s1'",
    ] {
        let stack = agent(LOADS, &[]).await;
        answer(&stack, "a", "early").await;
        let script = format!("[ -e loaded ] || {{ refuse {error}; continue; }}; text $session");
        stack.disk().write("prompt.sh", script);
        stack.disk().write("load.sh", "touch loaded");
        assert_eq!(answer(&stack, "a", "late").await, "s1");
        assert!(!last_prompt(&stack).contains("early"));

        let script =
            format!("[ $session != s1 ] || {{ refuse {error}; continue; }}; text $session");
        stack.disk().write("prompt.sh", script);
        assert_eq!(answer(&stack, "a", "later").await, "s2");
        assert!(last_prompt(&stack).contains("user: early"));
        assert_eq!(answer(&stack, "a", "last").await, "s2");
        assert!(!last_prompt(&stack).contains("early"));
    }
}

#[tokio::test]
async fn a_prompt_is_not_sent_again_once_the_agent_has_begun_or_for_another_refusal() {
    let stack = agent(LOADS, &[]).await;
    answer(&stack, "a", "go").await;
    for (script, prompts) in [
        ("text begun; refuse -32002 'Session not found'", 1),
        ("refuse -32603 Overloaded", 1),
        // The open session, the loaded one and a new one.
        ("refuse -32002 'Session not found'", 3),
    ] {
        let before = heard(&stack, "session/prompt").len();
        stack
            .disk()
            .write("prompt.sh", format!("{script}; continue"));
        refusal(say(&stack, "a", "go").await, 502, "agent_failed");
        assert_eq!(heard(&stack, "session/prompt").len() - before, prompts);
    }
}

#[tokio::test]
async fn an_agent_that_asks_is_logged_in_by_key_and_never_by_browser() {
    const DEMAND: &str = "[ -e key ] || { refuse -32000 'Authentication required'; continue; }";
    let browser = json!({"id": "chat", "name": "Log in"});
    let key = json!({"id": "k", "name": "Key", "_meta": {"api-key": {}}});
    for script in ["new.sh", "prompt.sh"] {
        let stack = agent(&format!("\"authMethods\":{}", json!([browser, key])), &[]).await;
        stack.disk().write(script, DEMAND);
        stack
            .disk()
            .write("login.sh", "refuse -32603 'KEY is not set'; continue");
        let message = refusal(say(&stack, "a", "go").await, 502, "agent_failed");
        assert!(message.contains("KEY is not set"), "{message}");
        stack.disk().write("login.sh", "touch key");
        say(&stack, "a", "go").await.ok();
        let logins = heard(&stack, "authenticate");
        assert_eq!(logins, [json!({"methodId": "k"}), json!({"methodId": "k"})]);
    }
    let stack = agent(&format!("\"authMethods\":{}", json!([browser])), &[]).await;
    stack.disk().write("new.sh", DEMAND);
    let message = refusal(say(&stack, "a", "go").await, 502, "agent_failed");
    assert!(message.contains("Authentication required; put its API key"));
    assert!(heard(&stack, "authenticate").is_empty());
}

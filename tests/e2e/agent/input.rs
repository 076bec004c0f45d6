//! A turn of a text agent.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{MB, Reply, Stack, until};

use crate::process::exec::child_ends;

/// Says that it has begun, and goes on until the file `begun` is gone.
pub(crate) const WAITING_AGENT: &str = "touch begun; for _ in $(seq 5000); do [ -e begun ] || break; sleep 0.02; done; touch ended; printf done";

/// Starts a turn of [`WAITING_AGENT`].
pub(crate) async fn begin_turn(stack: &Stack) -> towline_tests::Exchange {
    let mut turn = stack.input(hello()).begin().await;
    turn.send_rest().await;
    until("the agent begins", async || stack.disk().has("begun")).await;
    turn
}

/// Expects an error of an agent route, which repeats its message as `error`.
#[track_caller]
pub(crate) fn refusal(reply: Reply, status: u16, reason: &str) -> String {
    let message = reply.error(status, reason);
    assert_eq!(reply.json(status)["error"], message);
    message
}

fn hello() -> Value {
    json!({"prompt": "hello"})
}

#[tokio::test]
async fn the_agent_reads_the_prompt_and_its_output_is_the_result() {
    let stack = Stack::with_agent("tr a-z A-Z; echo noise >&2").await;
    let answer = stack.input(json!({"prompt": "héllo\n$(world)"})).await.ok();
    assert_eq!(answer["result"], "HéLLO\n$(WORLD)");
    assert_eq!(
        json!([answer["code"], answer["status"], answer["files"]]),
        json!([200, "done", []])
    );
    assert!(
        answer["duration_ms"].is_u64() && answer["session_id"].is_string(),
        "{answer}"
    );
    assert_eq!(answer["session"]["session_id"], answer["session_id"]);
    assert!(answer["session"]["messages"].is_array(), "{answer}");
}

#[tokio::test]
async fn what_stands_in_payload_wins() {
    let stack = Stack::with_agent("cat").await;
    let both = json!({"prompt": "outer", "payload": {"prompt": "inner"}});
    assert_eq!(stack.input(both).await.ok()["result"], "inner");
    let only_outer = json!({"prompt": "outer", "payload": {}});
    assert_eq!(stack.input(only_outer).await.ok()["result"], "outer");
}

#[tokio::test]
async fn a_prompt_larger_than_a_pipe_reaches_an_agent_whether_or_not_it_reads() {
    let prompt = "x".repeat(MB);
    for (agent, result) in [("cat", &*prompt), ("printf deaf", "deaf")] {
        let stack = Stack::with_agent(agent).await;
        assert!(stack.input(json!({"prompt": prompt})).await.ok()["result"] == result);
    }
}

#[tokio::test]
async fn output_that_is_not_utf8_is_still_a_result() {
    let stack = Stack::with_agent(r"printf 'caf\351!'").await;
    assert_eq!(stack.input(hello()).await.ok()["result"], "caf\u{fffd}!");
}

#[tokio::test]
async fn the_agent_does_not_inherit_the_join_string() {
    let stack = Stack::with_agent("env").await;
    let environment = stack.input(hello()).await.ok()["result"].to_string();
    assert!(environment.contains("PATH=") && !environment.contains(&stack.join));
}

#[tokio::test]
async fn a_malformed_input_is_400() {
    let stack = Stack::with_agent("touch ran").await;
    for body in [
        "",
        "{",
        "7",
        r#"{"prompt":7}"#,
        r#"{"prompt":"a","files":"b"}"#,
    ] {
        let input = stack
            .call(Method::POST, "/input")
            .header("content-type", "application/json");
        refusal(input.body(body).await, 400, "invalid_json");
    }
    let message = refusal(stack.input(json!({})).await, 400, "invalid_input");
    assert!(message.contains("prompt"), "{message}");
    assert!(!stack.disk().has("ran"));
}

#[tokio::test]
async fn the_frontends_own_errors_also_carry_the_error_key() {
    let stack = Stack::with_agent("cat").await;
    refusal(stack.anonymous().input(hello()).await, 401, "missing_token");
    refusal(
        stack.api.instance("absent").input(hello()).await,
        404,
        "instance_not_found",
    );
    let mut too_large = stack.input(hello()).announce(160 * MB + 1).await;
    refusal(too_large.reply().await, 413, "too_large");
}

#[tokio::test]
async fn a_body_over_the_executors_limit_is_413() {
    let stack = Stack::with(&[], &["--agent=wc -c", "--max-input-size=1MB"]).await;
    let of_size =
        |size: usize| stack.input(json!({"prompt": "x".repeat(size - r#"{"prompt":""}"#.len())}));
    of_size(MB).await.ok();
    refusal(of_size(MB + 1).await, 413, "too_large");
    refusal(of_size(MB + 1).chunked().await, 413, "too_large");
}

#[tokio::test]
async fn without_an_agent_input_is_501_and_names_the_setting() {
    let stack = Stack::start().await;
    let message = refusal(stack.input(hello()).await, 501, "no_agent");
    assert!(message.contains("--agent"), "{message}");
}

#[tokio::test]
async fn a_failed_agent_is_502_with_the_end_of_its_standard_error() {
    for (agent, last_words) in [
        (
            "seq 200000 >&2; echo out of ideas >&2; exit 7",
            "out of ideas",
        ),
        ("echo half an answer; echo dying >&2; kill -9 $$", "dying"),
        ("no-such-agent", "no-such-agent"),
    ] {
        let stack = Stack::with_agent(agent).await;
        let message = refusal(stack.input(hello()).await, 502, "agent_failed");
        assert!(
            message.contains(last_words) && message.len() < 100_000,
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_turn_past_its_time_is_504_and_ends_what_the_agent_started() {
    let agent = "--agent=sleep 90 & echo $! > pid; wait";
    let stack = Stack::with(&[], &[agent, "--turn-timeout=3s"]).await;
    refusal(stack.input(hello()).await, 504, "turn_timeout");
    child_ends(&stack).await;
}

#[tokio::test]
async fn a_turn_goes_on_when_its_caller_leaves() {
    let stack = Stack::with(&["--max-streams=1"], &["--agent", WAITING_AGENT]).await;
    drop(begin_turn(&stack).await);
    // This gets the agent's only stream, so the frontend has seen the caller leave.
    stack.call(Method::GET, "/sessions").await.ok();
    std::fs::remove_file(stack.path("begun")).unwrap();
    until("the agent finishes", async || stack.disk().has("ended")).await;
}

#[tokio::test]
async fn a_cut_that_heals_is_not_noticed() {
    let (stack, relay) = Stack::relayed(&[], &["--agent", WAITING_AGENT]).await;
    let mut turn = begin_turn(&stack).await;
    let dials = relay.dials();
    relay.cut();
    until("the executor dials again", async || relay.dials() > dials).await;
    std::fs::remove_file(stack.path("begun")).unwrap();
    assert_eq!(turn.reply().await.ok()["result"], "done");
}

#[tokio::test]
async fn a_cut_that_does_not_heal_is_502_and_the_turn_goes_on() {
    let (stack, relay) = Stack::relayed(&["--tunnel-wait=1s"], &["--agent", WAITING_AGENT]).await;
    let mut turn = begin_turn(&stack).await;
    relay.refuse();
    relay.cut();
    refusal(turn.reply().await, 502, "tunnel_lost");
    relay.forward_to(&stack.frontend.tunnel);
    stack.answers().await;
    std::fs::remove_file(stack.path("begun")).unwrap();
    until("the agent finishes", async || stack.disk().has("ended")).await;
}

#[tokio::test]
async fn info_describes_the_workspace_and_what_it_accepts() {
    let stack = Stack::with_agent("cat").await;
    let info = stack.info().await.ok();
    assert_eq!(info["workspace"], stack.disk().root());
    assert!(
        info["name"].is_string() && info["version"].is_string(),
        "{info}"
    );
    let files = json!({"max_file_size_mb": 10, "max_files_per_request": 10});
    assert_eq!(
        info["accepted_inputs"],
        json!({"text": true, "images": true, "files": files})
    );
}

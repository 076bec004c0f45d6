//! A turn as server-sent events.

use serde_json::Value;
use towline_tests::Stack;

use super::input::{WAITING_AGENT, refusal};
use super::turns::{in_session, release, say, start};

/// Prints `one`, waits as [`WAITING_AGENT`] does, and prints `done`.
pub(crate) fn two_part_agent() -> String {
    format!("--agent=printf one; {WAITING_AGENT}")
}

pub(crate) fn types(events: &[Value]) -> Vec<&str> {
    events
        .iter()
        .map(|event| event["type"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn a_caller_who_comes_back_gets_just_what_it_missed() {
    let stack = Stack::with(&[], &[&two_part_agent()]).await;
    let mut events = say(&stack, "s", "go").events().await;
    let first = events.next().await.unwrap();
    assert_eq!(first["content"], "one");
    let seen = events.last_id.clone().unwrap();
    drop(events);
    release(&stack).await;
    let replay = || in_session(&stack, "s", "/events");
    let rest = replay()
        .header("last-event-id", &seen)
        .events()
        .await
        .rest()
        .await;
    assert_eq!(types(&rest), ["assistant", "OUTPUT"]);
    assert_eq!(rest[1]["result"], "onedone");
    assert_eq!(
        replay().events().await.rest().await,
        [vec![first], rest].concat()
    );
    refusal(
        replay().header("last-event-id", "x").await,
        400,
        "invalid_parameter",
    );
}

#[tokio::test]
async fn numbers_go_on_from_one_turn_to_the_next() {
    let stack = Stack::with_agent("printf x").await;
    for ids in [["1", "2"], ["3", "4"]] {
        let events = say(&stack, "s", "go").events().await.rest().await;
        assert_eq!([&events[0]["id"], &events[1]["id"]], ids);
    }
}

#[tokio::test]
async fn events_beyond_the_buffer_are_reported_as_dropped_and_the_result_is_whole() {
    let stack = Stack::with(&[], &["--agent=yes | head -c 300000", "--event-buffer=1KB"]).await;
    say(&stack, "s", "go").await.ok();
    let events = in_session(&stack, "s", "/events")
        .events()
        .await
        .rest()
        .await;
    assert_eq!(events[0]["type"], "dropped");
    assert!(events.last().unwrap()["result"] == "y\n".repeat(150_000));
}

#[tokio::test]
async fn a_failure_is_the_last_event() {
    let stack = Stack::with_agent("printf half; echo broken >&2; exit 3").await;
    let events = say(&stack, "s", "go").events().await.rest().await;
    assert_eq!(types(&events), ["assistant", "ERROR"]);
    assert_eq!(events[1]["message"], "the agent exited with 3: broken");
}

#[tokio::test]
async fn a_stream_goes_on_over_a_tunnel_cut() {
    let (stack, relay) = Stack::relayed(&[], &[&two_part_agent()]).await;
    let mut events = say(&stack, "s", "go").events().await;
    events.next().await.unwrap();
    relay.cut();
    release(&stack).await;
    assert_eq!(types(&events.rest().await), ["assistant", "OUTPUT"]);
}

#[tokio::test]
async fn a_quiet_stream_gets_comments_until_its_token_expires() {
    let stack = Stack::with(&[], &["--agent", WAITING_AGENT, "--ping-interval=200ms"]).await;
    start(&stack, "s").await;
    let brief = stack.with_token(&stack.frontend.token(&["--ttl=4s"]).await);
    let mut events = brief
        .call(reqwest::Method::GET, "/sessions/s/events")
        .events()
        .await;
    let mut comments = 0;
    let read = async {
        while let Ok(block) = events.block().await {
            assert!(block.expect("it must not look complete").starts_with(':'));
            comments += 1;
        }
    };
    towline_tests::in_time("the stream breaks off", read).await;
    assert!(comments > 0);
    brief.info().await.error(401, "token_expired");
    assert_eq!(in_session(&stack, "s", "").await.ok()["status"], "running");
}

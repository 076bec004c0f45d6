//! The record of sessions, which is kept on disk.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{MB, Stack, until};

use super::input::{WAITING_AGENT, refusal};
use super::turns::{in_session, restart, say, start};

async fn column(stack: &Stack, field: &str) -> Vec<Value> {
    let listing = stack.call(Method::GET, "/sessions").await.ok();
    let records = listing["sessions"].as_array().unwrap().iter();
    records.map(|record| record[field].clone()).collect()
}

#[tokio::test]
async fn a_record_and_its_history_outlast_the_executor() {
    let mut stack = Stack::with_agent("tr a-z A-Z").await;
    assert!(column(&stack, "status").await.is_empty());
    say(&stack, "s", "one").await.ok();
    restart(&mut stack, &["--agent=cat"]).await;
    let record = in_session(&stack, "s", "").await.ok();
    let shown = ["session_id", "status", "prompt", "result"].map(|field| &record[field]);
    assert_eq!(shown, ["s", "done", "one", "ONE"]);
    assert!(record["created"].is_number() && record["duration_ms"].is_u64());
    let answer = say(&stack, "s", "two").await.ok();
    let history = json!([
        {"role": "user", "content": "one"}, {"role": "assistant", "content": "ONE"},
        {"role": "user", "content": "two"}, {"role": "assistant", "content": "two"},
    ]);
    assert_eq!(answer["session"]["messages"], history);
    refusal(in_session(&stack, "t", "").await, 404, "session_not_found");
}

#[tokio::test]
async fn a_turn_cut_short_by_a_restart_reads_interrupted() {
    let mut stack = Stack::with_agent(WAITING_AGENT).await;
    start(&stack, "s").await;
    restart(&mut stack, &["--agent=cat"]).await;
    assert_eq!(column(&stack, "status").await, ["interrupted"]);
    let events = in_session(&stack, "s", "/events")
        .events()
        .await
        .rest()
        .await;
    assert_eq!(events[0]["reason"], "turn_interrupted", "{events:?}");
    assert_eq!(say(&stack, "s", "again").await.ok()["result"], "again");
}

#[tokio::test]
async fn a_turn_that_is_starting_never_reads_interrupted() {
    let stack = Stack::with_agent("true").await;
    say(&stack, "s", "go").await.ok();
    let turns = async {
        for _ in 0..30 {
            say(&stack, "s", "go").await.ok();
        }
    };
    let watch = async {
        loop {
            assert_ne!(
                in_session(&stack, "s", "").await.ok()["status"],
                "interrupted"
            );
        }
    };
    tokio::select! { () = turns => {}, () = watch => {} }
}

#[tokio::test]
async fn only_the_newest_sessions_are_kept() {
    // Sessions are ordered by their files' times, which are only as fine as the kernel's tick.
    let stack = Stack::with(&[], &["--agent=sleep 0.02", "--max-sessions=2"]).await;
    for session in ["a", "b", "a", "c"] {
        say(&stack, session, "go").await.ok();
    }
    assert_eq!(column(&stack, "session_id").await, ["c", "a"]);
    until("the oldest is gone", async || {
        in_session(&stack, "b", "").await.status == 404
    })
    .await;
}

#[tokio::test]
async fn pages_list_each_session_once_even_if_the_last_one_listed_has_a_turn() {
    let stack = Stack::with_agent("sleep 0.02").await;
    for session in ["a", "b", "c", "d"] {
        say(&stack, session, "go").await.ok();
    }
    let page = async |limit, after: &Value| {
        let call = stack.call(Method::GET, "/sessions").query("limit", limit);
        let page = call.query("after", after.as_str().unwrap_or("")).await.ok();
        let records = page["sessions"].as_array().unwrap().iter();
        let ids = records.map(|record| record["session_id"].as_str().unwrap());
        (ids.collect::<String>(), page.get("next").cloned())
    };
    let (first, next) = page("2", &Value::Null).await;
    assert_eq!(first, "dc");
    say(&stack, "c", "go").await.ok();
    let next = next.unwrap();
    for limit in ["2", "5000", ""] {
        assert_eq!(page(limit, &next).await, ("ba".to_owned(), None));
    }
    assert_eq!(page("", &Value::Null).await, ("cdba".to_owned(), None));
    for (name, value) in [("limit", "0"), ("limit", "x"), ("after", "x")] {
        let call = stack.call(Method::GET, "/sessions").query(name, value);
        let message = refusal(call.await, 400, "invalid_parameter");
        assert!(message.contains(name), "{message}");
    }
}

#[tokio::test]
async fn a_session_may_be_named_by_any_text() {
    let stack = Stack::with_agent("cat").await;
    say(&stack, "../é x", "go").await.ok();
    let record = in_session(&stack, "..%2F%C3%A9%20x", "").await.ok();
    assert_eq!(record["session_id"], "../é x");
    let message = refusal(say(&stack, "a\nb", "go").await, 400, "invalid_json");
    assert!(message.contains("session.session_id"), "{message}");
}

#[tokio::test]
async fn a_history_of_many_messages_takes_little_more_than_its_size() {
    let agent = r#"head -n1 >/dev/null; echo '{"type":"result","result":""}'"#;
    let stack = Stack::with(&[], &["--agent", agent, "--agent-protocol=jsonl"]).await;
    stack.executor.process.cap_memory(60 * MB);
    let messages = vec![json!({"role": "user", "content": "hi"}); 100_000];
    let input = stack.input(json!({"prompt": "p", "session": {"messages": messages}}));
    assert_eq!(
        input.await.ok()["session"]["messages"]
            .as_array()
            .unwrap()
            .len(),
        100_002
    );
}

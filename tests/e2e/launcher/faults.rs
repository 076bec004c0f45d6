//! A short run of the launcher's fault suite, and proof that each of its checks can fail.

use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::json;
use towline_tests::Engine;
use towline_tests::faults::lives::{self, Event, Fact, Plan, Step};
use towline_tests::workload::Outcome::{Done, Refused, Unknown};

#[tokio::test]
#[ignore = "needs Podman, tests/docker.sh fetch and tests/static-executor.sh"]
async fn sandboxes_stop_wake_and_fork_through_faults() {
    let plan = Plan {
        seed: 1,
        faults: 4,
        engine: "podman".to_owned(),
        restarts_engine: false,
    };
    let control = async {
        let engine = Engine::start("podman").await;
        let before = engine.contents().await;
        engine.docker(&["volume", "create", "stray"]).output().await;
        lives::leftovers(&engine, &before, Duration::ZERO).await
    };
    let (passed, left) = tokio::join!(lives::suite(&plan), control);
    assert_eq!(left, ["the engine still has stray"]);
    assert!(passed);
}

#[tokio::test]
#[ignore = "needs Podman, tests/docker.sh fetch and tests/static-executor.sh"]
async fn a_stop_that_overtakes_the_record_of_a_first_start_keeps_track_of_the_files() {
    let engine = Engine::start("podman").await;
    let mut frontend = engine.frontend(&[]).await;
    let instance = frontend.api().launch(json!({})).await;
    instance.shell("echo kept > a").await;
    let mut registry = frontend.registry().await;
    frontend.kill().await;
    let overtake = sqlx::raw_sql("UPDATE launches SET phase = 'stopping', run = NULL");
    overtake.execute(&mut registry).await.unwrap();
    frontend.start_again().await;

    instance.becomes("stopped").await;
    let taken = instance.call(Method::POST, "/snapshots").await.ok();
    let fields = json!({"snapshot": taken["snapshot_id"]});
    let fork = frontend.api().launch(fields).await;
    assert_eq!(fork.shell("cat a").await, "kept\n");
}

#[tokio::test]
async fn a_step_that_never_ends_is_caught() {
    let step = |began| Step {
        name: "stop",
        number: 7,
        began,
    };
    let (began, patience) = (Instant::now(), Duration::from_millis(1));
    let stuck = lives::stuck(|| vec![step(began)], patience).await;
    assert_eq!(stuck, ["a step is stuck: stop of 7"]);
    let moving = || vec![step(Instant::now() + patience)];
    assert!(lives::stuck(moving, patience).await.is_empty());
}

/// Facts that happened one after another, a minute apart.
fn in_turn(facts: Vec<Fact>) -> Vec<Event> {
    let start = Instant::now();
    let event = |(fact, step): (Fact, u64)| Event {
        began: start + Duration::from_secs(60 * step),
        ended: start + Duration::from_secs(60 * step + 1),
        fact,
    };
    facts.into_iter().zip(0..).map(event).collect()
}

#[test]
#[rustfmt::skip]
fn the_checker_catches_each_broken_promise() {
    let mark = |mark, outcome| Fact::Mark { sandbox: 1, mark, outcome };
    let look = |sandbox, marks: &[u64]| Fact::Look { sandbox, marks: marks.to_vec() };
    let snapshot = |sandbox| Fact::Snapshot { sandbox, snapshot: 100 + sandbox };
    let fork = |sandbox| Fact::Fork { sandbox, snapshot: 99 + sandbox };
    let failed = |needs_engine| Fact::Failed { needs_engine, what: String::new() };
    let kill = || Fact::Fault { restarts_engine: false };
    let catches = |expected: &str, history: &[Event]| {
        let found = lives::check(history);
        assert!(matches!(&found[..], [only] if only.starts_with(expected)), "{expected}: {found:?}");
    };
    for (expected, facts) in [
        ("a write was lost", vec![mark(7, Done), look(1, &[])]),
        ("a write was lost", vec![mark(7, Unknown), look(1, &[7]), look(1, &[])]),
        ("a command ran twice", vec![mark(7, Unknown), look(1, &[7, 7])]),
        ("a refused request ran", vec![mark(7, Refused), look(1, &[7])]),
        ("a mark came from another", vec![mark(7, Done), look(2, &[7])]),
        ("a stop did not hold", vec![Fact::Stop(1), Fact::Awake(1)]),
        ("a stop did not hold", vec![Fact::Stop(1), mark(7, Done), Fact::Start(1)]),
        ("a request did not wake", vec![Fact::Refused(1)]),
        ("a request did not wake", vec![Fact::Stop(1), Fact::Start(1), Fact::Refused(1)]),
        ("a fork lacks", vec![mark(7, Done), snapshot(1), fork(2), look(2, &[])]),
        ("a fork lacks", vec![mark(7, Done), snapshot(1), fork(2), snapshot(2), fork(3), look(3, &[])]),
        ("a fork has what came after", vec![snapshot(1), mark(7, Done), fork(2), look(2, &[7])]),
        ("no fault explains", vec![kill(), failed(false)]),
        ("a surprise", vec![Fact::Surprise(String::new())]),
    ] {
        catches(expected, &in_turn(facts));
    }

    // Of the writes during a snapshot, a fork has those up to some moment.
    let during = |marks: &[u64]| {
        let mut history = in_turn(vec![mark(7, Done), mark(8, Done), snapshot(1), fork(2), look(2, marks)]);
        history[2].began = history[0].began;
        history
    };
    for marks in [&[][..], &[7], &[7, 8]] {
        assert!(lives::check(&during(marks)).is_empty());
    }
    catches("a fork lacks", &during(&[8]));

    let with_a_kill = |needs_engine| {
        let mut history = in_turn(vec![kill(), failed(needs_engine)]);
        history[1].began = history[0].began;
        history
    };
    assert!(lives::check(&with_a_kill(false)).is_empty());
    catches("no fault explains", &with_a_kill(true));
}

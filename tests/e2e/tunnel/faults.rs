//! A short run of the fault suite, and proof that its checker can fail.

use std::time::{Duration, Instant};

use towline_tests::workload::{
    Doors, Event, Fact, Kind, Origin, Outcome, Plan, SERVICE_KEY, Seen, Way, Workload, check,
};
use towline_tests::{Folder, Stack, faults, until};

#[tokio::test]
#[ignore = "needs unshare, nsenter, mount and user namespaces"]
async fn the_promises_hold_through_a_round_of_every_fault() {
    assert!(faults::suite(1, 30).await);
}

#[tokio::test]
async fn the_checker_catches_a_writer_that_is_not_atomic() {
    let notes = Folder::empty();
    let ledger = notes.write("ledger", "");
    let origin = Origin::start().await;
    let stack = Stack::with(&origin.flags(), &["--agent", &Workload::agent(&ledger)]).await;
    let workload = Workload::start(Plan {
        seed: 1,
        entrances: vec![stack.instance.clone()],
        doors: Doors::open(&stack, &origin).await,
        directory: stack.disk().root().to_owned(),
        ledger,
        careless_writer: true,
    });
    let is_caught = |history: &[Event]| {
        let violations = check(history, &[], 0).violations;
        violations
            .iter()
            .any(|violation| violation.starts_with("part of a file looked complete"))
    };
    until("the writer is caught", async || {
        is_caught(&workload.history())
    })
    .await;
    assert!(is_caught(&workload.finish().await));
}

/// The violations in facts that happened one after another, with the tallies left aside.
fn violations(facts: Vec<Fact>) -> Vec<String> {
    let start = Instant::now();
    let event = |(fact, step): (Fact, u64)| Event {
        began: start + Duration::from_secs(2 * step),
        ended: start + Duration::from_secs(2 * step + 1),
        fact,
    };
    let history: Vec<_> = facts.into_iter().zip(0..).map(event).collect();
    check(&history, &[], 0).violations
}

#[test]
#[rustfmt::skip]
fn the_checker_catches_each_broken_promise() {
    use Outcome::{Done, Refused, Unknown};
    let swap = |version, replaces, outcome| Fact::Write { kind: Kind::Swap, file: "busy", version, replaces, outcome };
    let write = |version, outcome| swap(version, None, outcome);
    let saw = |seen| Fact::Read { file: "busy", seen: Some(seen) };
    let read = |version| saw(Seen::Version(version));
    let run = |outcome, output: &str| Fact::Run { kind: Kind::Turn, key: 7, outcome, outputs: vec![output.into()] };
    let shell = |echoed, is_faithful| Fact::Shell { kind: Kind::E2bProcess, key: 7, outcome: Done, sent: 9, echoed, is_faithful };
    let ran = |times| Fact::Ledger(vec![7; times]);
    let edit = |key, outcome| Fact::Edit { kind: Kind::Edit, key, outcome };
    let edits = |keys: &[u64]| Fact::Edits(keys.to_vec());
    let glimpse = |count, last| Fact::EditsSeen { count, last };
    let post = |way, outcome, answer| Fact::Post { way, key: 7, outcome, answer };
    let answered = |way| post(way, Done, Some(Seen::Version(7)));
    let arrival = |keys: &[&str]| Fact::Arrival { key: 7, credentials: keys.iter().map(|&key| key.into()).collect() };
    for (expected, facts) in [
        ("a write was lost", vec![write(1, Done), read(0)]),
        ("a write was lost", vec![write(1, Done), write(2, Done), read(1)]),
        ("a write was lost", vec![write(1, Unknown), read(1), write(2, Done), read(1)]),
        ("a refused or unsent write", vec![write(1, Refused), read(1)]),
        ("two swaps won", vec![swap(1, Some(0), Unknown), read(1), swap(2, Some(0), Done)]),
        ("a reader saw a torn file", vec![saw(Seen::Torn)]),
        ("a resumable upload lost", vec![Fact::Offset { acknowledged: 5, found: Some(4) }]),
        ("it ran twice", vec![run(Done, "7"), ran(2)]),
        ("it was refused, and ran", vec![run(Refused, "7"), ran(1)]),
        ("it succeeded, and never ran", vec![run(Done, "7"), ran(0)]),
        ("a run gave the wrong output", vec![run(Done, "8"), ran(1)]),
        ("a shell lost or repeated", vec![shell(9, false), ran(1)]),
        ("a shell lost its last", vec![shell(8, true), ran(1)]),
        ("it succeeded, and never ran", vec![edit(1, Done), edit(2, Done), edits(&[2])]),
        ("it ran twice", vec![edit(1, Unknown), edits(&[1, 1])]),
        ("it was refused, and ran", vec![edit(1, Refused), edits(&[1])]),
        ("an edit that had been read", vec![edit(1, Unknown), glimpse(1, Some(1)), edits(&[])]),
        ("an edit that had been read", vec![edit(1, Unknown), glimpse(1, Some(1)), edit(2, Done), edits(&[2])]),
        ("a reader missed", vec![edit(1, Done), glimpse(0, None), edits(&[1])]),
        ("it ran twice", vec![answered(Way::Proxy), arrival(&[]), arrival(&[])]),
        ("it succeeded, and never ran", vec![answered(Way::Preview)]),
        ("it was refused, and ran", vec![post(Way::Preview, Refused, None), arrival(&[])]),
        ("a body that was not whole", vec![post(Way::Connect, Done, Some(Seen::Short)), arrival(&[])]),
        ("a body that was not whole", vec![post(Way::Proxy, Done, Some(Seen::Version(8))), arrival(&[])]),
        ("a body that was not whole", vec![Fact::Delivery { key: 7, seen: Seen::Short }]),
        ("the server got the wrong", vec![answered(Way::Service), arrival(&["unused", SERVICE_KEY])]),
        ("the server got the wrong", vec![answered(Way::Service), arrival(&[])]),
        ("the server got the wrong", vec![answered(Way::Proxy), arrival(&[SERVICE_KEY])]),
        ("the service's key reached", vec![Fact::Leak(SERVICE_KEY.into())]),
        ("too few succeeded", vec![write(1, Unknown); 5]),
    ] {
        let found = violations(facts);
        assert!(matches!(&found[..], [only] if only.starts_with(expected)), "{expected}: {found:?}");
    }
    // A write whose answer was lost may land late.
    assert!(violations(vec![write(1, Unknown), write(2, Done), read(2), read(1)]).is_empty());
    assert!(violations(vec![edit(1, Unknown), edit(2, Done), glimpse(1, Some(2)), edits(&[2, 1])]).is_empty());
    assert!(violations(vec![answered(Way::Service), arrival(&[SERVICE_KEY])]).is_empty());
    assert_eq!(check(&[], &[], 1).violations.len(), Kind::ALL.len());
}

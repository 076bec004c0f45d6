//! What callers saw of their sandboxes, and the promises of `docs/launcher.md` that it must keep.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::workload::Outcome;

/// How long after a fault a request may still fail, while executors dial and a lease runs out.
const AFTERMATH: Duration = Duration::from_secs(8);

/// Sandboxes, snapshots and marks have numbers, and no two the same.
#[derive(Clone, Debug)]
pub enum Fact {
    /// An upload or a command that leaves `mark` in the sandbox's files, once each time that it runs.
    Mark {
        sandbox: u64,
        mark: u64,
        outcome: Outcome,
    },
    /// All the marks that the sandbox has.
    Look {
        sandbox: u64,
        marks: Vec<u64>,
    },
    Snapshot {
        sandbox: u64,
        snapshot: u64,
    },
    Fork {
        sandbox: u64,
        snapshot: u64,
    },
    /// One that was acknowledged.
    Stop(u64),
    /// From its first try on.
    Start(u64),
    /// The sandbox served a request, or its status or container was other than stopped.
    Awake(u64),
    /// A request got `instance_stopped`.
    Refused(u64),
    Fault {
        restarts_engine: bool,
    },
    /// A failure that a fault must explain.
    Failed {
        needs_engine: bool,
        what: String,
    },
    /// An answer that no fault explains.
    Surprise(String),
}

#[derive(Clone, Debug)]
pub struct Event {
    pub began: Instant,
    pub ended: Instant,
    pub fact: Fact,
}

/// The violations in a `history` that is in the order of its events' ends.
pub fn check(history: &[Event]) -> Vec<String> {
    let mut violations = Vec::new();
    for event in history {
        let is_stopped = |sandbox: &u64| is_stopped(history, *sandbox, event);
        match &event.fact {
            Fact::Look { sandbox, marks } => {
                let found = check_look(history, event, *sandbox, marks).into_iter();
                violations.extend(found.map(|it| format!("{it} in sandbox {sandbox}")));
            }
            Fact::Awake(sandbox)
            | Fact::Mark {
                sandbox,
                outcome: Outcome::Done,
                ..
            } if is_stopped(sandbox) => {
                violations.push(format!("a stop did not hold: sandbox {sandbox}"));
            }
            Fact::Refused(sandbox) if !is_stopped(sandbox) => {
                violations.push(format!("a request did not wake sandbox {sandbox}"));
            }
            Fact::Failed { needs_engine, what } => {
                let explains = |other: &Event| {
                    matches!(other.fact, Fact::Fault { restarts_engine } if restarts_engine || !*needs_engine)
                        && other.began <= event.ended
                        && event.began <= other.ended + AFTERMATH
                };
                if !history.iter().any(explains) {
                    violations.push(format!("no fault explains a failure: {what}"));
                }
            }
            Fact::Surprise(what) => violations.push(format!("a surprise: {what}")),
            _ => {}
        }
    }
    violations
}

fn is_stopped(history: &[Event], sandbox: u64, at: &Event) -> bool {
    let order = |event: &Event| match event.fact {
        Fact::Stop(of) if of == sandbox && event.ended <= at.began => Some(true),
        Fact::Start(of) if of == sandbox && event.began <= at.ended => Some(false),
        _ => None,
    };
    history.iter().rev().find_map(order).unwrap_or(false)
}

/// A sandbox has its own marks as of the look, its parent's as of the snapshot, and so on.
fn check_look(history: &[Event], look: &Event, sandbox: u64, marks: &[u64]) -> Vec<String> {
    let mut violations = Vec::new();
    let found: BTreeSet<u64> = marks.iter().copied().collect();
    if found.len() < marks.len() {
        violations.push(format!("a command ran twice: {marks:?}"));
    }
    let (mut strangers, mut next) = (found.clone(), Some((sandbox, look)));
    while let Some((owner, moment)) = next {
        let own = history.iter().filter_map(|event| match event.fact {
            Fact::Mark {
                sandbox,
                mark,
                outcome,
            } if sandbox == owner => Some((event, mark, outcome)),
            _ => None,
        });
        let own: Vec<_> = own.collect();
        // A snapshot is of one moment, so it has all that came before anything in it.
        let kept = own.iter().filter(|it| found.contains(&it.1));
        let earliest = kept.map(|it| it.0.began).fold(moment.began, Instant::max);
        for (event, mark, outcome) in own {
            let was_seen = |earlier: &Event| {
                matches!(&earlier.fact, Fact::Look { sandbox: of, marks } if *of == owner && marks.contains(&mark))
                    && earlier.ended <= moment.began
            };
            let is_due = || {
                (outcome == Outcome::Done && event.ended <= earliest)
                    || history.iter().any(was_seen)
            };
            let fault = match strangers.remove(&mark) {
                true if outcome == Outcome::Refused => "a refused request ran",
                true if event.began > moment.ended => "a fork has what came after its snapshot",
                false if is_due() && owner == sandbox => "a write was lost",
                false if is_due() => "a fork lacks what came before its snapshot",
                _ => continue,
            };
            violations.push(format!("{fault}: mark {mark}"));
        }
        next = origin(history, owner);
    }
    let stranger = |mark: &u64| format!("a mark came from another sandbox: {mark}");
    violations.extend(strangers.iter().map(stranger));
    violations
}

/// A fork's parent, and the taking of its snapshot.
fn origin(history: &[Event], fork: u64) -> Option<(u64, &Event)> {
    let wanted = history.iter().find_map(|event| match event.fact {
        Fact::Fork { sandbox, snapshot } if sandbox == fork => Some(snapshot),
        _ => None,
    })?;
    history.iter().find_map(|event| match event.fact {
        Fact::Snapshot { sandbox, snapshot } if snapshot == wanted => Some((sandbox, event)),
        _ => None,
    })
}

//! Checks a history against the guarantees in `docs/reliability.md`.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Instant;

use super::{Event, Fact, Kind, Outcome, SERVICE_KEY, Seen, Way, files};

const VIOLATIONS_SHOWN: usize = 30;

pub struct Verdict {
    pub violations: Vec<String>,
    tallies: BTreeMap<Kind, Tally>,
}

#[derive(Default)]
struct Tally {
    tried: usize,
    succeeded: usize,
    /// Under way when a fault began.
    struck: usize,
    survived: usize,
}

struct Write {
    began: Instant,
    outcome: Outcome,
    replaces: Option<u64>,
    /// The first moment at which it had been acknowledged or read.
    known: Option<Instant>,
}

/// `faults` are the moments, in order, at which faults began. Each kind of operation must have
/// succeeded `least` times, and in a fifth of its tries.
pub fn check(history: &[Event], faults: &[Instant], least: usize) -> Verdict {
    let mut violations = Vec::new();
    violations.extend(history.iter().filter_map(|event| judge_alone(&event.fact)));
    for file in files::ALL {
        check_file(history, file, &mut violations);
    }
    check_ledger(history, &mut violations);
    check_edits(history, &mut violations);
    check_credentials(history, &mut violations);
    let tallies = tally(history, faults);
    for (
        kind,
        Tally {
            tried, succeeded, ..
        },
    ) in &tallies
    {
        if *succeeded < least.max(tried / 5) {
            violations.push(format!(
                "too few succeeded: {kind:?}, {succeeded} of {tried}"
            ));
        }
    }
    Verdict {
        violations,
        tallies,
    }
}

/// Whether every kind has the successes that [`check`] asks for, even if tries under way fail.
pub(super) fn has_enough(history: &[Event], least: usize) -> bool {
    let tallies = tally(history, &[]);
    tallies
        .values()
        .all(|it| it.succeeded >= least.max(it.tried / 5 + 1))
}

fn judge_alone(fact: &Fact) -> Option<String> {
    let broken = match fact {
        Fact::Read {
            seen: Some(Seen::Torn),
            ..
        } => "a reader saw a torn file",
        Fact::Read {
            seen: Some(Seen::Short),
            ..
        } => "part of a file looked complete",
        Fact::Offset {
            acknowledged,
            found,
        } if *found < Some(*acknowledged) => "a resumable upload lost acknowledged bytes",
        Fact::Run { key, outputs, .. }
            if outputs.iter().any(|out| out.trim() != key.to_string()) =>
        {
            "a run gave the wrong output"
        }
        Fact::Shell {
            is_faithful: false, ..
        } => "a shell lost or repeated bytes",
        Fact::Shell {
            outcome: Outcome::Done,
            sent,
            echoed,
            ..
        } if sent != echoed => "a shell lost its last bytes",
        Fact::Post {
            key,
            answer: Some(seen),
            ..
        }
        | Fact::Delivery { key, seen }
            if *seen != Seen::Version(*key) =>
        {
            "a body that was not whole looked complete"
        }
        Fact::Leak(_) => "the service's key reached the sandbox",
        Fact::Surprise(what) => return Some(format!("no fault excuses this: {what}")),
        _ => return None,
    };
    Some(format!("{broken}: {fact:?}"))
}

/// A file must behave as one register. A write whose outcome is unknown may land at any later
/// time, but only once.
fn check_file(history: &[Event], name: &str, violations: &mut Vec<String>) {
    let Some(start) = history.iter().map(|event| event.began).min() else {
        return;
    };
    let (mut writes, mut reads) = (HashMap::new(), Vec::new());
    for event in history {
        match event.fact {
            Fact::Write {
                file,
                version,
                replaces,
                outcome,
                ..
            } if file == name => {
                let (began, known) = (
                    event.began,
                    (outcome == Outcome::Done).then_some(event.ended),
                );
                writes.insert(
                    version,
                    Write {
                        began,
                        outcome,
                        replaces,
                        known,
                    },
                );
            }
            Fact::Read {
                file,
                seen: Some(Seen::Version(version)),
            } if file == name => {
                reads.push((event, version));
            }
            _ => {}
        }
    }
    for &(read, version) in reads.iter().filter(|&&(_, version)| version != 0) {
        match writes.get_mut(&version) {
            Some(write) if write.outcome != Outcome::Refused && write.began <= read.ended => {
                write.known = Some(
                    write
                        .known
                        .map_or(read.ended, |known| known.min(read.ended)),
                );
            }
            _ => violations.push(format!(
                "a refused or unsent write was read: {name}, {version}"
            )),
        }
    }

    let landed = writes
        .iter()
        .filter_map(|(&version, write)| Some((write.began, write.known?, version)));
    let mut landed: Vec<_> = landed.collect();
    landed.sort();
    for (read, version) in reads {
        let since = match version {
            0 => Some(start),
            _ => writes.get(&version).and_then(|write| write.known),
        };
        let Some(since) = since else { continue };
        let later = &landed[landed.partition_point(|&(began, ..)| began < since)..];
        let mut before_read = later.iter().take_while(|&&(began, ..)| began < read.began);
        if let Some((.., lost)) = before_read.find(|&&(_, known, _)| known < read.began) {
            violations.push(format!(
                "a write was lost: {name} held {version} after {lost}"
            ));
        }
    }

    let mut winners = HashMap::new();
    for (.., version) in landed {
        if let Some(old) = writes[&version].replaces
            && let Some(rival) = winners.insert(old, version)
        {
            violations.push(format!(
                "two swaps won: {rival} and {version} replaced {old}"
            ));
        }
    }
}

/// What was read of the list of edits must be the start of what it is in the end, with every edit
/// that had been acknowledged by then.
fn check_edits(history: &[Event], violations: &mut Vec<String>) {
    let (mut keys, mut acknowledged) = (None, HashMap::new());
    for event in history {
        match &event.fact {
            Fact::Edits(all) => keys = Some(all),
            Fact::Edit {
                key,
                outcome: Outcome::Done,
                ..
            } => {
                acknowledged.insert(*key, event.ended);
            }
            _ => {}
        }
    }
    let Some(keys) = keys else { return };
    for event in history {
        let Fact::EditsSeen { count, last } = event.fact else {
            continue;
        };
        let is_earlier = |key: &u64| acknowledged.get(key).is_some_and(|&at| at < event.began);
        let broken = match keys.split_at_checked(count) {
            Some((start, rest)) if start.last() == last.as_ref() => {
                match rest.iter().any(is_earlier) {
                    true => "a reader missed an acknowledged edit",
                    false => continue,
                }
            }
            _ => "an edit that had been read was undone",
        };
        violations.push(format!("{broken}: {:?}", event.fact));
    }
}

/// A request to the service has the service's key alone, and any other has no credential.
fn check_credentials(history: &[Event], violations: &mut Vec<String>) {
    let way_of = |event: &Event| match event.fact {
        Fact::Post { key, way, .. } => Some((key, way)),
        _ => None,
    };
    let ways: HashMap<u64, Way> = history.iter().filter_map(way_of).collect();
    for Event { fact, .. } in history {
        if let Fact::Arrival { key, credentials } = fact
            && let Some(&way) = ways.get(key)
            && !credentials
                .iter()
                .map(String::as_str)
                .eq((way == Way::Service).then_some(SERVICE_KEY))
        {
            violations.push(format!(
                "the server got the wrong credentials: {way:?}, {fact:?}"
            ));
        }
    }
}

/// The sandbox's ledger, the list of edits and the origin each tell how often a key took effect.
fn check_ledger(history: &[Event], violations: &mut Vec<String>) {
    let mut runs = HashMap::<u64, usize>::new();
    for event in history {
        let keys = match &event.fact {
            Fact::Ledger(keys) | Fact::Edits(keys) => &keys[..],
            Fact::Arrival { key, .. } => std::slice::from_ref(key),
            _ => continue,
        };
        keys.iter()
            .for_each(|&key| *runs.entry(key).or_default() += 1);
    }
    for Event { fact, .. } in history {
        let (Fact::Run { key, outcome, .. }
        | Fact::Shell { key, outcome, .. }
        | Fact::Edit { key, outcome, .. }
        | Fact::Post { key, outcome, .. }) = fact
        else {
            continue;
        };
        let broken = match (runs.get(key), outcome) {
            (Some(2..), _) => "it ran twice",
            (Some(_), Outcome::Refused) => "it was refused, and ran",
            (None, Outcome::Done) => "it succeeded, and never ran",
            _ => continue,
        };
        violations.push(format!("{broken}: {fact:?}"));
    }
}

fn tally(history: &[Event], faults: &[Instant]) -> BTreeMap<Kind, Tally> {
    let mut tallies = BTreeMap::from(Kind::ALL.map(|kind| (kind, Tally::default())));
    for event in history {
        let Some((kind, succeeded)) = event.fact.operation() else {
            continue;
        };
        let next_fault = faults.get(faults.partition_point(|&fault| fault < event.began));
        let struck = next_fault.is_some_and(|&fault| fault < event.ended);
        let tally = tallies.entry(kind).or_default();
        tally.tried += 1;
        tally.succeeded += usize::from(succeeded);
        tally.struck += usize::from(struck);
        tally.survived += usize::from(struck && succeeded);
    }
    tallies
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Operation | Tried | Succeeded | Met a fault | Of those, succeeded |"
        )?;
        writeln!(f, "|---|---|---|---|---|")?;
        for (kind, tally) in &self.tallies {
            let Tally {
                tried,
                succeeded,
                struck,
                survived,
            } = tally;
            writeln!(
                f,
                "| {kind:?} | {tried} | {succeeded} | {struck} | {survived} |"
            )?;
        }
        writeln!(f, "\nViolations: {}", self.violations.len())?;
        let mut shown = self.violations.iter().take(VIOLATIONS_SHOWN);
        shown.try_for_each(|violation| writeln!(f, "- {violation}"))
    }
}

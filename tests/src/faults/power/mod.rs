//! Power cuts under uploads and turns. After each, a new executor is asked for all that callers were
//! promised.

mod files;
mod machine;
mod sessions;
mod synced;
mod syncs;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Instant;

use futures_util::future::join_all;
use rand::prelude::*;

use super::attempt::{attempt, json_in};
use crate::{Call, Reply, in_time};
use files::{Job, Writer};
pub use machine::{Fate, Machine, Power};
use sessions::Talker;
pub use syncs::Scope;

/// Then callers begin again on an empty disk, where the executor has its own folders to make.
const CUTS_OF_ONE_DISK: usize = 5;
/// The steps that each caller takes before the countdown to a cut begins, by turns.
const HEAD_STARTS: [usize; 4] = [3, 0, 1, 0];
/// The longest countdown, in syncs.
const MAX_SYNCS: i64 = 60;
/// Enough for any countdown to end.
const MAX_STEPS: usize = 20;

#[derive(Default)]
pub struct Report {
    /// How many operations of each kind were acknowledged, and how many were cut.
    tally: BTreeMap<&'static str, (usize, usize)>,
    pub violations: Vec<String>,
}

/// What callers share.
struct Site {
    machine: Machine,
    /// The syncs that are left before the cut.
    countdown: Arc<AtomicI64>,
    numbers: Cell<u64>,
    report: RefCell<Report>,
}

struct Callers {
    writers: Vec<Writer>,
    talkers: Vec<Talker>,
}

pub async fn suite(seed: u64, cuts: usize) -> bool {
    let (began, report) = (Instant::now(), run(seed, cuts, &[]).await);
    let seconds = began.elapsed().as_secs();
    println!("Seed {seed}, {seconds} s, {cuts} power cuts\n\n{report}");
    report.violations.is_empty()
}

/// The syncs of the scopes in `ignored` do nothing, as a control.
pub async fn run(seed: u64, cuts: usize, ignored: &'static [Scope]) -> Report {
    let mut rng = StdRng::seed_from_u64(seed);
    let site = Site {
        machine: Machine::prepare().await,
        countdown: Arc::default(),
        numbers: Cell::default(),
        report: RefCell::default(),
    };
    let (mut callers, mut power) = (Callers::new(&mut rng), site.boot(ignored).await);
    for cut in 0..cuts {
        let known = site.report.borrow().violations.len();
        let head_start = HEAD_STARTS[cut % HEAD_STARTS.len()];
        callers.work(&site, head_start).await;
        site.countdown
            .store(rng.random_range(1..=MAX_SYNCS), SeqCst);
        callers.work(&site, MAX_STEPS).await;
        // Every third cut spares some of what was not synced.
        if let Some(panic) = power.cut((cut % 3 == 2).then_some(&mut rng)) {
            site.violation(panic);
        }
        power = site.boot(ignored).await;
        callers.check(&site).await;

        // A loss is told once.
        let has_lost = site.report.borrow().violations.len() > known;
        if (has_lost || (cut + 1) % CUTS_OF_ONE_DISK == 0) && cut + 1 < cuts {
            power.cut(None);
            fs::remove_dir_all(site.machine.disk.root()).unwrap();
            fs::create_dir(site.machine.disk.root()).unwrap();
            site.machine.notes.write("ledger", "");
            (callers, power) = (Callers::new(&mut rng), site.boot(ignored).await);
        }
    }
    power.cut(None);
    let mut report = site.report.take();
    for kind in ["upload", "resumable upload", "archive", "turn"] {
        if report.tally.get(kind).is_none_or(|tally| tally.0 == 0) {
            let violation = format!("too few succeeded: no {kind}");
            report.violations.push(violation);
        }
    }
    report
}

impl Callers {
    fn new(rng: &mut StdRng) -> Self {
        let jobs = [Job::Plain, Job::Plain, Job::Resumable, Job::Archives];
        Self {
            writers: jobs.map(|job| Writer::new(job, rng.random())).into(),
            talkers: ["a", "b"].map(Talker::new).into(),
        }
    }

    /// Each takes `steps`, or stops at its first that is cut.
    async fn work(&mut self, site: &Site, steps: usize) {
        let round = site.number();
        let writers = self.writers.iter_mut();
        let writers = join_all(writers.map(|writer| writer.work(site, round, steps)));
        let talkers = self.talkers.iter_mut();
        let talkers = join_all(talkers.map(|talker| talker.work(site, steps)));
        tokio::join!(writers, talkers);
    }

    async fn check(&mut self, site: &Site) {
        let writers = join_all(self.writers.iter_mut().map(|writer| writer.check(site)));
        let talkers = join_all(self.talkers.iter_mut().map(|talker| talker.check(site)));
        tokio::join!(writers, talkers);
    }
}

impl Site {
    async fn boot(&self, ignored: &'static [Scope]) -> Power {
        let countdown = self.countdown.clone();
        countdown.store(i64::MAX, SeqCst);
        let fate = move |scope: Scope, _: &std::path::Path| match countdown.fetch_sub(1, SeqCst) {
            ..=1 => Fate::Cut,
            _ if ignored.contains(&scope) => Fate::Ignored,
            _ => Fate::Done,
        };
        self.machine.boot(fate).await
    }

    /// The answer, if it is an acknowledgement. Only the cut may cause another.
    async fn send(&self, kind: &'static str, call: Call) -> Option<Reply> {
        let result = in_time("a request ends", attempt(call)).await;
        let is_done = result.as_ref().is_ok_and(|reply| reply.status < 300);
        let is_lost = result.as_ref().ok().is_none_or(|reply| {
            let reason = json_in(reply)["reason"].take();
            reason == "tunnel_lost" || reason == "no_tunnel"
        });
        let is_cut = is_lost && self.countdown.load(SeqCst) <= 0;
        if !is_done && !is_cut {
            self.violation(format!("no cut explains an answer: {kind}: {result:?}"));
        }
        let mut report = self.report.borrow_mut();
        let (done, cut) = report.tally.entry(kind).or_default();
        *(if is_done { done } else { cut }) += 1;
        result.ok().filter(|_| is_done)
    }

    /// One that it has not given before.
    fn number(&self) -> u64 {
        self.numbers.set(self.numbers.get() + 1);
        self.numbers.get()
    }

    fn violation(&self, text: String) {
        self.report.borrow_mut().violations.push(text);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Operation | Acknowledged | Cut |\n|---|---|---|")?;
        for (kind, (done, cut)) in &self.tally {
            writeln!(f, "| {kind} | {done} | {cut} |")?;
        }
        writeln!(f, "\nViolations: {}", self.violations.len())?;
        self.violations
            .iter()
            .try_for_each(|it| writeln!(f, "{it}"))
    }
}

//! Launched sandboxes that stop, wake and fork on a real engine, while their frontend is mistreated.

mod checker;
mod owner;
mod rig;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rand::prelude::*;
use tokio::time::sleep;

use crate::workload::Outcome;
use crate::{Api, Engine, Program};
pub use checker::{Event, Fact, check};
use owner::Owner;
use rig::{Fault, Rig};

const OWNERS: usize = 3;
/// Then faults pause until each owner's step has ended, so that no later fault frees one that is stuck.
const FAULTS_IN_A_ROW: usize = 6;
/// For one step with no fault, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(100);
const LOG_LINES_SHOWN: usize = 40;

pub struct Plan {
    pub seed: u64,
    pub faults: usize,
    /// `podman` or `docker`.
    pub engine: String,
    pub restarts_engine: bool,
}

/// What an owner is busy with.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub name: &'static str,
    /// Of its sandbox or snapshot.
    pub number: u64,
    pub began: Instant,
}

/// What owners share.
struct Site {
    api: Api,
    image: String,
    docker: Program,
    numbers: Cell<u64>,
    history: RefCell<Vec<Event>>,
    /// By the owner's place.
    steps: RefCell<BTreeMap<usize, Step>>,
    /// How many steps of each name have ended, and how many of them met a fault.
    tally: RefCell<BTreeMap<&'static str, (usize, usize)>>,
    /// No owner begins another life.
    is_over: Cell<bool>,
}

pub async fn suite(plan: &Plan) -> bool {
    let (began, engine) = (Instant::now(), Engine::start(&plan.engine).await);
    let image = engine.build("with-volume", "mkdir /data", &["VOLUME /data"]);
    let (image, before) = (image.await, engine.contents().await);
    let mut rig = Rig::start(engine).await;
    let site = Site {
        api: rig.frontend.api(),
        image,
        docker: rig.engine.docker(&[]),
        numbers: Cell::default(),
        history: RefCell::default(),
        steps: RefCell::default(),
        tally: RefCell::default(),
        is_over: Cell::default(),
    };
    let mut rng = StdRng::seed_from_u64(plan.seed);
    let owners = join_all((0..OWNERS).map(|place| {
        let (site, rng) = (&site, StdRng::seed_from_u64(rng.random()));
        Owner { site, place, rng }.work()
    }));
    let mut inflicted = BTreeMap::new();
    let mut violations = tokio::select! {
        biased;
        _ = owners => Vec::new(),
        stuck = mistreat(plan, &site, &mut rig, &mut rng, &mut inflicted) => stuck,
    };
    for (path, name) in [("/api/agent", "instances"), ("/api/snapshots", "snapshots")] {
        let listed = site.api.get(path).await.ok();
        let left = listed[name].as_array().unwrap().iter();
        violations.extend(left.map(|it| format!("the registry still has {it}")));
    }
    if violations.is_empty() {
        violations = leftovers(&rig.engine, &before, PATIENCE).await;
    }
    rig.kill_frontend().await;
    violations.append(&mut rig.panics);
    violations.extend(check(&site.history.borrow()));
    // A caller that tries again meets the same one.
    violations.dedup();

    let (seed, seconds) = (plan.seed, began.elapsed().as_secs());
    println!("Seed {seed}, {seconds} s, faults: {inflicted:?}\n");
    site.print_tally();
    println!("\nViolations: {}", violations.len());
    violations.iter().for_each(|it| println!("{it}"));
    if !violations.is_empty() {
        let skipped = rig.log.lines().count().saturating_sub(LOG_LINES_SHOWN);
        let end = rig.log.lines().skip(skipped);
        end.for_each(|line| eprintln!("{line}"));
    }
    violations.is_empty()
}

/// Inflicts the faults, and returns only if a step is stuck.
async fn mistreat(
    plan: &Plan,
    site: &Site,
    rig: &mut Rig,
    rng: &mut StdRng,
    inflicted: &mut BTreeMap<Fault, usize>,
) -> Vec<String> {
    let mut deck = vec![Fault::KillFrontend; 3];
    deck.extend([Fault::Reset, Fault::Reset, Fault::Outage]);
    deck.extend(plan.restarts_engine.then_some(Fault::RestartEngine));
    for number in 0_usize.. {
        site.is_over.set(number >= plan.faults);
        if number.is_multiple_of(FAULTS_IN_A_ROW) || site.is_over.get() {
            sleep(POLL).await;
            let steps = || site.steps.borrow().values().copied().collect();
            let stuck = stuck(steps, PATIENCE).await;
            if !stuck.is_empty() {
                return stuck;
            }
        }
        if site.is_over.get() {
            continue;
        }
        if number.is_multiple_of(deck.len()) {
            deck.shuffle(rng);
        }
        sleep(Duration::from_millis(rng.random_range(100..2500))).await;
        let (fault, began) = (deck[number % deck.len()], Instant::now());
        for step in site.steps.borrow().values() {
            site.tally.borrow_mut().entry(step.name).or_default().1 += 1;
        }
        rig.inflict(fault, rng.random()).await;
        let restarts_engine = fault == Fault::RestartEngine;
        site.record(began, Fact::Fault { restarts_engine });
        *inflicted.entry(fault).or_default() += 1;
    }
    unreachable!()
}

/// Waits until the `steps` that are under way have ended, and names those that do not.
pub async fn stuck(steps: impl Fn() -> Vec<Step>, patience: Duration) -> Vec<String> {
    let since = Instant::now();
    loop {
        let old = steps().into_iter().filter(|step| step.began <= since);
        let name = |step: Step| format!("a step is stuck: {} of {}", step.name, step.number);
        let old: Vec<_> = old.map(name).collect();
        if old.is_empty() || since.elapsed() >= patience {
            return old;
        }
        sleep(POLL).await;
    }
}

/// Waits until the engine has only the containers, images and volumes from `before`, and names the rest.
pub async fn leftovers(engine: &Engine, before: &[String], patience: Duration) -> Vec<String> {
    let since = Instant::now();
    loop {
        let mut left = engine.contents().await;
        left.retain(|id| !before.contains(id));
        if left.is_empty() || since.elapsed() >= patience {
            let name = |id: &String| format!("the engine still has {id}");
            return left.iter().map(name).collect();
        }
        sleep(POLL * 5).await;
    }
}

impl Site {
    /// One that it has not given before, and never 0.
    fn number(&self) -> u64 {
        self.numbers.set(self.numbers.get() + 1);
        self.numbers.get()
    }

    fn record(&self, began: Instant, fact: Fact) {
        let ended = Instant::now();
        self.history.borrow_mut().push(Event { began, ended, fact });
    }

    /// Ends the owner's last step, and begins its next.
    fn begin(&self, place: usize, name: &'static str, number: u64) {
        self.retire(place);
        let began = Instant::now();
        let step = Step {
            name,
            number,
            began,
        };
        self.steps.borrow_mut().insert(place, step);
    }

    fn retire(&self, place: usize) {
        if let Some(step) = self.steps.borrow_mut().remove(&place) {
            self.tally.borrow_mut().entry(step.name).or_default().0 += 1;
        }
    }

    fn print_tally(&self) {
        println!("| Step | Done | Faults met |\n|---|---|---|");
        for (name, (done, faults)) in self.tally.borrow().iter() {
            println!("| {name} | {done} | {faults} |");
        }
        let history = self.history.borrow();
        let [done, refused, unknown] =
            [Outcome::Done, Outcome::Refused, Outcome::Unknown].map(|wanted| {
                let has = |event: &&Event| {
                    matches!(event.fact, Fact::Mark { outcome, .. } if outcome == wanted)
                };
                history.iter().filter(has).count()
            });
        println!("\nUploads and commands: {done} done, {refused} refused, {unknown} cut");
    }
}

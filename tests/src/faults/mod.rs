//! The fault suite and the soak: a [`Workload`](crate::workload::Workload) on daemons that are
//! being mistreated. Each prints its figures, and returns whether it passed.

mod attempt;
pub mod lives;
pub mod power;
mod rig;
mod schedule;
mod usage;

use std::ops::Range;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::workload::{Verdict, check};
use rig::Rig;
use schedule::{Fault, Schedule};
use usage::Usage;

/// The milliseconds between a recovery and the next fault.
const BRIEF_CALM: Range<u64> = 50..650;
const LONG_CALM: Range<u64> = 1000..5000;

/// On a busy machine, faults come faster than operations end. So after every ten the callers may catch
/// up, but for no more than this in all, and a second for each fault.
const CATCH_UP: Duration = Duration::from_secs(30);

/// Long enough for abandoned streams to be given up, and for idle threads to end.
const REST: Duration = Duration::from_secs(12);
const LONGEST_REST: Duration = Duration::from_secs(60);

pub async fn suite(seed: u64, faults: usize) -> bool {
    let (began, mut rig) = (Instant::now(), Rig::start().await);
    let mut schedule = Schedule::new(seed, Fault::ANY, BRIEF_CALM);
    let workload = rig.workload(seed, "load");
    let mut waited = Duration::ZERO;
    for number in 1..=faults {
        schedule.strike(&mut rig).await;
        if number % 300 == 150 {
            schedule.inflict(Fault::FreezeForAMinute, &mut rig).await;
        }
        if number % 10 == 0 || number == faults {
            let (since, most) = (
                Instant::now(),
                CATCH_UP + Duration::from_secs(number as u64),
            );
            while !workload.has_enough(number / 10) && waited + since.elapsed() < most {
                sleep(Duration::from_millis(250)).await;
            }
            waited += since.elapsed();
        }
        if number % 100 == 0 {
            eprintln!("{number} faults after {} s", began.elapsed().as_secs());
        }
    }
    rig.recover().await;
    let history = workload.finish().await;
    println!("Faults waited {} s for the callers.", waited.as_secs());
    let verdict = check(&history, schedule.moments(), (faults / 10).max(1));
    report(seed, began, &schedule, &mut rig, verdict)
}

/// The baseline is measured after a warm-up of a thirtieth of the run, once pools and caches exist.
pub async fn soak(seed: u64, duration: Duration) -> bool {
    let mut rig = Rig::start().await;
    let cold = Usage::of(&rig).await;
    let (_, warm_up) = churn(&mut rig, seed, "warm-up", duration / 30).await;
    let start = Usage::at_rest(&mut rig, REST).await;

    let began = Instant::now();
    let (schedule, mut verdict) = churn(&mut rig, seed, "load", duration).await;
    let (deadline, mut end) = (
        Instant::now() + LONGEST_REST,
        Usage::at_rest(&mut rig, REST).await,
    );
    while !end.above(&start).is_empty() && Instant::now() < deadline {
        sleep(Duration::from_secs(2)).await;
        end = Usage::of(&rig).await;
    }
    println!("{}", Usage::table(&cold, &start, &end));
    verdict.violations.extend(end.above(&start));
    let is_real = |violation: &String| !violation.starts_with("too few");
    verdict
        .violations
        .extend(warm_up.violations.into_iter().filter(is_real));
    report(seed, began, &schedule, &mut rig, verdict)
}

async fn churn(rig: &mut Rig, seed: u64, name: &str, duration: Duration) -> (Schedule, Verdict) {
    let (began, workload) = (Instant::now(), rig.workload(seed, name));
    let mut schedule = Schedule::new(seed, Fault::RECONNECTS, LONG_CALM);
    while began.elapsed() < duration {
        schedule.strike(rig).await;
        if schedule.moments().len().is_multiple_of(50) {
            eprintln!(
                "after {} s: {}",
                began.elapsed().as_secs(),
                Usage::of(rig).await
            );
        }
    }
    rig.recover().await;
    let least = (duration.as_secs() as usize / 10).max(1);
    let verdict = check(&workload.finish().await, schedule.moments(), least);
    (schedule, verdict)
}

fn report(
    seed: u64,
    began: Instant,
    schedule: &Schedule,
    rig: &mut Rig,
    mut verdict: Verdict,
) -> bool {
    verdict.violations.extend(rig.panics());
    let seconds = began.elapsed().as_secs();
    println!("Seed {seed}, {seconds} s, {schedule}\n\n{verdict}");
    verdict.violations.is_empty()
}

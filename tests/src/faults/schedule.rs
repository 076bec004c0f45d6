//! The faults, and their seeded order.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

use rand::prelude::*;
use tokio::time::sleep;

use super::rig::{Rig, TUNNEL_TIMEOUT, TUNNEL_WAIT};
use crate::KB;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    KillFrontend,
    KillExecutor,
    Freeze,
    FreezeForAMinute,
    BlackHole,
    Reset,
    /// The tunnel is down for longer than `tunnel_wait`.
    Outage,
    FullDisk,
}

impl Fault {
    /// Every fault, with how often it comes in a round.
    pub(super) const ANY: &[(Self, usize)] = &[
        (Self::KillFrontend, 3),
        (Self::KillExecutor, 4),
        (Self::Freeze, 3),
        (Self::BlackHole, 4),
        (Self::Reset, 11),
        (Self::Outage, 1),
        (Self::FullDisk, 4),
    ];
    /// The faults that break the tunnel and kill neither daemon.
    pub(super) const RECONNECTS: &[(Self, usize)] = &[
        (Self::Freeze, 1),
        (Self::BlackHole, 3),
        (Self::Reset, 5),
        (Self::Outage, 1),
    ];
}

pub(super) struct Schedule {
    rng: StdRng,
    mix: &'static [(Fault, usize)],
    calm: Range<u64>,
    /// What is left of this round, so that even a short run has every kind.
    round: Vec<Fault>,
    counts: BTreeMap<Fault, usize>,
    moments: Vec<Instant>,
}

impl Schedule {
    pub(super) fn new(seed: u64, mix: &'static [(Fault, usize)], calm: Range<u64>) -> Self {
        Self {
            rng: StdRng::seed_from_u64(seed),
            mix,
            calm,
            round: Vec::new(),
            counts: BTreeMap::new(),
            moments: Vec::new(),
        }
    }

    /// When each fault began.
    pub(super) fn moments(&self) -> &[Instant] {
        &self.moments
    }

    /// Inflicts the next fault. One in five comes without waiting for recovery from the last.
    pub(super) async fn strike(&mut self, rig: &mut Rig) {
        let pause = if self.rng.random_bool(0.8) {
            rig.recover().await;
            self.calm.clone()
        } else {
            0..100
        };
        sleep(Duration::from_millis(self.rng.random_range(pause))).await;
        if self.round.is_empty() {
            let round = self
                .mix
                .iter()
                .flat_map(|&(fault, count)| vec![fault; count]);
            self.round.extend(round);
            self.round.shuffle(&mut self.rng);
        }
        let fault = self.round.pop().unwrap();
        self.inflict(fault, rig).await;
    }

    pub(super) async fn inflict(&mut self, fault: Fault, rig: &mut Rig) {
        *self.counts.entry(fault).or_default() += 1;
        self.moments.push(Instant::now());
        let stretch = self.rng.random_range(1.1..1.5);
        match fault {
            Fault::KillFrontend => rig.kill_frontend().await,
            Fault::KillExecutor => rig.kill_executor().await,
            Fault::Freeze => rig.freeze(TUNNEL_TIMEOUT.mul_f64(stretch)).await,
            Fault::FreezeForAMinute => rig.freeze(Duration::from_secs(60)).await,
            Fault::BlackHole => rig.relay.black_hole(),
            Fault::Reset => rig.relay.cut(),
            Fault::Outage => rig.outage(TUNNEL_WAIT.mul_f64(stretch)).await,
            Fault::FullDisk => {
                let room = *[0, 0, 8 * KB, 64 * KB].choose(&mut self.rng).unwrap();
                rig.fill_disk(room, Duration::from_millis(400)).await;
            }
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} faults: {:?}", self.moments.len(), self.counts)
    }
}

//! Telling a kill for want of memory from any other SIGKILL.
//!
//! The kernel counts such kills, but names the victim only in its log. So a death is put down to one
//! if the count rose just before it, and no other death has been put down to the same rise.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use crate::cgroup::{Groups, entry_in};

/// A rise counts for between one and two of these, since a large victim takes time to exit.
const PERIOD: Duration = Duration::from_secs(3);

/// The newest kills whose victims are remembered as found.
const MAX_CLAIMED: usize = 1024;

/// More than `/proc/vmstat` holds.
const MAX_COUNTER_SIZE: usize = 16 * 1024;

/// Kept open, so that reading it is one system call that waits for no disk and needs no descriptor.
static COUNTER: LazyLock<Option<File>> = LazyLock::new(|| {
    let groups = Groups::of(Path::new("/"), "memory");
    let name = match groups.is_v1 {
        true => "memory.oom_control",
        false => "memory.events",
    };
    let files = groups.all().iter().map(|group| group.join(name));
    files
        .chain(["/proc/vmstat".into()])
        .filter_map(|path| File::open(path).ok())
        .find(|file| read(file).is_some())
});

/// Kills, by their place in the count.
static CLAIMED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

/// Follows the count while one child lives.
pub(super) struct OomWatch {
    /// The kills up to this one were too long ago to be the child's.
    outlived: u64,
    latest: u64,
    ticks: Interval,
}

impl OomWatch {
    /// Call it before the child starts. The first call blocks.
    pub(super) fn start() -> Self {
        let mut ticks = interval_at(Instant::now() + PERIOD, PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let latest = count();
        Self {
            outlived: latest,
            latest,
            ticks,
        }
    }

    /// Returns after the next look at the count. Safe to cancel.
    pub(super) async fn follow(&mut self) {
        self.ticks.tick().await;
        self.outlived = std::mem::replace(&mut self.latest, count());
    }

    /// For a child that has just died of SIGKILL: whether there is a kill to explain that.
    pub(super) fn claim_kill(&self) -> bool {
        let mut claimed = CLAIMED.lock();
        let is_found = (self.outlived + 1..=count()).any(|kill| claimed.insert(kill));
        if claimed.len() > MAX_CLAIMED {
            claimed.pop_first();
        }
        is_found
    }
}

fn count() -> u64 {
    COUNTER.as_ref().and_then(read).unwrap_or(0)
}

fn read(counter: &File) -> Option<u64> {
    let mut text = [0; MAX_COUNTER_SIZE];
    let length = counter.read_at(&mut text, 0).ok()?;
    entry_in(str::from_utf8(&text[..length]).ok()?, "oom_kill")
}

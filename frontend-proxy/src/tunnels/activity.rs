//! When a tunnel last carried a request that does more than watch the sandbox.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct Activity {
    state: Mutex<State>,
    born: Instant,
    began: Notify,
}

#[derive(Default)]
struct State {
    open: usize,
    /// By both clocks, so that the time that is shown does not waver.
    last: Option<(Instant, Timestamp)>,
    is_over: bool,
}

/// One stream's part in it, until it is dropped.
pub(crate) struct Busy {
    activity: Arc<Activity>,
    is_counted: AtomicBool,
}

impl Activity {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            born: Instant::now(),
            began: Notify::new(),
        })
    }

    /// `None` once the tunnel has been given up as idle.
    pub(super) fn begin(self: &Arc<Self>) -> Option<Arc<Busy>> {
        let busy = Arc::new(Busy {
            activity: self.clone(),
            is_counted: AtomicBool::new(false),
        });
        busy.resume().then_some(busy)
    }

    /// Now, while a stream is open.
    pub(crate) fn last(&self) -> Option<Timestamp> {
        let state = self.state.lock();
        match state.open {
            0 => state.last.map(|(_, time)| time),
            _ => Some(Timestamp::now()),
        }
    }

    /// A tunnel's time starts at its birth, since streams may be about to go on over it.
    pub(crate) fn idle_time(&self) -> Duration {
        self.state.lock().idle_time(self.born).unwrap_or_default()
    }

    /// For work in the sandbox that no stream showed.
    pub(crate) fn note(&self, ago: Duration) {
        let mut state = self.state.lock();
        state.last = state.last.max(
            Instant::now()
                .checked_sub(ago)
                .zip(Timestamp::now().checked_sub(ago).ok()),
        );
        self.began.notify_one();
    }

    /// Lets no more begin, if it has been idle for `time`.
    pub(super) fn end_if_idle(&self, time: Duration) -> bool {
        let mut state = self.state.lock();
        state.is_over |= state.idle_time(self.born).is_some_and(|idle| idle >= time);
        state.is_over
    }

    /// Returns if a stream is open, or has begun since this last returned.
    pub(crate) async fn changed(&self) {
        if self.state.lock().open == 0 {
            self.began.notified().await;
        }
    }
}

impl State {
    /// `None` while a stream is open.
    fn idle_time(&self, born: Instant) -> Option<Duration> {
        let since = self.last.map_or(born, |(last, _)| last);
        (self.open == 0).then(|| since.elapsed())
    }
}

impl Busy {
    /// For a stream that is kept with no request on it.
    pub(super) fn pause(&self) {
        if self.is_counted.swap(false, Relaxed) {
            let mut state = self.activity.state.lock();
            state.open -= 1;
            state.last = Some((Instant::now(), Timestamp::now()));
            self.activity.began.notify_one();
        }
    }

    pub(super) fn resume(&self) -> bool {
        let mut state = self.activity.state.lock();
        if !state.is_over && !self.is_counted.swap(true, Relaxed) {
            state.open += 1;
            self.activity.began.notify_one();
        }
        !state.is_over
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.pause();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ends_only_with_no_stream_open_and_then_lets_none_begin() {
        let activity = Activity::new();
        assert_eq!(activity.last(), None);
        let kept = activity.begin().unwrap();
        assert!(!activity.end_if_idle(Duration::ZERO));
        kept.pause();
        assert!(!activity.end_if_idle(Duration::from_secs(3600)));
        assert!(activity.end_if_idle(Duration::ZERO));
        assert!(activity.begin().is_none() && !kept.resume());
    }
}

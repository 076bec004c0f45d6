//! The pacer on a model of a link, by a paused clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Wake;
use std::time::Duration;

use super::*;

const BULK: usize = 1 << 20;

#[derive(Default)]
struct WakeCount(AtomicUsize);

impl Wake for WakeCount {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// Stands for a task, and counts its wake-ups.
#[derive(Default)]
struct Task {
    wakes: Arc<WakeCount>,
    ticket: Ticket,
    sent: usize,
}

impl Task {
    /// One that is due for its first poll.
    fn spawned() -> Self {
        let task = Self::default();
        task.waker().wake();
        task
    }

    fn waker(&self) -> Waker {
        self.wakes.clone().into()
    }

    /// The wake-ups since the last call.
    fn take_wakes(&self) -> usize {
        self.wakes.0.swap(0, Ordering::Relaxed)
    }

    /// Writes until it is held back, and gives the number of bytes.
    fn write(&mut self, pacer: &Pacer) -> usize {
        let (waker, before) = (self.waker(), self.sent);
        let mut cx = Context::from_waker(&waker);
        while let Poll::Ready(size) = pacer.poll_admit(&mut cx, BULK, &mut self.ticket) {
            pacer.note_written(size, &self.ticket);
            self.sent += size;
        }
        self.sent - before
    }

    /// Sends the probes that are due, and gives their marks.
    fn probe(&self, pacer: &Pacer) -> Vec<u64> {
        let (waker, mut marks) = (self.waker(), Vec::new());
        while let Poll::Ready(mark) = pacer.poll_probe(&mut Context::from_waker(&waker)) {
            marks.push(mark);
        }
        marks
    }
}

/// Writes and probes until `writer` waits for an echo, and gives the probes' marks.
fn fill_allowance(pacer: &Pacer, writer: &mut Task) -> Vec<u64> {
    let (prober, mut marks) = (Task::default(), Vec::new());
    loop {
        writer.write(pacer);
        marks.extend(prober.probe(pacer));
        if writer.take_wakes() == 0 {
            return marks;
        }
    }
}

/// Keeps `senders` streams writing for 24 seconds on a link with a bottomless queue. Gives the
/// share of the link that each used, and the longest queue after the first two seconds. A task is
/// polled only after a wake-up, so a lost one stalls the link.
async fn flood(bytes_a_second: f64, round_trip: Duration, senders: usize) -> (Vec<f64>, Duration) {
    const SPAN: Duration = Duration::from_secs(24);
    let (pacer, start) = (Pacer::new(), Instant::now());
    let prober = Task::spawned();
    let mut streams: Vec<_> = (0..senders).map(|_| Task::spawned()).collect();
    let (mut busy_until, mut longest) = (start, Duration::ZERO);
    let mut echoes = VecDeque::from([(start + round_trip, pacer.first_probe())]);
    while start.elapsed() < SPAN {
        let now = Instant::now();
        while let Some((_, mark)) = echoes.pop_front_if(|(due, _)| *due <= now) {
            pacer.note_echo(mark);
        }
        busy_until = busy_until.max(now);
        // As between tasks, the prober runs only when a stream stops writing.
        for stream in &mut streams {
            loop {
                if stream.take_wakes() > 0 {
                    busy_until +=
                        Duration::from_secs_f64(stream.write(&pacer) as f64 / bytes_a_second);
                }
                if prober.take_wakes() == 0 {
                    break;
                }
                let marks = prober.probe(&pacer).into_iter();
                echoes.extend(marks.map(|mark| (busy_until + round_trip, mark)));
            }
        }
        if start.elapsed() > Duration::from_secs(2) {
            longest = longest.max(busy_until - now);
        }
        tokio::time::advance(Duration::from_millis(1)).await;
    }
    (
        streams
            .iter()
            .map(|stream| stream.sent as f64 / bytes_a_second / SPAN.as_secs_f64())
            .collect(),
        longest,
    )
}

#[tokio::test(start_paused = true)]
async fn a_link_is_kept_full_with_at_worst_about_a_round_trip_of_queue() {
    let round_trip = Duration::from_millis(50);
    for bytes_a_second in [2.5e6, 100e6] {
        let (used, longest) = flood(bytes_a_second, round_trip, 1).await;
        assert!(
            used[0] > 0.93 && longest < round_trip * 9 / 8,
            "{bytes_a_second}: {used:?}, {longest:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn no_stream_starves_behind_another() {
    let (used, _) = flood(2.5e6, Duration::from_millis(50), 3).await;
    assert!(used.iter().all(|&share| share > 0.2), "{used:?}");
}

#[tokio::test(start_paused = true)]
async fn a_writer_wakes_the_prober_and_the_probe_wakes_the_writer() {
    let (pacer, mut writer, prober) = (Pacer::new(), Task::default(), Task::default());
    assert!(prober.probe(&pacer).is_empty());
    let written = writer.write(&pacer) as u64;
    assert_eq!((writer.take_wakes(), prober.take_wakes()), (0, 1));
    assert_eq!(prober.probe(&pacer), [written]);
    assert_eq!((writer.take_wakes(), prober.take_wakes()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn an_echo_wakes_each_waiting_writer_once_however_often_it_was_polled() {
    let (pacer, mut first, mut second) = (Pacer::new(), Task::default(), Task::default());
    let marks = fill_allowance(&pacer, &mut first);
    for _ in 0..3 {
        assert_eq!(second.write(&pacer), 0);
    }
    tokio::time::advance(Duration::from_millis(50)).await;
    assert_eq!((first.take_wakes(), second.take_wakes()), (0, 0));
    marks.into_iter().for_each(|mark| pacer.note_echo(mark));
    assert_eq!((first.take_wakes(), second.take_wakes()), (1, 1));
    assert!(second.write(&pacer) > 0);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_the_tunnel_wakes_writers_that_wait_for_a_probe_or_an_echo() {
    for waits_for_echo in [false, true] {
        let (pacer, mut writer) = (Pacer::new(), Task::default());
        if waits_for_echo {
            fill_allowance(&pacer, &mut writer);
        } else {
            writer.write(&pacer);
        }
        assert_eq!(writer.take_wakes(), 0);
        pacer.release();
        assert_eq!(writer.take_wakes(), 1, "{waits_for_echo}");
        assert!(writer.write(&pacer) > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn small_writes_beside_bulk_data_shorten_the_queue_only_on_a_short_link() {
    for (round_trip, shrinks) in [
        (Duration::from_micros(100), true),
        (Duration::from_millis(50), false),
    ] {
        let (mut estimate, now) = (Estimate::new(), Instant::now());
        for _ in 0..4 {
            estimate.add(estimate.allowance(now), round_trip, now);
        }
        let alone = estimate.allowance(now);
        estimate.note_interactive_write(now);
        assert_eq!(estimate.allowance(now) < alone, shrinks);
        assert_eq!(estimate.allowance(now + Duration::from_millis(30)), alone);
    }
}

#[tokio::test(start_paused = true)]
async fn a_trickle_behind_the_other_ends_queue_does_not_lengthen_the_base() {
    let (mut estimate, start) = (Estimate::new(), Instant::now());
    estimate.add(0, Duration::from_millis(50), start);
    let later = start + Duration::from_secs(60);
    estimate.add(4096, Duration::from_millis(150), later);
    assert!(estimate.needs_base(later));
}

#[tokio::test]
async fn a_write_is_never_cut_so_that_a_small_frame_is_left() {
    let mut cx = Context::from_waker(Waker::noop());
    let admitted = |size| Pacer::new().poll_admit(&mut cx, size, &mut Ticket::default());
    let piece = 16 * 1024;
    let sizes = [piece + SMALL_FRAME - 1, piece + SMALL_FRAME];
    assert_eq!(sizes.map(admitted), [sizes[0], piece].map(Poll::Ready));
}

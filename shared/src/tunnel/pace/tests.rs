//! The pacer on a model of a link, by a paused clock.

use std::time::Duration;

use super::*;

/// Keeps `senders` streams writing for 24 seconds on a link with a bottomless queue. Gives the
/// share of the link that each used, and the longest queue after the first two seconds.
async fn flood(bytes_a_second: f64, round_trip: Duration, senders: usize) -> (Vec<f64>, Duration) {
    const SPAN: Duration = Duration::from_secs(24);
    let (pacer, start) = (Pacer::new(), Instant::now());
    let mut cx = Context::from_waker(Waker::noop());
    let mut streams: Vec<_> = (0..senders).map(|_| (Ticket::default(), 0)).collect();
    let (mut busy_until, mut longest) = (start, Duration::ZERO);
    let mut echoes = VecDeque::from([(start + round_trip, pacer.first_probe())]);
    while start.elapsed() < SPAN {
        let now = Instant::now();
        while let Some((_, mark)) = echoes.pop_front_if(|(due, _)| *due <= now) {
            pacer.note_echo(mark);
        }
        busy_until = busy_until.max(now);
        // As between tasks, the prober runs only when a stream stops writing.
        for (ticket, sent) in &mut streams {
            loop {
                while let Poll::Ready(size) = pacer.poll_admit(&mut cx, 1 << 20, ticket) {
                    pacer.note_written(size, ticket);
                    *sent += size;
                    busy_until += Duration::from_secs_f64(size as f64 / bytes_a_second);
                }
                let Poll::Ready(mark) = pacer.poll_probe(&mut cx) else {
                    break;
                };
                echoes.push_back((busy_until + round_trip, mark));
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
            .map(|(_, sent)| *sent as f64 / bytes_a_second / SPAN.as_secs_f64())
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
        estimate.note_company(now);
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
async fn a_write_is_never_cut_so_that_a_crumb_is_left() {
    let mut cx = Context::from_waker(Waker::noop());
    let admitted = |size| Pacer::new().poll_admit(&mut cx, size, &mut Ticket::default());
    let piece = 16 * 1024;
    let sizes = [piece + CRUMB - 1, piece + CRUMB];
    assert_eq!(sizes.map(admitted), [sizes[0], piece].map(Poll::Ready));
}

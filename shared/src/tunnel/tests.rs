//! Both ends of a tunnel as real tasks, on a simulated link and a paused clock. The clock moves only
//! when every task waits, so a lost wake-up shows as a tunnel that falls silent.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{join_all, try_join};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

use super::control::Message;
use super::handshake::Welcome;
use super::window::{NARROW, WIDE};
use super::*;
use crate::budget::Budget;

const MB: usize = 1024 * 1024;
const ROUND_TRIP: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(60);

struct Tunnel {
    opener: Opener,
    accepted: mpsc::UnboundedReceiver<Stream>,
    frontend: JoinHandle<Ending>,
}

/// Like a router with bufferbloat, it drops nothing and its queue has no bottom.
fn link(bytes_a_second: f64) -> (DuplexStream, DuplexStream) {
    let ((near, near_wire), (far, far_wire)) = (duplex(MB), duplex(MB));
    let ((from_near, to_near), (from_far, to_far)) = (split(near_wire), split(far_wire));
    for (mut from, mut to) in [(from_near, to_far), (from_far, to_near)] {
        let (queue, mut queued) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let (mut busy_until, mut packet) = (Instant::now(), [0; 8192]);
            while let Ok(size @ 1..) = from.read(&mut packet).await {
                let time = Duration::from_secs_f64(size as f64 / bytes_a_second);
                busy_until = busy_until.max(Instant::now()) + time;
                let _ = queue.send((busy_until + ROUND_TRIP / 2, packet[..size].to_vec()));
            }
        });
        tokio::spawn(async move {
            while let Some((due, packet)) = queued.recv().await {
                sleep_until(due).await;
                let _ = to.write_all(&packet).await;
            }
        });
    }
    (near, far)
}

fn driver(io: DuplexStream, flow: Flow) -> Driver {
    // No heartbeat comes within `PATIENCE`, since one would make up for a lost wake-up.
    let timeout = PATIENCE * 10;
    Driver::on(io, Pulse::new(), Welcome { timeout, flow })
}

fn accept_on(io: DuplexStream, flow: Flow, budget: &Budget) -> mpsc::UnboundedReceiver<Stream> {
    let (hand_over, accepted) = mpsc::unbounded_channel();
    let accept = move |stream| drop(hand_over.send(stream));
    tokio::spawn(driver(io, flow).run_executor(Buffers::of_executor(budget), accept, pending()));
    accepted
}

impl Tunnel {
    fn new(ends: (DuplexStream, DuplexStream)) -> Self {
        Self::within(ends, &Budget::new(48 * MB))
    }

    fn within((near, far): (DuplexStream, DuplexStream), budget: &Budget) -> Self {
        let (opener, run) = driver(near, Flow::Frugal).into_frontend(Buffers::of_frontend());
        Self {
            opener,
            accepted: accept_on(far, Flow::Frugal, budget),
            frontend: tokio::spawn(run),
        }
    }

    /// The frontend's end and the executor's.
    async fn pair(&mut self) -> (Stream, Stream) {
        let mut near = self.opener.open().unwrap();
        near.write_u8(0).await.unwrap();
        let mut far = self.accepted.recv().await.unwrap();
        far.read_u8().await.unwrap();
        (near, far)
    }
}

/// Writes without end, and counts what was taken.
fn pour(mut stream: Stream) -> (Arc<AtomicUsize>, JoinHandle<()>) {
    let count = Arc::<AtomicUsize>::default();
    let counted = count.clone();
    let writer = tokio::spawn(async move {
        let data = vec![0; 256 * 1024];
        while let Ok(size) = stream.write(&data).await {
            counted.fetch_add(size, Relaxed);
        }
    });
    (count, writer)
}

/// Reads without end, and counts what came.
fn drain(mut stream: Stream) -> Arc<AtomicUsize> {
    let count = Arc::<AtomicUsize>::default();
    let counted = count.clone();
    tokio::spawn(async move {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(size @ 1..) = stream.read(&mut buffer).await {
            counted.fetch_add(size, Relaxed);
        }
    });
    count
}

/// Downloads on `streams` at once for `span`, after two seconds to get going. Gives the share of the
/// link that each used, and the slowest echo of a keystroke beside them.
async fn flood(bytes_a_second: f64, streams: usize, span: Duration) -> (Vec<f64>, Duration) {
    let mut tunnel = Tunnel::new(link(bytes_a_second));
    let (mut keyboard, terminal) = tunnel.pair().await;
    let (mut keys, mut screen) = split(terminal);
    tokio::spawn(async move { tokio::io::copy(&mut keys, &mut screen).await });
    let mut counts = Vec::new();
    for _ in 0..streams {
        let (near, far) = tunnel.pair().await;
        pour(far);
        counts.push(drain(near));
    }
    sleep(Duration::from_secs(2)).await;
    counts.iter().for_each(|count| count.store(0, Relaxed));
    let (start, mut slowest) = (Instant::now(), Duration::ZERO);
    while start.elapsed() < span {
        let typed = Instant::now();
        keyboard.write_u8(b'k').await.unwrap();
        keyboard.read_u8().await.unwrap();
        slowest = slowest.max(typed.elapsed());
    }
    let capacity = bytes_a_second * start.elapsed().as_secs_f64();
    let share = |count: &Arc<AtomicUsize>| count.load(Relaxed) as f64 / capacity;
    (counts.iter().map(share).collect(), slowest)
}

#[tokio::test(start_paused = true)]
async fn a_link_is_kept_full_and_a_keystroke_waits_about_a_round_trip_at_worst() {
    // The longer span takes in two new measurements of the empty link.
    for (bytes_a_second, seconds) in [(2.5e6, 22), (50e6, 2)] {
        let (used, slowest) = flood(bytes_a_second, 1, Duration::from_secs(seconds)).await;
        assert!(
            used[0] > 0.93 && slowest < ROUND_TRIP * 17 / 8,
            "{bytes_a_second}: {used:?}, {slowest:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn streams_share_a_link_evenly() {
    let (used, _) = flood(2.5e6, 3, Duration::from_secs(5)).await;
    assert!(used.iter().all(|&share| share > 0.3), "{used:?}");
}

#[tokio::test(start_paused = true)]
async fn stalled_streams_keep_to_the_budget_and_hold_up_no_other() {
    let budget = Budget::new(8 * MB);
    let mut tunnel = Tunnel::within(link(100e6), &budget);
    let mut stalled = Vec::new();
    for _ in 0..20 {
        let (near, mut far) = tunnel.pair().await;
        let (written, _) = pour(near);
        far.read_exact(&mut vec![0; MB]).await.unwrap();
        stalled.push((written, far));
    }
    let (near, mut far) = tunnel.pair().await;
    pour(near);
    far.read_exact(&mut vec![0; MB]).await.unwrap();
    let unread = stalled
        .iter()
        .map(|(written, _)| written.load(Relaxed) - MB);
    // Each may also have taken one frame out of its window.
    assert!(unread.sum::<usize>() <= 4 * MB + 20 * (NARROW + FRAME_SIZE));
    drop((stalled, far));
    sleep(ROUND_TRIP).await;
    assert_eq!(budget.free(), budget.size());
}

#[tokio::test(start_paused = true)]
async fn what_a_dropped_stream_wrote_arrives_before_its_end() {
    let mut tunnel = Tunnel::new(link(1e6));
    let (mut near, mut far) = tunnel.pair().await;
    far.write_all(&[7; WIDE]).await.unwrap();
    drop(far);
    let mut received = Vec::new();
    let read = timeout(PATIENCE, near.read_to_end(&mut received)).await;
    read.unwrap().unwrap();
    assert!(received == [7; WIDE] && near.is_closed());
}

#[tokio::test(start_paused = true)]
async fn the_end_of_the_tunnel_wakes_every_reader_and_writer() {
    let mut tunnel = Tunnel::new(link(1e5));
    let ((paced, _read_on), (mut quiet, _silent)) = (tunnel.pair().await, tunnel.pair().await);
    let (_, writer) = pour(paced);
    let reader = tokio::spawn(async move { quiet.read(&mut [0]).await.unwrap() });
    sleep(ROUND_TRIP).await;
    tunnel.frontend.abort();
    let both = async { tokio::try_join!(writer, reader).unwrap() };
    assert_eq!(timeout(ROUND_TRIP, both).await, Ok(((), 0)));
    assert!(tunnel.opener.open().is_none());
}

/// Sends `size` bytes while it reads as many, and gives the stream back so that it is not yet reset.
async fn exchange<S: AsyncRead + AsyncWrite + Unpin>(stream: S, size: usize) -> S {
    let data: Vec<u8> = (0..251).cycle().take(size).collect();
    let (mut received, (mut reader, mut writer)) = (vec![0; size], split(stream));
    let both = try_join(writer.write_all(&data), reader.read_exact(&mut received));
    timeout(PATIENCE, both).await.unwrap().unwrap();
    assert!(received == data);
    reader.unsplit(writer)
}

#[tokio::test(start_paused = true)]
async fn load_both_ways_on_a_connection_with_tiny_buffers_completes() {
    let mut tunnel = Tunnel::new(duplex(4096));
    let mut exchanges = Vec::new();
    for _ in 0..32 {
        let (near, far) = tunnel.pair().await;
        exchanges.extend([near, far].map(|end| tokio::spawn(exchange(end, 2 * WIDE))));
    }
    for outcome in join_all(exchanges).await {
        outcome.unwrap();
    }
}

async fn echo_probes(mut control: impl AsyncRead + AsyncWrite + Unpin) {
    let mut bytes = [0; Message::SIZE];
    let _ = control.write_all(&Message::Heartbeat.encode()).await;
    while control.read_exact(&mut bytes).await.is_ok() {
        if let Message::Probe(mark) = Message::decode(bytes) {
            let _ = control.write_all(&Message::Echo(mark).encode()).await;
        }
    }
}

/// Released daemons use this crate. It opens no more than 256 streams that are not acknowledged.
#[tokio::test(start_paused = true)]
async fn the_yamux_crate_can_open_the_streams() {
    let (near, far) = duplex(16 * MB);
    let mut accepted = accept_on(far, Flow::Standard, &Budget::new(48 * MB));
    let mut peer = yamux::Connection::new(near.compat(), Default::default(), yamux::Mode::Client);
    let control = poll_fn(|cx| peer.poll_new_outbound(cx)).await.unwrap();
    tokio::spawn(echo_probes(control.compat()));
    let mut streams = Vec::new();
    for index in 0..300 {
        let open = poll_fn(|cx| {
            assert!(peer.poll_next_inbound(cx).is_pending());
            peer.poll_new_outbound(cx)
        });
        let mut stream = open.await.unwrap().compat();
        stream.write_u16(index).await.unwrap();
        streams.push(stream);
    }
    tokio::spawn(poll_fn(move |cx| peer.poll_next_inbound(cx)));
    let mut ours = Vec::new();
    for _ in 0..300 {
        ours.push(accepted.recv().await.unwrap());
    }
    let mut theirs = streams.remove(ours[0].read_u16().await.unwrap().into());
    tokio::join!(
        exchange(&mut theirs, 3 * MB),
        exchange(&mut ours[0], 3 * MB)
    );
    drop(theirs);
    assert_eq!(ours[0].read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_yamux_crate_can_accept_the_streams() {
    let (near, far) = duplex(16 * MB);
    let (opener, run) = driver(near, Flow::Standard).into_frontend(Buffers::of_frontend());
    tokio::spawn(run);
    let mut peer = yamux::Connection::new(far.compat(), Default::default(), yamux::Mode::Server);
    let (hand_over, mut accepted) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(Ok(stream)) = poll_fn(|cx| peer.poll_next_inbound(cx)).await {
            let _ = hand_over.send(stream.compat());
        }
    });
    tokio::spawn(echo_probes(accepted.recv().await.unwrap()));
    let ours = tokio::spawn(exchange(opener.open().unwrap(), 3 * MB));
    let mut theirs = exchange(accepted.recv().await.unwrap(), 3 * MB).await;
    drop(ours.await.unwrap());
    assert_eq!(theirs.read(&mut [0]).await.unwrap(), 0);
}

//! The control stream: heartbeats and probes both ways, and the frontend's goodbye.
//!
//! Each end sends its own heartbeats and none is answered, because on a slow link an answer would
//! wait behind bulk data. A message is one byte for its kind and eight for a big-endian value.
//! Unknown kinds are skipped, so a later version may add some.

use std::fmt;
use std::future::poll_fn;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};

use super::Stream;
use super::pace::Pacer;

const MESSAGE_SIZE: usize = 9;
const HEARTBEAT: u8 = 0;
const GOODBYE: u8 = 1;
/// Its value is a mark for the pacer, and comes back in an echo.
const PROBE: u8 = 2;
const ECHO: u8 = 3;

/// Why the frontend ends a tunnel that the executor should not simply dial again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goodbye {
    /// Another executor has joined as this instance.
    Replaced = 1,
    /// The instance was deleted.
    Deleted = 2,
    /// The instance has a new join string.
    Rotated = 3,
}

impl Goodbye {
    const ALL: [Self; 3] = [Self::Replaced, Self::Deleted, Self::Rotated];
}

impl fmt::Display for Goodbye {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Replaced => "another executor joined as this instance",
            Self::Deleted => "the instance was deleted",
            Self::Rotated => "the instance's join string was rotated",
        })
    }
}

/// Sends heartbeats, probes, echoes and `goodbyes` until the stream ends or the peer says goodbye.
pub(super) async fn run(
    mut stream: Stream,
    pacer: &Pacer,
    heartbeat: Duration,
    mut goodbyes: mpsc::Receiver<Goodbye>,
) -> Option<Goodbye> {
    let mut beat = interval(heartbeat);
    beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut message = [0; MESSAGE_SIZE];
    let mut filled = 0;
    stream
        .write_all(&encode(PROBE, pacer.first_probe()))
        .await
        .ok()?;
    loop {
        let (kind, value) = tokio::select! {
            biased;
            count = stream.read(&mut message[filled..]) => {
                filled += count.ok().filter(|&count| count > 0)?;
                if filled < MESSAGE_SIZE {
                    continue;
                }
                filled = 0;
                // A peer that floods this stream must leave other tunnels their turn.
                tokio::task::consume_budget().await;
                let [kind, value @ ..] = message;
                match (kind, u64::from_be_bytes(value), decode_goodbye(message)) {
                    (.., Some(goodbye)) => return Some(goodbye),
                    (PROBE, mark, _) => (ECHO, mark),
                    (ECHO, mark, _) => {
                        pacer.note_echo(mark);
                        continue;
                    }
                    _ => continue,
                }
            }
            mark = poll_fn(|cx| pacer.poll_probe(cx)) => (PROBE, mark),
            Some(goodbye) = goodbyes.recv() => (GOODBYE, goodbye as u64),
            _ = beat.tick() => (HEARTBEAT, 0),
        };
        stream.write_all(&encode(kind, value)).await.ok()?;
    }
}

fn encode(kind: u8, value: u64) -> [u8; MESSAGE_SIZE] {
    let mut message = [kind; MESSAGE_SIZE];
    message[1..].copy_from_slice(&value.to_be_bytes());
    message
}

fn decode_goodbye(message: [u8; MESSAGE_SIZE]) -> Option<Goodbye> {
    let mut known = Goodbye::ALL.into_iter();
    known.find(|&goodbye| encode(GOODBYE, goodbye as u64) == message)
}

//! The tunnel: yamux over TLS over one TCP connection that the executor dials.
//!
//! From the bottom up: [`Socket`] batches reads and notes when the peer was last heard, TLS and the
//! [`handshake`] follow, and one [`Driver`] task moves frames between that `wire` and the `mux`, which
//! holds every stream's state. The frontend opens every [`Stream`]; the first is the control stream,
//! and each of the others carries HTTP/1.1, directly or on a [`tether`].

mod control;
mod driver;
mod frame;
#[cfg(fuzzing)]
pub mod fuzzing;
pub mod handshake;
mod mux;
mod pace;
mod queue;
mod socket;
mod stream;
#[cfg(test)]
mod tests;
pub mod tether;
pub mod tls;
mod window;
mod wire;
mod wrapped;

use std::task::Waker;

pub use control::Goodbye;
pub use driver::{Driver, Ending, Opener};
pub use socket::{Pulse, Socket};
pub use stream::Stream;
pub use window::{Buffers, Flow};

/// The streams that one tunnel can have open for requests, beside those kept back for each kind.
pub const MAX_STREAMS: usize = 512;

/// The most data in one frame, and so the most that one stream sends before another gets its turn.
/// With its header it fills four TLS records exactly.
pub const FRAME_SIZE: usize = 64 * 1024 - frame::Header::SIZE;

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

//! The tunnel: yamux over TLS over one TCP connection that the executor dials.
//!
//! From the bottom up: [`Socket`] batches reads and notes when the peer was last heard, TLS and the
//! [`handshake`] follow, `Link` adapts the result to yamux, and one [`Driver`] task owns the
//! connection. The frontend opens every [`Stream`]; the first is the control stream, and each of
//! the others carries HTTP/1.1, directly or on a [`tether`].

mod control;
mod driver;
pub mod handshake;
mod link;
mod pace;
mod small_frames;
mod socket;
mod stream;
pub mod tether;
pub mod tls;
mod wrapped;

pub use control::Goodbye;
pub use driver::{Driver, Ending, Opener};
pub use small_frames::SmallFrameBudget;
pub use socket::{Pulse, Socket};
pub use stream::Stream;

/// The streams that one tunnel can have open for requests.
pub const MAX_STREAMS: usize = 512;

/// Every stream may have this much unread, by yamux's specification.
const BASE_WINDOW: usize = yamux::DEFAULT_CREDIT as usize;

/// The most that all of a tunnel's streams together may add to their windows to fill a long link. It is
/// also what slow readers can pin beyond the base; yamux's own default allows 896 MB.
const WINDOW_GROWTH: usize = 32 * 1024 * 1024;

/// The most data in one frame, and so the most that one stream sends before another gets its turn.
/// With its header it fills four TLS records exactly.
pub const FRAME_SIZE: usize = 64 * 1024 - 12;

//! The executors' tunnels that end at this frontend: finding them, and borrowing their streams.

mod activity;
mod authority;
mod buffers;
mod drain;
mod exchange;
mod room;
mod setup;
mod table;
mod tunnel;

pub(crate) use authority::Authority;
pub(crate) use exchange::{BorrowedStream, ExecutorBody, Shelf, upgraded};
pub(crate) use room::{Lane, Permit};
pub(crate) use table::{Trust, Tunnels};
pub(crate) use tunnel::{Opened, Owner, Tunnel, require};

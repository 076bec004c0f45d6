//! Operations on what listens in the sandbox.

mod connect;
mod list;
mod listeners;
mod owners;
mod sockets;

pub(crate) use connect::{connect, keep_callers_from};
pub(crate) use list::list;
pub(crate) use listeners::{Group, Listener, Lobby, Notices, cannot_listen};

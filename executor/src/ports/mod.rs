//! Operations on what listens in the sandbox.

mod connect;
mod list;
mod owners;
mod sockets;

pub(crate) use connect::connect;
pub(crate) use list::list;

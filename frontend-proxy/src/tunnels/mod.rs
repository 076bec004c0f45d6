//! The executors' tunnels: letting them in, finding them, and sending requests down them.

mod admission;
mod authority;
mod fault;
mod lease;
mod shed;
mod table;
mod tunnel;

pub(crate) use admission::Admission;
pub(crate) use authority::Authority;
pub(crate) use fault::{explain, require, unacceptable};
pub(crate) use lease::{Answer, Lease, upgraded};
pub(crate) use table::{MAX_BOOTS, Tunnels};
pub(crate) use tunnel::{Line, Opened, Tunnel};

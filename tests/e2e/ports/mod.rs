//! Reaching a server that listens in a sandbox.

pub(crate) mod http;
mod list;
pub(crate) mod tcp;

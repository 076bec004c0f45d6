//! Reaching a server that listens in a sandbox.

pub(crate) mod http;
pub(crate) mod tcp;

//! Reaching a server that listens in a sandbox.

mod http;
pub(crate) mod tcp;

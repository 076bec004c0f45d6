//! The REST door. Its paths are the frontend's, less `/api/agent/{id}`.

pub(crate) mod agent;
pub(crate) mod files;
pub(crate) mod ports;
pub(crate) mod process;
pub(crate) mod stats;

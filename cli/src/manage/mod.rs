//! The commands for what the frontend itself keeps.

pub(crate) mod create;
pub(crate) mod e2b;
pub(crate) mod gateway;
pub(crate) mod instances;
pub(crate) mod keys;
mod launch;
pub(crate) mod snapshots;
pub(crate) mod tokens;

//! The commands for what the frontend itself keeps.

pub(crate) mod instances;
pub(crate) mod keys;
pub(crate) mod tokens;

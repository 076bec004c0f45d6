//! The doors: each protocol that callers speak, as a thin layer over the fleet and its sandboxes.

pub(crate) mod rest;
pub(crate) mod ssh;

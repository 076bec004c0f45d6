//! The doors: each protocol that the frontend speaks to the executor, as a thin layer over the
//! operations in `files`, `process`, `agent` and `ports`.

pub(crate) mod e2b;
pub(crate) mod rest;
pub(crate) mod sftp;

//! The doors: each protocol that the frontend speaks to the executor, as a thin layer over the
//! operations in `files`, `process`, `agent` and `ports`.

pub(crate) mod e2b;
pub(crate) mod rest;
mod routes;
pub(crate) mod sftp;

use routes::Handlers;
pub(crate) use routes::Routes;

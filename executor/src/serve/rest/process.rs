//! The process routes.

pub(crate) use crate::process::routes;

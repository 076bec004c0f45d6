//! The agent routes.

pub(crate) use crate::agent::routes;

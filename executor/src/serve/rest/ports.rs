//! The ports routes.

pub(crate) use crate::ports::routes;

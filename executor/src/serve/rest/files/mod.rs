//! The files routes.

pub(crate) use crate::files::routes;

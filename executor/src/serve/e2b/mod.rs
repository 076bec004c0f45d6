//! E2B's sandbox API. The frontend has checked the caller, and the answers are in E2B's own shapes.

mod connect;
pub(crate) mod files;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
pub(crate) mod process;

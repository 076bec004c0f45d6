//! The steps by which a frontend stops, in order. Each token is cancelled when its step begins.

use tokio_util::sync::CancellationToken;
use towline_shared::{ApiError, Reason};

pub(crate) fn stopping() -> ApiError {
    ApiError::new(Reason::Stopping, "the frontend is stopping")
}

#[derive(Default)]
pub(crate) struct Phases {
    /// `/readyz` says 503, and everything else goes on.
    pub(crate) unready: CancellationToken,
    /// Callers' ports are closed, and requests under way get their grace.
    pub(crate) closing: CancellationToken,
    /// No request is left. No executor is admitted, and tunnels are let go of one by one.
    pub(crate) drained: CancellationToken,
    /// Whatever remains is ended.
    pub(crate) over: CancellationToken,
}

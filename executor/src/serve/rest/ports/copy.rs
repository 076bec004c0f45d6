//! Copying between a caller and a port.

use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};

pub(super) const COPY_SIZE: usize = 32 * 1024;

/// Copies both ways until both have ended. `false` means that one side broke off.
pub(super) async fn join(
    a: &mut (impl AsyncRead + AsyncWrite + Unpin),
    b: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> bool {
    copy_bidirectional_with_sizes(a, b, COPY_SIZE, COPY_SIZE)
        .await
        .is_ok()
}

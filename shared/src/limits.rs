//! The limits that both daemons know. Those given as text are the defaults of settings.

use std::time::Duration;

/// A megabyte, wherever Towline says MB.
pub const MB: u64 = 1024 * 1024;

/// The content of one upload.
pub const MAX_UPLOAD_SIZE: &str = "512MB";

/// What an upload's body may hold beyond its content: multipart's boundaries, headers and fields.
pub const UPLOAD_FRAMING: u64 = MB;

/// One agent input as it is sent. Ten files of 10 MB come to 134 MB in base64.
pub const MAX_INPUT_SIZE: &str = "160MB";

/// How long requests under way get to finish after SIGTERM.
pub const SHUTDOWN_GRACE: &str = "10s";

/// What a stopping daemon gives a tether to deliver an answer that it has been handed.
pub const LAST_DELIVERY: Duration = Duration::from_millis(500);

/// The head of a request or an answer. A path of 4,096 bytes triples when it is percent-encoded,
/// and a request can hold two.
pub const MAX_HEAD_SIZE: usize = 64 * 1024;

/// How long input is discarded after an early answer, for clients that read only once they have
/// sent everything.
pub const LINGER: Duration = Duration::from_secs(30);

/// From the first byte of a tunnel's connection to the end of its handshake.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

//! What both ends agree on about TLS.

use std::error::Error;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};

/// The name in the frontend's certificate. The pinned authority is what identifies a frontend, so
/// its address can change without a new certificate.
pub const SERVER_NAME: &str = "towline-frontend";

/// What to do about an operator's certificate that is not trusted.
pub const CERTIFICATE_HINT: &str = "name a private authority's certificate in SSL_CERT_FILE; a self-signed one also needs CA:FALSE";

/// What rustls may hold unsent: enough for a batch of frames to leave in one system call.
pub const SEND_BUFFER: usize = super::wire::BATCH + 2 * super::FRAME_SIZE;

/// aws-lc-rs with TLS 1.3 only, and the fastest cipher first.
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        cipher_suites: vec![
            cipher_suite::TLS13_AES_128_GCM_SHA256,
            cipher_suite::TLS13_AES_256_GCM_SHA384,
            cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        ],
        ..default_provider()
    })
}

/// Whether the cause of `error` is a certificate that was not accepted.
pub fn is_untrusted(error: &(dyn Error + 'static)) -> bool {
    // An I/O error's `source` skips the error that it wraps.
    let cause = match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|wrapped| wrapped as &dyn Error),
        None => error.source(),
    };
    matches!(
        error.downcast_ref(),
        Some(rustls::Error::InvalidCertificate(_))
    ) || cause.is_some_and(is_untrusted)
}

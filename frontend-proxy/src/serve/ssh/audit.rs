//! The one log line of each channel and remote forward. It holds no command, which may hold a secret.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use towline_shared::ApiError;

use super::login::Login;

/// Written when it is dropped.
pub(super) struct Audit {
    /// `shell`, `command`, `sftp`, `forward`, `listen`, `remote_forward` or `agent`.
    pub(super) kind: OnceLock<&'static str>,
    /// Where a forward leads.
    pub(super) target: OnceLock<String>,
    /// The sandbox's port of a remote forward.
    pub(super) port: OnceLock<u16>,
    pub(super) returncode: OnceLock<i32>,
    pub(super) reason: OnceLock<&'static str>,
    pub(super) received: AtomicU64,
    pub(super) sent: AtomicU64,
    login: Arc<Login>,
    peer: SocketAddr,
    started: Instant,
}

impl Audit {
    pub(super) fn begin(login: Arc<Login>, peer: SocketAddr) -> Self {
        Self {
            kind: OnceLock::new(),
            target: OnceLock::new(),
            port: OnceLock::new(),
            returncode: OnceLock::new(),
            reason: OnceLock::new(),
            received: AtomicU64::new(0),
            sent: AtomicU64::new(0),
            login,
            peer,
            started: Instant::now(),
        }
    }

    pub(super) fn fail(&self, error: &ApiError) {
        let _ = self.reason.set(error.reason().name());
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        tracing::info!(
            peer = %self.peer,
            tenant = &*self.login.caller.tenant,
            jti = self.login.caller.token_id.as_deref(),
            key = self.login.key_id.as_deref(),
            instance = %self.login.instance,
            ssh = self.kind.get().copied().unwrap_or("session"),
            to = self.target.get().map(String::as_str),
            port = self.port.get(),
            bytes_in = self.received.load(Relaxed),
            bytes_out = self.sent.load(Relaxed),
            returncode = self.returncode.get(),
            reason = self.reason.get().copied(),
            ms = self.started.elapsed().as_millis() as u64,
            "audit"
        );
    }
}

//! The SSH server. SSH ends here, and each channel becomes a stream to the instance's executor.

mod agent;
mod audit;
mod channel;
mod connection;
mod end_of_write;
mod forward;
mod listener;
mod login;
mod remote_forward;
mod reverse;
mod session;
mod user;
mod websocket;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::OptionFuture;
use russh::keys::PrivateKey;
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::Config;
use russh::{Disconnect, MethodKind, SshId};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use towline_shared::VERSION;

use self::channel::Tasks;
use self::connection::{Client, Connection};
pub(super) use self::websocket::SshSockets;
use super::pending_connections;
use crate::auth::Gate;
use crate::fleet::Fleet;
use crate::registry::Registry;
use crate::sandbox::Sandboxes;
use crate::settings::Limits;
use crate::ssh_keys::SshKeys;

/// What the version line starts with. OpenSSH takes the two paths of an SFTP symbolic link in the
/// opposite order to the draft, and so does the executor. Some clients send that order to every
/// server. Others send it only if this line begins with `OpenSSH` (Node's ssh2), contains it
/// (asyncssh), or has it with a version, of which the major part must be one digit (older libssh).
const DIALECT: &str = "OpenSSH_9.9";

/// Each key that a client offers in vain counts, and an agent may hold many.
const MAX_ATTEMPTS: usize = 20;

/// What a client may send on a channel that is not being read.
const WINDOW: u32 = 2 * 1024 * 1024;

/// The messages, other than data, that russh keeps for a channel. When they are used up it stops
/// the whole connection. A channel whose input is stalled collects one for each window adjustment
/// that its output earns, so this has to last for gigabytes.
const CHANNEL_QUEUE: usize = 65_536;

/// As many as a tunnel has streams.
const MAX_CHANNELS: usize = 512;

/// How long a client gets to leave by itself, or to take the reason for a disconnection.
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) struct Ssh {
    config: Arc<Config>,
    gate: Gate,
    fleet: Arc<Fleet>,
    sandboxes: Arc<Sandboxes>,
    keys: SshKeys,
    limits: Limits,
}

impl Ssh {
    pub(super) async fn new(
        registry: &Registry,
        gate: Gate,
        fleet: Arc<Fleet>,
        sandboxes: Arc<Sandboxes>,
        keys: SshKeys,
        limits: Limits,
    ) -> anyhow::Result<Self> {
        let host_key = registry.key("ssh-host", new_host_key).await?;
        let host_key = PrivateKey::from_openssh(host_key).context("the SSH host key is damaged")?;
        let fingerprint = host_key.fingerprint(russh::keys::HashAlg::Sha256);
        tracing::info!(%fingerprint, "SSH host key");
        end_of_write::listen();

        let mut config = Config::default();
        config.server_id = SshId::Standard(format!("SSH-2.0-{DIALECT} Towline_{VERSION}").into());
        config.keys = vec![host_key];
        config.methods = [MethodKind::PublicKey, MethodKind::Password][..].into();
        config.max_auth_attempts = MAX_ATTEMPTS;
        // Nothing here can be guessed, and a pause would be paid for each key that is offered.
        config.auth_rejection_time = Duration::ZERO;
        config.window_size = WINDOW;
        config.channel_buffer_size = CHANNEL_QUEUE;
        config.max_channels = MAX_CHANNELS;
        config.inactivity_timeout = None;
        // russh would send one during a slow login too, and OpenSSH takes that as a fatal error.
        config.keepalive_interval = Some(limits.ssh_login_timeout + 2 * FAREWELL);
        // TCP notices a peer that is gone. One that is only suspended keeps its connection.
        config.keepalive_max = 0;
        Ok(Self {
            config: Arc::new(config),
            gate,
            fleet,
            sandboxes,
            keys,
            limits,
        })
    }

    /// A connection to the SSH port.
    pub(crate) async fn serve(
        self: Arc<Self>,
        tcp: TcpStream,
        peer: SocketAddr,
        stop: CancellationToken,
    ) {
        if let Ok(local) = tcp.local_addr() {
            let login = None;
            self.converse(tcp, Client { peer, local, login }, stop)
                .await;
        }
    }

    async fn converse(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        client: Client,
        stop: CancellationToken,
    ) {
        let (peer, deadline) = (client.peer, Instant::now() + self.limits.ssh_login_timeout);
        let (tasks, (logged_in, login)) = (Tasks::default(), oneshot::channel());
        let upgraded = client.login.clone();
        let connection = Connection::new(self.clone(), client, tasks.clone(), logged_in);
        let sessions = connection.sessions();
        let start = russh::server::start_stream(self.config.clone(), stream, connection);
        let Some(Ok(Ok((handle, protocol)))) =
            stop.run_until_cancelled(timeout_at(deadline, start)).await
        else {
            return;
        };
        let mut protocol = pin!(async {
            if let Err(error) = sessions.watch(protocol).await {
                tracing::debug!(%peer, %error, "an SSH connection broke off");
            }
            // Channels may still be delivering what the client sent last.
            tasks.finished().await;
        });
        let lapsed = async {
            match timeout_at(deadline, login).await {
                Ok(Ok(login)) => {
                    pending_connections::establish();
                    self.lapsed(&login).await
                }
                _ => "no login in time",
            }
        };
        // Its token can end between the upgrade and SSH's own login.
        let lapsed_early = OptionFuture::from(upgraded.as_ref().map(|login| self.lapsed(login)));
        let stopped = async {
            stop.cancelled().await;
            let drained = async {
                // OpenSSH exits with 255 at a disconnection, even if its command has just succeeded.
                let leaving = if tasks.is_idle() {
                    Duration::ZERO
                } else {
                    FAREWELL
                };
                tasks.finished().await;
                sleep(leaving).await;
            };
            let _ = timeout(self.limits.shutdown_grace, drained).await;
        };
        let reason = tokio::select! {
            biased;
            Some(reason) = lapsed_early => reason,
            () = &mut protocol => return,
            reason = lapsed => reason,
            () = stopped => "the frontend is stopping",
        };
        tasks.abort();
        let tell = handle.disconnect(Disconnect::ByApplication, reason.into(), "en".into());
        let _ = timeout(FAREWELL, async { tokio::join!(tell, protocol) }).await;
    }
}

fn new_host_key() -> anyhow::Result<String> {
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&rand::random()));
    Ok(key.to_openssh(LineEnding::LF)?.to_string())
}

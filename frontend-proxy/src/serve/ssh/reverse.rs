//! The channels that the server opens, one for each connection that begins in the sandbox.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use russh::server::Msg;
use russh::{ChannelId, Disconnect};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use towline_shared::api::listeners::Waiting;
use towline_shared::websocket::Raw;
use towline_shared::{ApiError, Reason};

use super::audit::Audit;
use super::channel::{Channel, Context, Input, Tasks};
use super::{FAREWELL, MAX_CHANNELS, forward};
use crate::sandbox::Place;
use crate::settings::Limits;

/// The rest of a connection's channels are kept for the client to open.
const MAX_REVERSE_CHANNELS: usize = MAX_CHANNELS / 2;

/// Until the connection ends, russh keeps the empty queue of each channel that the server closes
/// first. So the client is left to close, and a sandbox can make the server do so only this often.
const MAX_CLOSED_FIRST: usize = 20_000;

/// What the client is asked to connect to.
#[derive(Clone)]
pub(super) enum Target {
    /// The client finds its forward by the address that it asked for, whatever was bound.
    Forward {
        address: String,
        port: u16,
    },
    Agent,
}

/// Opens them for one SSH connection.
pub(super) struct Reverse {
    pub(super) context: Context,
    /// Cancelled when the SSH connection is over.
    pub(super) ended: CancellationToken,
    pub(super) limits: Limits,
    tasks: Tasks,
    channels: Arc<Semaphore>,
    /// Hands each channel's `closed` from russh's callback to the task that opened the channel.
    confirmed: watch::Sender<HashMap<ChannelId, CancellationToken>>,
    closed_first: AtomicUsize,
}

/// A connection in the sandbox, and what it counts against.
struct Accepted {
    stream: Raw,
    place: Place,
    audit: Audit,
}

impl Reverse {
    pub(super) fn new(context: Context, tasks: Tasks, limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            context,
            ended: tasks.until_aborted(),
            tasks,
            limits,
            channels: Arc::new(Semaphore::new(MAX_REVERSE_CHANNELS)),
            confirmed: watch::Sender::default(),
            closed_first: AtomicUsize::new(0),
        })
    }

    /// Starts a task for the connection. One that is refused is closed before this returns, so that
    /// refusals do not pile up.
    pub(super) async fn serve(
        self: &Arc<Self>,
        target: &Target,
        waiting: Waiting,
        place: Result<Place, ApiError>,
    ) {
        let audit = self.context.audit();
        let _ = audit.kind.set(match target {
            Target::Forward { port, .. } => {
                let _ = audit.port.set(*port);
                "remote_forward"
            }
            Target::Agent => "agent",
        });
        let (place, permit) = match place.and_then(|place| Ok((place, self.permit()?))) {
            Ok(admitted) => admitted,
            Err(error) => {
                audit.fail(&error);
                return drop(self.context.sandbox().accept(&waiting).await);
            }
        };
        let (this, target) = (self.clone(), target.clone());
        self.tasks.spawn(self.ended.child_token(), async move {
            let sandbox = this.context.sandbox().holding(Some(place.clone()));
            match sandbox.accept(&waiting).await {
                Ok(stream) => {
                    let accepted = Accepted {
                        stream,
                        place,
                        audit,
                    };
                    this.offer(target, waiting.peer_port, accepted, permit)
                        .await;
                }
                Err(error) => audit.fail(&error),
            }
        });
    }

    /// The client has taken the channel `id`, and `closed` will tell of its close.
    pub(super) fn confirm(&self, id: ChannelId, closed: CancellationToken) {
        self.confirmed
            .send_modify(|all| drop(all.insert(id, closed)));
    }

    pub(super) async fn disconnect(&self, reason: String) {
        let (connection, code) = (&self.context.connection, Disconnect::ByApplication);
        let _ = connection.disconnect(code, reason, "en".into()).await;
    }

    /// russh checks its limit only for the channels that the client opens.
    fn permit(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        let permit = self.channels.clone().try_acquire_owned().ok();
        let permit = permit.filter(|_| self.tasks.count() < MAX_CHANNELS);
        let message = "the SSH connection has no room for another channel";
        permit.ok_or_else(|| ApiError::new(Reason::TooManyConnections, message))
    }

    async fn offer(
        self: Arc<Self>,
        target: Target,
        peer_port: u16,
        accepted: Accepted,
        permit: OwnedSemaphorePermit,
    ) {
        let mut opening = pin!(self.open(target, peer_port));
        match timeout(self.limits.stall_timeout, &mut opening).await {
            Ok(Some((channel, closed))) => {
                let (channel, mut input) = Channel::new(channel, &self.context, accepted.audit);
                let this = self.clone();
                self.tasks.spawn(closed, async move {
                    forward::carry(&channel, &mut input, accepted.stream).await;
                    drop(accepted.place);
                    this.close(&channel, &mut input).await;
                    drop(permit);
                });
            }
            Ok(None) => drop(accepted.audit.reason.set("refused_by_client")),
            Err(_) => {
                let _ = accepted.audit.reason.set("not_answered");
                drop(accepted);
                // SSH cannot withdraw the request, so it counts as a channel until it is answered.
                if let Some((channel, closed)) = opening.await {
                    let _ = channel.close().await;
                    closed.cancel();
                    self.count_closed_first().await;
                }
            }
        }
    }

    /// The channel and its `closed`, unless the client refuses it or leaves.
    async fn open(
        &self,
        target: Target,
        peer_port: u16,
    ) -> Option<(russh::Channel<Msg>, CancellationToken)> {
        let connection = &self.context.connection;
        let channel = match target {
            Target::Forward { address, port } => {
                let (port, peer_port) = (port.into(), peer_port.into());
                connection
                    .channel_open_forwarded_tcpip(address, port, "127.0.0.1", peer_port)
                    .await
            }
            Target::Agent => connection.channel_open_agent().await,
        };
        let (channel, mut confirmed) = (channel.ok()?, self.confirmed.subscribe());
        let (id, mut closed) = (channel.id(), None);
        drop(confirmed.wait_for(|all| all.contains_key(&id)).await);
        self.confirmed.send_if_modified(|all| {
            closed = all.remove(&id);
            false
        });
        Some((channel, closed?))
    }

    async fn close(&self, channel: &Channel, input: &mut Input) {
        channel.send_eof().await;
        if timeout(FAREWELL, channel.closed(input)).await.is_err() {
            let _ = channel.output.close().await;
            self.count_closed_first().await;
        }
    }

    async fn count_closed_first(&self) {
        if self.closed_first.fetch_add(1, Relaxed) == MAX_CLOSED_FIRST {
            let reason = "the client has left too many forwarded connections unclosed";
            self.disconnect(reason.into()).await;
            self.ended.cancel();
        }
    }
}

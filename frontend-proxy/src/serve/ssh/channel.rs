//! What all channels share: a task each, counted bytes, and a way into the sandbox.
//!
//! russh grants a client more window only as a channel is read, and `data_bytes` waits for the
//! client's window. So a channel that is stalled either way holds up only its own task.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use http::StatusCode;
use russh::server::{ChannelOpenHandle, Handle, Msg};
use russh::{ChannelMsg, ChannelOpenFailure, ChannelReadHalf, ChannelWriteHalf};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towline_shared::api::{Access, Endpoint, Feature, Scope};
use towline_shared::websocket::Raw;
use towline_shared::{ApiError, Reason};

use super::audit::Audit;
use super::end_of_write::Stdout;
use super::login::Login;
use crate::sandbox::{Sandbox, Sandboxes, Slot};

/// How long the sandbox gets to take what a client sent before it closed the channel.
const LINGER: Duration = Duration::from_secs(30);

const READ_SIZE: usize = 128 * 1024;

/// The tasks of one connection's channels.
#[derive(Clone, Default)]
pub(super) struct Tasks {
    running: TaskTracker,
    aborted: CancellationToken,
}

/// What the channels of one connection have in common.
#[derive(Clone)]
pub(super) struct Context {
    pub(super) connection: Handle,
    pub(super) login: Arc<Login>,
    pub(super) sandboxes: Arc<Sandboxes>,
    pub(super) peer: SocketAddr,
}

/// What comes from the client.
pub(super) struct Input(ChannelReadHalf);

/// The rest of a channel.
pub(super) struct Channel {
    pub(super) output: ChannelWriteHalf<Msg>,
    pub(super) context: Context,
    pub(super) audit: Audit,
    pub(super) stdout: Arc<Stdout>,
    has_sent_eof: AtomicBool,
}

impl Tasks {
    /// `closed` tells of the client's close, which `work` cannot see behind stalled input. It is
    /// also cancelled when `work` ends.
    pub(super) fn spawn(
        &self,
        closed: CancellationToken,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        let aborted = self.aborted.clone();
        self.running.spawn(async move {
            let overdue = async {
                closed.cancelled().await;
                tokio::time::sleep(LINGER).await;
            };
            tokio::select! {
                biased;
                () = aborted.cancelled() => {}
                () = overdue => {}
                () = work => {}
            }
            closed.cancel();
        });
    }

    pub(super) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub(super) fn count(&self) -> usize {
        self.running.len()
    }

    /// A token that `abort` cancels.
    pub(super) fn until_aborted(&self) -> CancellationToken {
        self.aborted.child_token()
    }

    /// Returns when no channel is open.
    pub(super) async fn finished(&self) {
        self.running.close();
        self.running.wait().await;
    }

    /// Ends every channel, and any that is opened later.
    pub(super) fn abort(&self) {
        self.aborted.cancel();
    }
}

impl Context {
    pub(super) fn audit(&self) -> Audit {
        Audit::begin(self.login.clone(), self.peer)
    }

    pub(super) fn require(&self, scope: Scope) -> Result<(), ApiError> {
        self.login.caller.require(Access::Scope(scope))
    }

    pub(super) fn slot(&self) -> Result<Option<Slot>, ApiError> {
        self.sandboxes.slot(&self.login.caller)
    }

    pub(super) fn sandbox(&self) -> Sandbox {
        let caller = self.login.caller.clone();
        self.sandboxes.get(caller, self.login.instance)
    }

    /// A stream into the sandbox, and its place in the tenant's quota.
    pub(super) async fn open<Q: Serialize>(
        &self,
        endpoint: &'static Endpoint<Q, (), ()>,
        query: &Q,
    ) -> Result<(Raw, Option<Slot>), ApiError> {
        let slot = self.slot()?;
        Ok((self.sandbox().open(endpoint, query).await?, slot))
    }
}

impl Channel {
    pub(super) fn new(
        channel: russh::Channel<Msg>,
        context: &Context,
        audit: Audit,
    ) -> (Self, Input) {
        let (input, output) = channel.split();
        let channel = Self {
            output,
            context: context.clone(),
            audit,
            stdout: Arc::default(),
            has_sent_eof: AtomicBool::new(false),
        };
        (channel, Input(input))
    }

    pub(super) async fn executor_has(&self, feature: Feature) -> bool {
        self.context.sandbox().has(feature).await.unwrap_or(false)
    }

    pub(super) async fn refuse(&self, opening: ChannelOpenHandle, error: ApiError) {
        self.audit.fail(&error);
        let kind = match error.status() {
            StatusCode::FORBIDDEN => ChannelOpenFailure::AdministrativelyProhibited,
            StatusCode::TOO_MANY_REQUESTS => ChannelOpenFailure::ResourceShortage,
            _ => ChannelOpenFailure::ConnectFailed,
        };
        let (code, reason) = (kind.code(), error.message().to_owned());
        let failure = ChannelOpenFailure::Other { code, reason };
        opening.reject(failure).await;
    }

    /// The next message, or `None` once the client has closed the channel or left.
    pub(super) async fn next(&self, input: &mut Input) -> Option<ChannelMsg> {
        let message = input.0.wait().await?;
        if let ChannelMsg::Data { data } = &message {
            self.audit.received.fetch_add(data.len() as u64, Relaxed);
        }
        (!matches!(message, ChannelMsg::Close)).then_some(message)
    }

    /// Sending fails only when the client has left, and `next` tells of that.
    pub(super) async fn send(&self, data: Bytes) {
        self.audit.sent.fetch_add(data.len() as u64, Relaxed);
        let _ = self.output.data_bytes(data).await;
    }

    pub(super) async fn send_stderr(&self, data: Bytes) {
        self.audit.sent.fetch_add(data.len() as u64, Relaxed);
        let _ = self.output.extended_data_bytes(1, data).await;
    }

    /// Only the first call sends it.
    pub(super) async fn send_eof(&self) {
        if !self.has_sent_eof.swap(true, Relaxed) {
            let _ = self.output.eof().await;
        }
    }

    /// Passes on the client's bytes and their end. Returns whether the channel is still open.
    pub(super) async fn copy_in(
        &self,
        input: &mut Input,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<bool> {
        while let Some(message) = self.next(input).await {
            match message {
                ChannelMsg::Data { data } => to.write_all(&data).await?,
                ChannelMsg::Eof => return to.shutdown().await.map(|()| true),
                _ => {}
            }
        }
        Ok(false)
    }

    pub(super) async fn closed(&self, input: &mut Input) {
        while self.next(input).await.is_some() {}
    }

    /// Passes on the sandbox's bytes, up to their end.
    pub(super) async fn copy_out(&self, mut from: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut buffer = BytesMut::new();
        loop {
            if buffer.capacity() < READ_SIZE / 4 {
                buffer.reserve(READ_SIZE);
            }
            if from.read_buf(&mut buffer).await? == 0 {
                return Ok(());
            }
            self.send(buffer.split().freeze()).await;
        }
    }
}

impl Drop for Input {
    /// russh keeps the queue of a channel that the server closed for as long as the connection.
    fn drop(&mut self) {
        while let Some(Some(_)) = self.0.wait().now_or_never() {}
    }
}

pub(super) fn lost(cause: impl std::fmt::Display) -> ApiError {
    let message = format!("the connection to the sandbox was lost: {cause}");
    ApiError::new(Reason::TunnelLost, message)
}

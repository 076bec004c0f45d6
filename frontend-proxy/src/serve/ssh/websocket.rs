//! SSH in a WebSocket on the API's listener. The request's token is the login.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::response::Response;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::io::{InspectReader, InspectWriter};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towline_shared::ApiError;
use towline_shared::websocket::{ByteStream, Upgrade};

use super::Ssh;
use super::connection::Client;
use crate::phases::Phases;
use crate::serve::guard::{self, Authorized};

#[derive(Clone)]
pub(crate) struct SshSockets {
    ssh: Arc<Ssh>,
    /// The API's listener.
    local: SocketAddr,
    stop: CancellationToken,
    /// No listener waits for an upgraded connection.
    open: TaskTracker,
}

impl SshSockets {
    pub(in crate::serve) fn new(ssh: Arc<Ssh>, local: SocketAddr, phases: &Phases) -> Self {
        Self {
            ssh,
            local,
            stop: phases.closing.clone(),
            open: TaskTracker::new(),
        }
    }

    pub(in crate::serve) async fn accept(&self, request: Authorized) -> Result<Response, ApiError> {
        let Authorized {
            caller,
            instance,
            audit,
            mut head,
            ..
        } = request;
        let user = guard::named(instance)?.to_string();
        let client = Client {
            peer: audit.peer,
            local: self.local,
            login: Some(Arc::new(self.ssh.login(caller, &user).await?)),
        };
        let (ssh, stop, tracked) = (self.ssh.clone(), self.stop.clone(), self.open.token());
        Ok(Upgrade::of(&mut head)?.then(move |connection| async move {
            // As often as a tunnel's heartbeats, so that an ingress that suits one suits the other.
            let period = ssh.limits.tunnel_timeout / 3;
            let stream = ByteStream::new(connection, Role::Server).await;
            let (inward, outward) = (audit.clone(), audit.clone());
            let stream = InspectReader::new(stream.with_pings(period), move |bytes| {
                inward.received().add(bytes.len());
            });
            let stream = InspectWriter::new(stream, move |bytes| outward.sent().add(bytes.len()));
            ssh.converse(stream, client, stop).await;
            audit.sent().end();
            // In this order, so that a frontend that is stopping has written the audit line.
            drop((audit, tracked));
        }))
    }

    /// Each keeps to the grace of a shutdown by itself.
    pub(crate) async fn ended(&self) {
        self.open.close();
        self.open.wait().await;
    }
}

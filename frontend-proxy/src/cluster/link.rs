//! The connections between nodes: TLS and yamux as for an executor, to the same port, but with the
//! nodes' own secret. The node that dials is the one that opens streams.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::body::Body;
use http::header::{CONNECTION, HOST, UPGRADE};
use http::{HeaderMap, HeaderName, Request, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use towline_shared::api::Feature;
use towline_shared::limits::HANDSHAKE_TIMEOUT;
use towline_shared::tunnel::handshake::{self, Welcome};
use towline_shared::tunnel::{Buffers, Driver, Flow, MAX_STREAMS, Opener, Socket, Stream, tls};
use towline_shared::{ApiError, Reason, Secret};

use super::Cluster;
use crate::threads::Thread;
use crate::tunnels::Authority;

/// No executor's handshake is read for it, and no node's for anything else.
const NODE_SECRET: HeaderName = HeaderName::from_static("towline-node-secret");

pub(super) struct Links {
    tls: TlsConnector,
    secret: Secret,
    /// By node ID. A node gets another link when those that it has are full.
    nodes: Mutex<HashMap<String, Arc<Node>>>,
}

/// Locked while it is dialled, so that those who wait share the link.
type Node = tokio::sync::Mutex<Peer>;

#[derive(Default)]
struct Peer {
    links: Vec<Arc<Link>>,
    /// Whether the log has been told that it cannot be reached.
    is_reported: bool,
}

struct Link {
    opener: Opener,
    room: Arc<Semaphore>,
    flow: Flow,
    /// Where its driver runs.
    thread: Thread,
}

/// Whether a handshake on the tunnel port claims to be a node's.
pub(crate) fn is_node(headers: &HeaderMap) -> bool {
    headers.contains_key(NODE_SECRET)
}

impl Cluster {
    pub(crate) fn admit_node(
        cluster: Option<&Arc<Self>>,
        headers: &HeaderMap,
    ) -> Result<Arc<Self>, ApiError> {
        let shown = headers
            .get(NODE_SECRET)
            .and_then(|secret| secret.to_str().ok())
            .map(Secret::new);
        match cluster.zip(shown) {
            // By their digests, so that the time taken says nothing of the secret.
            Some((cluster, shown)) if shown.fingerprint() == cluster.links.secret.fingerprint() => {
                Ok(cluster.clone())
            }
            _ => Err(ApiError::new(
                Reason::InvalidNode,
                "that is no node of this cluster",
            )),
        }
    }
}

impl Peer {
    fn find_room(&mut self) -> Option<(Arc<Link>, OwnedSemaphorePermit)> {
        self.links.retain(|link| !link.opener.has_ended());
        let room =
            |link: &Arc<Link>| Some((link.clone(), link.room.clone().try_acquire_owned().ok()?));
        self.links.iter().find_map(room)
    }
}

impl Links {
    pub(super) fn new(authority: &Authority, secret: Secret) -> anyhow::Result<Self> {
        Ok(Self {
            tls: authority.connector()?,
            secret,
            nodes: Mutex::default(),
        })
    }

    /// A new stream to the node, its share of a link, and that link's flow.
    pub(super) async fn open(
        self: &Arc<Self>,
        node: &str,
        address: &str,
    ) -> anyhow::Result<(Stream, OwnedSemaphorePermit, Flow)> {
        let node = self
            .nodes
            .lock()
            .entry(node.to_owned())
            .or_default()
            .clone();
        let mut peer = node.lock_owned().await;
        let (link, permit) = loop {
            if let Some(found) = peer.find_room() {
                break found;
            }
            // In a task of its own, since a dial can take longer than any one request waits.
            peer = tokio::spawn(self.clone().add_link(peer, address.to_owned())).await??;
        };
        drop(peer);
        link.thread.join().await;
        Ok((
            link.opener.open().context("the link was lost")?,
            permit,
            link.flow,
        ))
    }

    /// Forgets the nodes to which no link is left.
    pub(super) fn prune(&self) {
        let is_idle = |node: &Arc<Node>| {
            node.try_lock()
                .is_ok_and(|peer| peer.links.iter().all(|link| link.opener.has_ended()))
        };
        self.nodes
            .lock()
            .retain(|_, node| Arc::strong_count(node) > 1 || !is_idle(node));
    }

    async fn add_link(
        self: Arc<Self>,
        mut peer: OwnedMutexGuard<Peer>,
        address: String,
    ) -> anyhow::Result<OwnedMutexGuard<Peer>> {
        let dial = async { timeout(HANDSHAKE_TIMEOUT, self.dial(&address)).await? };
        let link = dial.await.inspect_err(|error| {
            if !std::mem::replace(&mut peer.is_reported, true) {
                tracing::warn!(
                    address,
                    "cannot reach a node; if it is up, check its --node-address: {error:#}"
                );
            }
        })?;
        peer.links.push(Arc::new(link));
        Ok(peer)
    }

    async fn dial(&self, address: &str) -> anyhow::Result<Link> {
        let socket = Socket::new(TcpStream::connect(address).await?)?;
        let pulse = socket.pulse();
        let tls = self
            .tls
            .connect_with(tls::SERVER_NAME.try_into()?, socket, |connection| {
                connection.set_buffer_limit(Some(tls::SEND_BUFFER))
            });
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(tls.await?)).await?;
        let request = Request::get(handshake::PATH)
            .header(HOST, address)
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, handshake::PROTOCOL)
            .header(handshake::FEATURES, Feature::FRUGAL_FLOW.name())
            .header(NODE_SECRET, self.secret.expose())
            .body(Body::empty())?;
        let exchange = async move {
            let response = sender.send_request(request).await?;
            ensure!(
                response.status() == StatusCode::SWITCHING_PROTOCOLS,
                "it answered {}",
                response.status()
            );
            let welcome = Welcome::from_headers(response.headers()).context("it is no frontend")?;
            Ok(Driver::new(
                hyper::upgrade::on(response).await?,
                pulse,
                welcome,
            ))
        };
        let driver = tokio::join!(exchange, connection.with_upgrades()).0?;
        let flow = driver.flow();
        let (opener, run) = driver.into_frontend(Buffers::of_frontend());
        let address = address.to_owned();
        // It ends when the opener is dropped.
        tokio::spawn(async move {
            // Outside the macro, which evaluates nothing unless its level is logged.
            let ending = run.await;
            tracing::info!(address, "link to a node down: {ending}");
        });
        Ok(Link {
            opener,
            room: Arc::new(Semaphore::new(MAX_STREAMS)),
            flow,
            thread: Thread::current(),
        })
    }
}

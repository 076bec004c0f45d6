//! The door for executors: a connection, from its first byte to the end of its tunnel.

mod pass;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use anyhow::Context;
use axum::response::{IntoResponse, Response};
use http::request::Parts;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towline_shared::ApiError;
use towline_shared::api::Feature;
use towline_shared::limits::{HANDSHAKE_TIMEOUT, MAX_HEAD_SIZE};
use towline_shared::tunnel::handshake::{Hello, Welcome};
use towline_shared::tunnel::{Driver, Ending, Flow, Socket, tls};
use towline_shared::websocket::Upgrade;

use self::pass::Pass;
use super::{GatewayDoor, pending_connections};
use crate::cluster::{Cluster, is_node};
use crate::metrics::METRICS;
use crate::registry::Registry;
use crate::settings::Limits;
use crate::threads::Thread;
use crate::tunnels::{Authority, Tunnel, Tunnels};

/// How far the registry, and so another node, may lag behind a busy tunnel's last activity.
const ACTIVITY_PERIOD: Duration = Duration::from_secs(5);

pub(crate) struct Admission {
    tls: Mutex<TlsAcceptor>,
    registry: Registry,
    tunnels: Arc<Tunnels>,
    cluster: Option<Arc<Cluster>>,
    gateway: GatewayDoor,
    /// The next tunnel's epoch, where no cluster gives one.
    next_epoch: AtomicI64,
    limits: Limits,
    /// Ends every tunnel.
    stop: CancellationToken,
    /// The tunnels in WebSockets, which no listener waits for.
    websockets: TaskTracker,
}

enum Visitor {
    Executor(Box<Pass>),
    Node(Arc<Cluster>),
}

impl Admission {
    pub(crate) fn new(
        authority: &Authority,
        registry: Registry,
        tunnels: Arc<Tunnels>,
        cluster: Option<Arc<Cluster>>,
        gateway: GatewayDoor,
        stop: CancellationToken,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            limits: gateway.limits,
            gateway,
            tls: Mutex::new(authority.acceptor()?),
            registry,
            tunnels,
            cluster,
            next_epoch: AtomicI64::new(0),
            stop,
            websockets: TaskTracker::new(),
        })
    }

    /// With a new key, for the handshakes to come.
    pub(crate) async fn reissue_certificate(&self) -> anyhow::Result<()> {
        let acceptor = Authority::load(&self.registry).await?.acceptor()?;
        *self.tls.lock() = acceptor;
        Ok(())
    }

    pub(crate) async fn serve(self: Arc<Self>, tcp: TcpStream, peer: SocketAddr) {
        if let Ok(socket) = Socket::new(tcp) {
            self.serve_socket(socket, peer).await;
        }
    }

    /// Its peer has no address, and is logged as 0.0.0.0.
    pub(super) async fn serve_unix(self: Arc<Self>, stream: UnixStream) {
        let peer = SocketAddr::from(([0; 4], 0));
        self.serve_socket(Socket::unix(stream), peer).await;
    }

    async fn serve_socket(self: Arc<Self>, socket: Socket, peer: SocketAddr) {
        let stop = self.stop.child_token();
        // Boxed, so that a tunnel's task does not carry the handshake's state for life.
        let handshake = Box::pin(timeout(HANDSHAKE_TIMEOUT, self.handshake(socket, peer)));
        let Some(outcome) = stop.run_until_cancelled(handshake).await else {
            return;
        };
        match outcome.context("it timed out").flatten() {
            Ok((Visitor::Executor(pass), driver)) => self.run(*pass, driver, peer, &stop).await,
            Ok((Visitor::Node(cluster), driver)) => {
                pending_connections::establish();
                Box::pin(cluster.serve_link(driver, &stop)).await
            }
            Err(error) => tracing::debug!(%peer, "no tunnel came of a connection: {error:#}"),
        }
    }

    /// Answers a request to the API listener for a tunnel in a WebSocket.
    pub(crate) async fn accept_websocket(
        self: Arc<Self>,
        mut request: Parts,
        peer: SocketAddr,
    ) -> Result<Response, ApiError> {
        let upgrade = Upgrade::of(&mut request)?;
        let pass = self.greet(&request.headers, peer).await?;
        let (terms, stop) = (self.terms(&pass.hello.features), self.stop.child_token());
        Thread::next().join().await;
        let tracked = self.websockets.token();
        let response = upgrade.then(move |connection| async move {
            let _tracked = tracked;
            let driver = Driver::in_websocket(connection.into_inner(), Role::Server, terms).await;
            self.run(pass, driver, peer, &stop).await;
        });
        Ok(terms.add_to(response))
    }

    /// Returns once the tunnels in WebSockets have ended, and noted when they were last seen.
    pub(crate) async fn websockets_ended(&self) {
        self.websockets.close();
        self.websockets.wait().await;
    }

    fn terms(&self, features: &[Feature]) -> Welcome {
        Welcome {
            timeout: self.limits.tunnel_timeout,
            flow: Flow::of(features),
        }
    }

    async fn handshake(
        &self,
        socket: Socket,
        peer: SocketAddr,
    ) -> anyhow::Result<(Visitor, Driver)> {
        let pulse = socket.pulse();
        let acceptor = self.tls.lock().clone();
        let tls = acceptor.accept_with(socket, |connection| {
            connection.set_buffer_limit(Some(tls::SEND_BUFFER));
        });
        let tls = tls.await?;
        let passed = Mutex::new(None);
        let answer = service_fn(|request| {
            let passed = &passed;
            async move {
                let greet = async {
                    Hello::check_protocol(request.headers())?;
                    if is_node(request.headers()) {
                        return Cluster::admit_node(self.cluster.as_ref(), request.headers())
                            .map(Visitor::Node);
                    }
                    self.greet(request.headers(), peer)
                        .await
                        .map(|pass| Visitor::Executor(Box::new(pass)))
                };
                Ok::<_, Infallible>(match greet.await {
                    Ok(pass) => {
                        let terms = self.terms(&Hello::features_in(request.headers()));
                        *passed.lock() = Some((pass, terms, hyper::upgrade::on(request)));
                        terms.to_response()
                    }
                    Err(error) => error.into_response(),
                })
            }
        });
        http1::Builder::new()
            .max_header_size(MAX_HEAD_SIZE)
            .serve_connection(TokioIo::new(tls), answer)
            .with_upgrades()
            .await?;
        let (pass, terms, upgrade) = passed.into_inner().context("it was refused")?;
        Ok((pass, Driver::new(upgrade.await?, pulse, terms)))
    }

    async fn run(
        &self,
        mut pass: Pass,
        driver: Driver,
        peer: SocketAddr,
        stop: &CancellationToken,
    ) {
        pending_connections::establish();
        let epoch = pass.epoch;
        let pulse = driver.pulse();
        let (opener, driver) = driver.into_frontend(self.tunnels.buffers.of(pass.hello.instance));
        let tunnel = Tunnel::new(
            &pass.hello,
            pass.member.tenant,
            epoch,
            opener,
            pulse,
            self.limits.max_streams,
        );
        if pass.member.has_gateway {
            tunnel.setup().begin();
        }
        let registration = loop {
            if let Some(registered) = self.tunnels.register(&tunnel, &pass.trust) {
                break registered;
            }
            if self
                .tunnels
                .get(tunnel.instance())
                .is_some_and(|later| later.epoch() > epoch)
            {
                return;
            }
            // The instance may have been deleted, rotated or taken over since the check.
            match Box::pin(self.check(&pass.hello)).await {
                Ok(again) => {
                    if again.member.has_gateway {
                        tunnel.setup().begin();
                    }
                    pass.trust = again.trust;
                }
                Err(_) => return,
            }
        };
        if pass.trust.has_heard_of_gateway() {
            tunnel.setup().begin();
        }
        drop(pass.trust);
        if let Some(claim) = pass.claim {
            claim.keep();
        }
        let (instance, version) = (tunnel.instance(), tunnel.version());
        tracing::info!(%instance, %peer, version, "tunnel up");
        METRICS.tunnel_connected();
        let note_seen = || {
            let (seen, used) = (
                Timestamp::now() - tunnel.silence(),
                tunnel.activity().last(),
            );
            self.registry.note_seen(instance, version, seen, used)
        };
        note_seen();
        let upkeep = async {
            if let Some(cluster) = &self.cluster {
                Box::pin(cluster.announce(instance, epoch, tunnel.boot_id())).await;
            }
            let note_activity = async {
                loop {
                    tunnel.activity().changed().await;
                    note_seen();
                    sleep(ACTIVITY_PERIOD).await;
                }
            };
            let gateway = self.gateway.serve(&tunnel, peer);
            tokio::join!(tunnel.retire_idle_streams(), note_activity, gateway).0
        };
        let ending = tokio::select! {
            biased;
            ending = driver => ending,
            () = stop.cancelled() => Ending::Closed,
            never = upkeep => match never {},
        };
        note_seen();
        drop(registration);
        tracing::info!(%instance, %peer, "tunnel down: {ending}");
        if self.cluster.is_some() && !stop.is_cancelled() {
            // If this fails, the node's next look at the registry makes up for it.
            let _ = Box::pin(self.registry.release_tunnel(instance, epoch)).await;
        }
    }
}

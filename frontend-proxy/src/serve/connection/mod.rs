//! A caller's connection: plain or TLS, and then HTTP/1.1 or HTTP/2.

mod http2;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::body::Body;
use axum::response::Response;
use futures_util::TryFutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use towline_shared::limits::HANDSHAKE_TIMEOUT;
use towline_shared::server::{self, Buffer};

use super::audit::{Audit, Counted, Received};
use super::doors::Doors;
use super::e2b::E2bDoor;
use super::pending_connections;
use super::stalls::Socket;
use super::tls::{HTTP2, Tls};
use crate::phases::Phases;
use crate::settings::Limits;

/// Who answers on a listener.
pub(super) enum Front {
    Api(Box<Doors>),
    E2b(Box<E2bDoor>),
}

/// What every HTTP request passes through, whichever door answers it.
pub(crate) struct HttpServer {
    front: Front,
    tls: Option<Arc<Tls>>,
    limits: Limits,
    unready: CancellationToken,
    stop: CancellationToken,
}

impl HttpServer {
    pub(super) fn new(
        front: Front,
        tls: Option<Arc<Tls>>,
        limits: Limits,
        phases: &Phases,
    ) -> Self {
        Self {
            front,
            tls,
            limits,
            unready: phases.unready.clone(),
            stop: phases.closing.clone(),
        }
    }

    pub(crate) async fn serve(self: Arc<Self>, tcp: TcpStream, peer: SocketAddr) {
        let tcp = Socket::new(tcp, self.limits.stall_timeout);
        let exempt = tcp.exemption();
        match self.tls.as_ref().map(|tls| tls.acceptor()) {
            None => self.serve_http1(tcp, peer, &exempt).await,
            // Boxed, so that a plain connection's task has no room for TLS in it.
            Some(acceptor) => Box::pin(self.serve_tls(acceptor, tcp, peer)).await,
        }
    }

    async fn serve_tls(self: Arc<Self>, acceptor: TlsAcceptor, tcp: Socket, peer: SocketAddr) {
        let exempt = tcp.exemption();
        let limit = HANDSHAKE_TIMEOUT.min(self.limits.header_timeout);
        let handshake = timeout(limit, acceptor.accept(tcp));
        let Some(outcome) = self.stop.run_until_cancelled(handshake).await else {
            return;
        };
        match outcome.unwrap_or_else(|late| Err(late.into())) {
            Ok(tls) if tls.get_ref().1.alpn_protocol() == Some(HTTP2) => {
                http2::serve(self, tls, peer).await;
            }
            Ok(tls) => self.serve_http1(tls, peer, &exempt).await,
            Err(error) => tracing::debug!(%peer, %error, "TLS handshake failed"),
        }
    }

    async fn serve_http1(
        self: Arc<Self>,
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: SocketAddr,
        exempt: &AtomicBool,
    ) {
        let (head_timeout, stop) = (Some(self.limits.header_timeout), self.stop.clone());
        // A token of its own, since looking at one locks it.
        let (unready, this) = (&self.unready.child_token(), &self);
        let service = service_fn(move |request| {
            pending_connections::establish();
            let answer = this.clone().answer::<Incoming>(request, peer);
            answer.map_ok(move |mut answer| {
                let is_upgrade = answer.status() == StatusCode::SWITCHING_PROTOCOLS;
                exempt.store(is_upgrade, Relaxed);
                // A request that met the closing of a kept connection could not safely be repeated.
                if !is_upgrade && unready.is_cancelled() {
                    let close = HeaderValue::from_static("close");
                    answer.headers_mut().insert(CONNECTION, close);
                }
                answer
            })
        });
        server::serve(io, service, Buffer::Large, head_timeout, &stop).await;
    }

    async fn answer<B: Received>(
        self: Arc<Self>,
        request: Request<B>,
        peer: SocketAddr,
    ) -> Result<Response<Counted<Body>>, Infallible> {
        let (head, body) = request.into_parts();
        let (audit, body) = Audit::begin(&head, body, peer);
        let response = match &self.front {
            Front::Api(doors) => doors.answer(head, body, audit.clone()).await,
            Front::E2b(door) => Box::pin(door.answer(head, body, audit.clone())).await,
        };
        Ok(audit.attach(response))
    }
}

//! A caller's connection: plain or TLS, and then HTTP/1.1 or HTTP/2.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::TryFutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use towline_shared::limits::HANDSHAKE_TIMEOUT;
use towline_shared::server;

use super::stalls::Socket;
use super::{Api, http2};
use crate::strangers;
use crate::tls::HTTP2;

impl Api {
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
        let patience = HANDSHAKE_TIMEOUT.min(self.limits.header_timeout);
        let handshake = timeout(patience, acceptor.accept(tcp));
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
        let (unready, api) = (&self.unready.child_token(), &self);
        let service = service_fn(move |request| {
            strangers::know();
            let answer = api.clone().answer::<Incoming>(request, peer);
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
        server::serve(io, service, head_timeout, &stop).await;
    }
}

//! A certificate for the API listener, and a client that speaks TLS in either version of HTTP.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use reqwest::Body;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::{Folder, Reply, in_time};

/// Self-signed, for 127.0.0.1.
pub struct Certificate {
    pub chain: String,
    pub key: String,
    der: CertificateDer<'static>,
}

/// One connection, whose requests are written out whole by the test.
pub enum TlsClient {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Certificate {
    pub fn generate() -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let pem = |label: &str, der: &[u8]| {
            let lines: Vec<_> = der.chunks(48).map(|line| STANDARD.encode(line)).collect();
            let lines = lines.join("\n");
            format!("-----BEGIN {label}-----\n{lines}\n-----END {label}-----\n")
        };
        Self {
            chain: pem("CERTIFICATE", made.cert.der()),
            key: pem("PRIVATE KEY", &made.signing_key.serialize_der()),
            der: made.cert.der().clone(),
        }
    }

    /// Writes `cert.pem` and `key.pem`, and returns the frontend's flags for them.
    pub fn install(&self, folder: &Folder) -> [String; 2] {
        [
            format!("--tls-cert={}", folder.write("cert.pem", &self.chain)),
            format!("--tls-key={}", folder.write("key.pem", &self.key)),
        ]
    }

    /// A handshake that trusts this certificate alone, and offers `protocols`.
    pub async fn connect(
        &self,
        address: &str,
        protocols: &[&str],
    ) -> std::io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.der.clone()).unwrap();
        let config = ClientConfig::builder_with_provider(Arc::new(default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap();
        let mut config = config.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
        let tcp = TcpStream::connect(address).await?;
        tcp.set_nodelay(true)?;
        let name = tcp.peer_addr()?.ip().into();
        let handshake = TlsConnector::from(Arc::new(config)).connect(name, tcp);
        in_time("a TLS handshake", handshake).await
    }
}

impl TlsClient {
    /// Speaks whichever version the handshake chose.
    pub async fn over(tls: TlsStream<TcpStream>) -> Self {
        if tls.get_ref().1.alpn_protocol() == Some(b"h2") {
            let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(tls));
            let (sender, connection) = handshake.await.unwrap();
            tokio::spawn(connection);
            return Self::Http2(sender);
        }
        let (sender, connection) = http1::handshake(TokioIo::new(tls)).await.unwrap();
        tokio::spawn(connection);
        Self::Http1(sender)
    }

    /// Sends at once. The future gives the answer's head, and dropping it abandons the request.
    pub async fn begin(
        &mut self,
        request: Request<Body>,
    ) -> futures_util::future::BoxFuture<'static, hyper::Result<Response<Incoming>>> {
        match self {
            Self::Http1(sender) => {
                sender.ready().await.unwrap();
                Box::pin(sender.send_request(request))
            }
            Self::Http2(sender) => Box::pin(sender.send_request(request)),
        }
    }

    pub async fn send(&mut self, request: Request<Body>) -> Reply {
        Self::read(self.begin(request).await).await
    }

    pub async fn read(answer: impl Future<Output = hyper::Result<Response<Incoming>>>) -> Reply {
        let answer = in_time("an answer begins", answer).await;
        let (head, body) = answer.unwrap().into_parts();
        let body = in_time("an answer ends", body.collect()).await;
        Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.expect("the answer is whole").to_bytes(),
        }
    }

    /// A body without `Content-Length`: `first`, and then whatever `rest` gives.
    pub fn in_two(
        first: Bytes,
        rest: impl Stream<Item = std::io::Result<Bytes>> + Send + 'static,
    ) -> Body {
        Body::wrap_stream(stream::iter([Ok(first)]).chain(rest))
    }
}

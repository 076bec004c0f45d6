//! One attempt at a tunnel: TCP, TLS and the handshake.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use axum::body::Body;
use http::{Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use serde::Deserialize;
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_tungstenite::tungstenite::protocol::Role;
use towline_shared::api::Feature;
use towline_shared::limits::{HANDSHAKE_TIMEOUT, MAX_HEAD_SIZE};
use towline_shared::tunnel::handshake::{Enrolment, Hello, Welcome};
use towline_shared::tunnel::{Driver, Goodbye, Socket, tls};
use towline_shared::{JoinString, Reason, Secret, TunnelAddress, VERSION, body};

use crate::proxy::Proxy;
use crate::{DialMode, trust};

pub(crate) struct Dialer {
    address: TunnelAddress,
    proxy: Option<Proxy>,
    socket: Option<PathBuf>,
    host: ServerName<'static>,
    tls: TlsConnector,
    hello: Hello,
}

/// Why there is no tunnel. The errors say what to do.
pub(crate) enum Failure {
    /// Likely to pass: the frontend is restarting, or the network is down.
    Unreachable(anyhow::Error),
    /// Likely to need a person.
    Refused(anyhow::Error),
    /// For good.
    Dismissed(Goodbye),
}

impl Dialer {
    pub(crate) fn new(join: &JoinString, mode: DialMode) -> anyhow::Result<Self> {
        let invalid = || {
            format!(
                "the join string's address {:?} is not HOST:PORT or an https:// URL",
                join.address
            )
        };
        let (address, socket) = match &mode {
            DialMode::Socket(path) => (TunnelAddress::of_socket(path), Some(path.clone())),
            _ => (join.address.parse().ok().with_context(invalid)?, None),
        };
        let tls = match address.prefix {
            None => trust::pinned(join.authority.clone())?,
            Some(_) => trust::system()?,
        };
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        let mut dialer = Self {
            host: ServerName::try_from(address.host.clone()).with_context(invalid)?,
            proxy: (mode == DialMode::ByEnvironment)
                .then(|| Proxy::from_environment(&address))
                .transpose()?
                .flatten(),
            address,
            socket,
            tls: Arc::new(tls).into(),
            hello: Hello {
                instance: join.instance,
                secret: join.secret.clone(),
                version: VERSION.to_owned(),
                features: Feature::ALL.to_vec(),
                boot_id: uuid::Uuid::new_v4().to_string(),
                enrolment: join.is_shared.then(|| Enrolment {
                    key_id: join.instance,
                    key: join.secret.clone(),
                    host,
                }),
            },
        };
        dialer.start_afresh();
        Ok(dialer)
    }

    /// With a join key, becomes a new instance. That is never stored, since an image or a volume
    /// that is copied would then make many executors one.
    fn start_afresh(&mut self) {
        if self.hello.enrolment.is_some() {
            self.hello.secret = Secret::random();
            self.hello.instance = self.hello.secret.instance();
        }
    }

    pub(crate) async fn dial(&mut self) -> Result<Driver, Failure> {
        let attempt = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.attempt()).await;
        let driver = attempt.map_err(|_| self.unreachable("no answer in time"))??;
        tracing::info!(instance = %self.hello.instance, frontend = %self.address, "tunnel up");
        Ok(driver)
    }

    async fn connect(&self) -> Result<Socket, Failure> {
        if let Some(path) = &self.socket {
            let connected = UnixStream::connect(path).await;
            return connected.map(Socket::unix).map_err(|e| self.unreachable(e));
        }
        let tcp = match &self.proxy {
            Some(proxy) => proxy
                .connect()
                .await
                .map_err(|error| self.unreachable(format_args!("{error:#}")))?,
            None => TcpStream::connect((&*self.address.host, self.address.port))
                .await
                .map_err(|e| self.unreachable(e))?,
        };
        Socket::new(tcp).map_err(|e| self.unreachable(e))
    }

    async fn attempt(&mut self) -> Result<Driver, Failure> {
        let socket = self.connect().await?;
        let pulse = socket.pulse();
        let tls = self
            .tls
            .connect_with(self.host.clone(), socket, |connection| {
                connection.set_buffer_limit(Some(tls::SEND_BUFFER));
            });
        let tls = tls.await.map_err(|error| self.tls_failure(error))?;

        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(tls)).await;
        let (mut sender, connection) = handshake.map_err(|e| self.unreachable(e))?;
        let exchange = async move {
            let request = self.hello.to_request(&self.address);
            let request = request.map_err(|error| Failure::Refused(error.into()))?;
            let response = sender.send_request(request).await;
            let response = response.map_err(|e| self.unreachable(e))?;
            let welcome = Welcome::from_headers(response.headers());
            let (StatusCode::SWITCHING_PROTOCOLS, Some(welcome)) = (response.status(), welcome)
            else {
                return Err(self.refusal(response).await);
            };
            let io = hyper::upgrade::on(response)
                .await
                .map_err(|e| self.unreachable(e))?;
            Ok(match self.address.prefix {
                None => Driver::new(io, pulse, welcome),
                Some(_) => Driver::in_websocket(io, Role::Client, welcome).await,
            })
        };
        tokio::join!(exchange, connection.with_upgrades()).0
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::Unreachable(anyhow!(
            "cannot reach the frontend at {}: {cause}. Check that it is running and that this \
             sandbox may connect there. If the address is wrong, set the frontend's --advertise \
             and rotate the instance for a new join string",
            self.address
        ))
    }

    fn tls_failure(&self, error: std::io::Error) -> Failure {
        let address = &self.address;
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(cause) if address.prefix.is_some() => Failure::Refused(anyhow!(
                "TLS with {address} failed: {cause} ({})",
                tls::CERTIFICATE_HINT
            )),
            Some(rustls::Error::InvalidCertificate(cause)) => Failure::Refused(anyhow!(
                "the certificate at {address} is not that of the frontend that made this join \
                 string ({cause}). Restore that frontend's state directory, or create the \
                 instance again for a new join string"
            )),
            Some(cause) => Failure::Refused(anyhow!(
                "TLS with {address} failed: {cause}. Check that the frontend's --advertise names \
                 its tunnel port, not its API port"
            )),
            None => self.unreachable(error),
        }
    }

    async fn refusal(&mut self, response: Response<Incoming>) -> Failure {
        #[derive(Default, Deserialize)]
        struct Envelope {
            reason: String,
            message: String,
        }

        let status = response.status();
        let body = body::read(Body::new(response.into_body()), MAX_HEAD_SIZE as u64).await;
        let envelope = body.and_then(|body| body::parse_json::<Envelope>(&body));
        let Envelope { reason, message } = envelope.unwrap_or_default();
        // A full join key has room again when one of its instances goes.
        let passes = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        match Reason::named(&reason) {
            Some(Reason::InstanceDeleted) => Failure::Dismissed(Goodbye::Deleted),
            Some(Reason::Replaced) => Failure::Dismissed(Goodbye::Replaced),
            // An instance from a join key may since have been given a join string of its own.
            Some(Reason::InstanceLapsed) if self.hello.enrolment.is_none() => {
                Failure::Dismissed(Goodbye::Deleted)
            }
            Some(Reason::InstanceLapsed) => {
                self.start_afresh();
                Failure::Unreachable(anyhow!("{message}; joining as a new one"))
            }
            Some(Reason::RouteNotFound | Reason::WebsocketRequired) => Failure::Refused(anyhow!(
                "the frontend at {} answered {status}: {message}. Check that the ingress passes \
                 WebSocket upgrades to /tunnel, with any path prefix taken off",
                self.address
            )),
            None if reason.is_empty() && passes => {
                self.unreachable(format_args!("the answer was {status}"))
            }
            None if reason.is_empty() => Failure::Refused(anyhow!(
                "{} answered {status}, and is not a Towline frontend. Check that --advertise names one, \
                 and that any ingress passes WebSocket upgrades to /tunnel",
                self.address
            )),
            _ if passes => Failure::Unreachable(anyhow!(
                "the frontend at {} cannot take the tunnel now: {message}",
                self.address
            )),
            _ => Failure::Refused(anyhow!(
                "the frontend at {} refused the tunnel with {status}: {message}",
                self.address
            )),
        }
    }
}

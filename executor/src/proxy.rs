//! Reaching the frontend through `HTTPS_PROXY`.

use anyhow::{Context, bail, ensure};
use axum::body::Body;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use towline_shared::TunnelAddress;

pub(crate) struct Proxy {
    address: String,
    credentials: Option<HeaderValue>,
    target: String,
}

impl Proxy {
    /// The proxy that the environment names for `frontend`, if any.
    pub(crate) fn from_environment(frontend: &TunnelAddress) -> anyhow::Result<Option<Self>> {
        let variable = |name: &str| {
            let spellings = [name.to_owned(), name.to_ascii_lowercase()];
            spellings.iter().find_map(|name| {
                std::env::var(name)
                    .ok()
                    .filter(|value| !value.trim().is_empty())
            })
        };
        let Some(url) = variable("HTTPS_PROXY") else {
            return Ok(None);
        };
        let target = match frontend.host.contains(':') {
            true => format!("[{}]:{}", frontend.host, frontend.port),
            false => format!("{}:{}", frontend.host, frontend.port),
        };
        let destination: Uri = format!("https://{target}").parse()?;
        let find = |url: &str, exceptions: &str| {
            Matcher::builder()
                .https(url)
                .no(exceptions)
                .build()
                .intercept(&destination)
        };
        if find("http://any", &variable("NO_PROXY").unwrap_or_default()).is_none() {
            return Ok(None);
        }
        // The message leaves the value out, since it can hold a password.
        let proxy = find(url.trim(), "").filter(|proxy| proxy.uri().scheme_str() == Some("http"));
        let proxy =
            proxy.context("HTTPS_PROXY must have the form http://[USER:PASSWORD@]HOST:PORT")?;
        let uri = proxy.uri();
        Ok(Some(Self {
            address: format!(
                "{}:{}",
                uri.host().unwrap_or_default(),
                uri.port_u16().unwrap_or(80)
            ),
            credentials: proxy.basic_auth().cloned(),
            target,
        }))
    }

    pub(crate) async fn connect(&self) -> anyhow::Result<TcpStream> {
        self.tunnel()
            .await
            .with_context(|| format!("through the proxy {}", self.address))
    }

    async fn tunnel(&self) -> anyhow::Result<TcpStream> {
        let tcp = TokioIo::new(TcpStream::connect(&self.address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(tcp).await?;
        let mut request = Request::connect(&self.target)
            .header(HOST, &self.target)
            .body(Body::empty())?;
        request.headers_mut().extend(
            self.credentials
                .clone()
                .map(|value| (PROXY_AUTHORIZATION, value)),
        );
        let exchange = async move {
            let response = sender.send_request(request).await?;
            match response.status() {
                status if status.is_success() => Ok(hyper::upgrade::on(response).await?),
                status @ (StatusCode::PROXY_AUTHENTICATION_REQUIRED | StatusCode::UNAUTHORIZED) => {
                    bail!("it answered {status}; check the user and password in HTTPS_PROXY")
                }
                status => bail!("it answered {status} to CONNECT {}", self.target),
            }
        };
        let upgraded = tokio::join!(exchange, connection.with_upgrades()).0?;
        let parts = upgraded
            .downcast::<TokioIo<TcpStream>>()
            .ok()
            .context("the connection is not the one that was made")?;
        ensure!(
            parts.read_buf.is_empty(),
            "what it reached does not speak TLS"
        );
        Ok(parts.io.into_inner())
    }
}

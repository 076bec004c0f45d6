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
        let exceptions = variable("NO_PROXY").unwrap_or_default();
        Self::choose(url.trim(), &exceptions, target)
    }

    fn choose(url: &str, exceptions: &str, target: String) -> anyhow::Result<Option<Self>> {
        // The value is left out, since it can hold a password.
        const FORM: &str = "HTTPS_PROXY must have the form http://[USER:PASSWORD@]HOST:PORT, \
                            with any of `@/?#` in the user or password percent-encoded";

        let destination: Uri = format!("https://{target}").parse()?;
        let find = |url: &str, exceptions: &str| {
            #[allow(deprecated, reason = "`build_lossy` is only in hyper-util from 0.1.23")]
            let matcher = Matcher::builder().https(url).no(exceptions).build();
            matcher.intercept(&destination)
        };
        // The matcher knows no ports, and its `*` leaves out IP addresses.
        let mut entries = exceptions.split(',').map(str::trim);
        if entries.any(|entry| entry == "*" || entry.eq_ignore_ascii_case(&target))
            || find("http://any", exceptions).is_none()
        {
            return Ok(None);
        }
        // Otherwise part of the password would be taken for the host, and be dialled and logged.
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        let (credentials, _) = rest.rsplit_once('@').unwrap_or_default();
        ensure!(!credentials.contains(['@', '/', '?', '#']), FORM);
        let proxy = find(url, "").filter(|proxy| proxy.uri().scheme_str() == Some("http"));
        let proxy = proxy.context(FORM)?;
        let authority = proxy.uri().authority().context(FORM)?;
        let usual_port = (authority.as_str() == authority.host()).then_some(80);
        let port = authority.port_u16().or(usual_port).context(FORM)?;
        Ok(Some(Self {
            address: format!("{}:{port}", authority.host()),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_port_means_80() {
        let address = |url| {
            let proxy = Proxy::choose(url, "", "frontend.invalid:8443".to_owned());
            proxy.ok().flatten().map(|proxy| proxy.address)
        };
        assert_eq!(address("http://u:p@a/").as_deref(), Some("a:80"));
        assert_eq!(address("[::1]:3128").as_deref(), Some("[::1]:3128"));
        assert_eq!(address("http://a:99999"), None);
    }
}

//! Where executors find their frontend.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;

use http::Uri;

/// `HOST:PORT` of the tunnel listener, or the `https://` URL of the API.
#[derive(Debug, Clone)]
pub struct TunnelAddress {
    text: String,
    /// Without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
    /// As `Host` gives it.
    pub authority: String,
    /// For a URL: what comes before `/tunnel`. The tunnel then runs in a WebSocket.
    pub prefix: Option<String>,
}

impl TunnelAddress {
    /// For a frontend that is reached at a Unix socket, where the host only fills the handshake.
    pub fn of_socket(path: &Path) -> Self {
        Self {
            text: path.display().to_string(),
            host: "localhost".to_owned(),
            port: 0,
            authority: "localhost".to_owned(),
            prefix: None,
        }
    }
}

impl FromStr for TunnelAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let uri: Uri = text.parse().ok()?;
            let authority = uri
                .authority()
                .filter(|authority| !authority.as_str().contains('@'))?;
            let prefix = match uri.scheme_str() {
                None => None,
                Some("https") if uri.query().is_none() => {
                    Some(uri.path().trim_end_matches('/').to_owned())
                }
                Some(_) => return None,
            };
            let has_no_port = authority.as_str() == authority.host();
            let port = authority
                .port_u16()
                .or((has_no_port && prefix.is_some()).then_some(443));
            Some(Self {
                text: text.to_owned(),
                host: Some(authority.host().trim_matches(['[', ']']))
                    .filter(|host| !host.is_empty())?
                    .to_owned(),
                port: port.filter(|&port| port != 0)?,
                authority: authority.to_string(),
                prefix,
            })
        };
        parse().ok_or("expected HOST:PORT, such as towline.example.com:8443, or an https:// URL")
    }
}

impl fmt::Display for TunnelAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Whether the host of a URL, or of a `Host` header, is this machine by its very spelling.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_a_port_and_a_url_needs_tls() {
        let parts = |text: &str| {
            text.parse()
                .ok()
                .map(|at: TunnelAddress| (at.host, at.port, at.prefix))
        };
        assert_eq!(parts("[::1]:8443"), Some(("::1".into(), 8443, None)));
        assert_eq!(
            parts("HTTPS://a.example/x/"),
            Some(("a.example".into(), 443, Some("/x".into())))
        );
        for text in [
            "a.example",
            "a:0",
            ":1",
            "u@a:1",
            "http://a",
            "https://a:99999",
            "https://a/?b",
            "",
        ] {
            assert_eq!(parts(text), None, "{text}");
        }
    }
}

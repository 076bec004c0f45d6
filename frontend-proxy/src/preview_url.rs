//! The host names of previews: `{port}-{id}` under the domain of `preview_url`.

use std::net::IpAddr;
use std::str::FromStr;

use http::Uri;
use http::uri::Authority;
use towline_shared::{ApiError, InstanceId, Reason};

use crate::cors::Origin;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PreviewUrl {
    pub(crate) is_https: bool,
    domain: String,
    /// `None` for the scheme's own.
    port: Option<u16>,
}

/// One port of one sandbox.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Site {
    pub(crate) instance: InstanceId,
    pub(crate) port: u16,
}

impl PreviewUrl {
    /// Port 0 stands for the one on which the API listens.
    pub(crate) fn on_listener(self, port: u16) -> Self {
        match self.port {
            Some(0) => self.at_port(port),
            _ => self,
        }
    }

    /// As a browser has it that reaches the frontend on `port`.
    pub(crate) fn at_port(mut self, port: u16) -> Self {
        self.port = Some(port).filter(|&port| port != if self.is_https { 443 } else { 80 });
        self
    }

    pub(crate) fn origin(&self, site: Site) -> String {
        let scheme = if self.is_https { "https" } else { "http" };
        format!("{scheme}://{}.{}", site.label(), self.authority())
    }

    /// What follows a site's label and its dot.
    pub(crate) fn authority(&self) -> String {
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}{port}", self.domain)
    }

    /// `None` if the host is not one of the previews', and an error if it is but names no site.
    pub(crate) fn site(&self, host: &Authority) -> Option<Result<Site, ApiError>> {
        let name = host.host().trim_end_matches('.');
        let (label, domain) = name.split_at(name.len().checked_sub(self.domain.len())?);
        let label = label.strip_suffix('.')?;
        // Names such as `api.localhost` are this machine's, and so the API's too.
        let is_for_api = self.domain == "localhost" && !label.starts_with(|c: char| c.is_numeric());
        if is_for_api || !domain.eq_ignore_ascii_case(&self.domain) {
            return None;
        }
        Some(Site::named(label).ok_or_else(|| {
            let message = format!("names under {domain} are previews, of the form PORT-INSTANCE_ID.{domain}, and this one is not");
            ApiError::new(Reason::UnknownHost, message)
        }))
    }
}

impl Site {
    fn label(self) -> String {
        format!("{}-{}", self.port, self.instance)
    }

    /// A site has one spelling, since each would be an origin of its own.
    fn named(label: &str) -> Option<Self> {
        let (port, instance) = label.split_once('-')?;
        let site = Self {
            instance: instance.parse().ok()?,
            port: port.parse().ok().filter(|&port| port != 0)?,
        };
        site.label().eq_ignore_ascii_case(label).then_some(site)
    }
}

impl FromStr for PreviewUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let uri: Uri = text.parse::<Origin>().ok()?.as_str().parse().ok()?;
            let domain = uri.host()?.trim_end_matches('.');
            let is_name = !domain.contains(['[', ']'])
                && domain.parse::<IpAddr>().is_err()
                && domain.split('.').all(|label| !label.is_empty());
            let scheme = uri
                .scheme_str()
                .filter(|it| ["http", "https"].contains(it))?;
            is_name.then(|| Self {
                is_https: scheme == "https",
                domain: domain.to_owned(),
                port: uri.port_u16(),
            })
        };
        parse().ok_or(
            "expected a URL such as https://sandbox.example.com: a name and not an address, with \
             no path and no wildcard, and an international name in its xn-- form",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "6f1c2a9e-0b7d-4c58-9a31-d2e4f5a6b7c8";

    fn port_of(url: &str, host: &str) -> Option<Option<u16>> {
        let host = host.replace("ID", ID).parse().unwrap();
        let site = url.parse::<PreviewUrl>().unwrap().site(&host)?;
        Some(site.ok().map(|site| site.port))
    }

    #[test]
    fn a_host_is_a_site_a_mistake_or_not_the_previews() {
        let url = " HTTPS://Box.Example/\r\n";
        for host in ["80-ID.box.example", "80-ID.BOX.example.:444"] {
            assert_eq!(port_of(url, host), Some(Some(80)), "{host}");
        }
        let mistakes =
            "080-ID 0-ID +80-ID 65536-ID ID 80- a.80-ID api 80-6f1c2a9e0b7d4c589a31d2e4f5a6b7c8";
        for label in mistakes.split(' ') {
            assert_eq!(port_of(url, &format!("{label}.box.example")), Some(None));
        }
        for host in ["box.example", "80-ID.xbox.example", "80-ID.a", "[::1]"] {
            assert_eq!(port_of(url, host), None, "{host}");
        }
        assert_eq!(port_of("http://localhost", "api.localhost"), None);
        assert_eq!(port_of("http://localhost", "80-a.localhost"), Some(None));
    }

    #[test]
    fn only_a_domain_can_have_names_under_it() {
        let texts = "http://127.0.0.1 http://[::1] https://*.a.example https://a.example/p ftp://a \
                     a.example http://.a http://[a:b]";
        for text in texts.split(' ') {
            assert!(text.parse::<PreviewUrl>().is_err(), "{text}");
        }
    }
}

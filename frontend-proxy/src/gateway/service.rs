//! A service: one place that a sandbox can call, with headers that it never sees.

use std::collections::BTreeMap;

use anyhow::Context;
use http::{HeaderMap, Uri};
use percent_encoding::percent_decode_str;
use towline_shared::{ApiError, Reason};
use url::Url;

use super::connect::CONNECT_TIMEOUT;
use super::rules::Tenants;

/// How many layers of percent-encoding are looked through. More is refused.
const MAX_DECODINGS: usize = 4;

/// The connections to one service that are kept for its next requests.
const MAX_IDLE: usize = 32;

pub(crate) struct Service {
    pub(super) url: Url,
    pub(crate) client: reqwest::Client,
    /// Marked as sensitive, so that no `Debug` shows them.
    pub(crate) headers: HeaderMap,
    pub(super) variables: BTreeMap<String, String>,
    pub(super) tenants: Tenants,
}

impl Service {
    /// One with no headers or variables yet. It blocks, to read the system's roots.
    pub(super) fn new(url: Url, tenants: Tenants) -> anyhow::Result<Self> {
        let mut client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .no_gzip()
            .no_brotli()
            .no_zstd()
            .no_deflate()
            .http1_only()
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE);
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        Ok(Self {
            url,
            client: client
                .build()
                .context("cannot set up TLS; install ca-certificates or set SSL_CERT_FILE")?,
            headers: HeaderMap::new(),
            variables: BTreeMap::new(),
            tenants,
        })
    }

    /// Where a request for `target` goes.
    pub(crate) fn url_of(&self, target: &Uri) -> Result<Url, ApiError> {
        let refuse = |what| {
            let message = format!("a request to a service cannot {what}");
            Err(ApiError::new(Reason::GatewayForbidden, message))
        };
        let path = target.path();
        if target.authority().is_some() || !path.starts_with('/') {
            return refuse("name a host");
        }
        if climbs(path) {
            return refuse("have `..` in its path");
        }
        let mut url = self.url.clone();
        let base = self.url.path();
        // A service may be a single endpoint, which a slash at its end would miss.
        if path != "/" {
            url.set_path(&format!("{}{path}", base.trim_end_matches('/')));
        }
        url.set_query(target.query());
        Ok(url)
    }
}

/// Whether some server could read a segment as `..`. They differ on how often they decode, on
/// backslashes, and on what follows a semicolon or a NUL.
fn climbs(path: &str) -> bool {
    let mut path = path.to_owned();
    for _ in 0..MAX_DECODINGS {
        let decoded = percent_decode_str(&path).decode_utf8_lossy().into_owned();
        if decoded == path {
            let mut segments = path.split(['/', '\\']);
            return segments.any(|segment| {
                let name = segment
                    .split([';', '\0', '?', '#'])
                    .next()
                    .unwrap_or_default();
                name.replace(|c: char| c.is_whitespace() || c.is_control(), "") == ".."
            });
        }
        path = decoded;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url_of(target: &str) -> Option<String> {
        let url = "http://api.test/team/a".parse().unwrap();
        let service = Service::new(url, Tenants::default()).unwrap();
        service
            .url_of(&target.parse().unwrap())
            .ok()
            .map(String::from)
    }

    #[test]
    fn a_request_stays_below_the_services_path() {
        for (target, expected) in [
            ("/", ""),
            ("/v1/x?q=../a%20b", "/v1/x?q=../a%20b"),
            ("//other.test/x", "//other.test/x"),
            ("/@scope%2Fname/a..b/...", "/@scope%2Fname/a..b/..."),
        ] {
            let expected = format!("http://api.test/team/a{expected}");
            assert_eq!(url_of(target), Some(expected));
        }
        for target in [
            "/..",
            "/a/../../b",
            "/%2e%2E/b",
            "/.%2e%2fb",
            "/%252e%252e/b",
            "/..%5cb",
            "/..;x/b",
            "/..%00/b",
            "/.%09./b",
            "/%2525252525252e",
            "http://other.test/",
            "other.test:443",
            "*",
        ] {
            assert_eq!(url_of(target), None, "{target}");
        }
    }
}

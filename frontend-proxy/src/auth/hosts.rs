//! What stands in for tokens under `--no-auth`: keeping out web pages.
//!
//! Any page can make a browser send requests to loopback, and by rebinding its own name it can
//! read the answers too. The first shows in `Origin`, the second in `Host`.

use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, Uri};
use towline_shared::{ApiError, Reason, is_loopback};

use crate::Settings;
use crate::cors::Cors;
use crate::preview_url::PreviewUrl;

pub(crate) struct AllowedHosts {
    names: Vec<String>,
    cors: Cors,
    previews: Option<PreviewUrl>,
}

impl AllowedHosts {
    pub(super) fn new(settings: &Settings) -> Self {
        let names = settings.allowed_hosts.iter();
        Self {
            names: names.map(|name| name.trim().to_owned()).collect(),
            cors: Cors::new(&settings.cors_origins),
            previews: settings.previews.preview_url.clone(),
        }
    }

    pub(super) fn check(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let host = headers
            .get(HOST)
            .and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let Some(host) = host.filter(|host| is_loopback(host.host()) || self.lists(host)) else {
            let message = "without tokens, Host must be loopback or one of allowed_hosts";
            return Err(ApiError::new(Reason::ForeignHost, message));
        };
        let Some(origin) = headers.get(ORIGIN) else {
            return Ok(());
        };
        let origin = Uri::try_from(origin.as_bytes())
            .ok()
            .filter(|origin| origin.scheme().is_some());
        let is_allowed = |origin: &Authority| {
            *origin == host || self.lists(origin) || self.cors.allowed(headers).is_some()
        };
        match origin.as_ref().and_then(Uri::authority) {
            Some(origin) if is_allowed(origin) && !self.is_preview(origin) => Ok(()),
            _ => {
                let message = "without tokens, requests from a page of another Origin are refused";
                Err(ApiError::new(Reason::ForeignOrigin, message))
            }
        }
    }

    /// Its pages come from a sandbox, whatever list it is on.
    fn is_preview(&self, origin: &Authority) -> bool {
        self.previews.iter().any(|url| url.site(origin).is_some())
    }

    /// A name is listed with its port, or without one for every port.
    fn lists(&self, address: &Authority) -> bool {
        let spellings = [address.host(), address.as_str()];
        self.names.iter().any(|name| {
            spellings
                .iter()
                .any(|spelling| name.eq_ignore_ascii_case(spelling))
        })
    }
}

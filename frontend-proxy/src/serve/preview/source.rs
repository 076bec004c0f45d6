//! Which page made a request. All previews are one site to a browser, so it sends one preview's
//! cookie with the requests of any other, whatever `SameSite` says.

use http::header::{
    CACHE_CONTROL, ORIGIN, REFERER, REFERRER_POLICY, UPGRADE_INSECURE_REQUESTS, USER_AGENT,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method};
use towline_shared::{ApiError, Reason};

use super::translate::after_origin;
use crate::cors::{self, Origin};

pub(super) struct Source<'a> {
    head: &'a Parts,
    own_origin: &'a str,
}

impl<'a> Source<'a> {
    pub(super) fn of(head: &'a Parts, own_origin: &'a str) -> Self {
        Self { head, own_origin }
    }

    pub(super) fn is_frame(&self) -> bool {
        matches!(self.text("sec-fetch-dest"), Some("iframe" | "frame"))
    }

    /// For a request that the cookie lets in. Another origin may only go there, as by a link.
    pub(super) fn check(&self, frame_origins: &[Origin]) -> Result<(), ApiError> {
        if self.is_own() {
            return Ok(());
        }
        let is_listed = |origin: &Origin| match self.text(REFERER.as_str()) {
            Some(url) => after_origin(url, origin.as_str()).is_some(),
            // The cookie for frames is kept apart for each other site, but previews are one site.
            None => self.text("sec-fetch-site") == Some("cross-site"),
        };
        let message = if !self.is_navigation() {
            "a page of another origin cannot make requests to a private preview"
        } else if self.is_frame() && !frame_origins.iter().any(is_listed) {
            "a private preview can be shown in a frame only by one of preview_frame_origins"
        } else {
            return Ok(());
        };
        Err(ApiError::new(Reason::ForeignOrigin, message))
    }

    /// Browsers send `Sec-Fetch-*` only under TLS or to localhost, and not with a WebSocket.
    fn is_own(&self) -> bool {
        if let Some(site) = self.text("sec-fetch-site") {
            return matches!(site, "same-origin" | "none");
        }
        match self.text(ORIGIN.as_str()).or(self.text(REFERER.as_str())) {
            Some(url) => after_origin(url, self.own_origin).is_some(),
            // A page that hides where it is, unless this is no browser.
            None => !self.text(USER_AGENT.as_str()).is_some_and(is_browser),
        }
    }

    fn is_navigation(&self) -> bool {
        let is_read = matches!(self.head.method, Method::GET | Method::HEAD);
        is_read
            && match self.text("sec-fetch-mode") {
                Some(mode) => {
                    mode == "navigate"
                        && !matches!(self.text("sec-fetch-dest"), Some("embed" | "object"))
                }
                None => self.head.headers.contains_key(UPGRADE_INSECURE_REQUESTS),
            }
    }

    fn text(&self, name: &str) -> Option<&str> {
        let value = self.head.headers.get(name)?;
        Some(value.to_str().unwrap_or_default())
    }
}

fn is_browser(user_agent: &str) -> bool {
    user_agent.starts_with("Mozilla/")
}

/// Keeps a private answer from other origins, even out of a cache, and from shared caches.
pub(super) fn keep_to_own_origin(answer: &mut HeaderMap) {
    let same_origin = HeaderValue::from_static("same-origin");
    cors::remove_grants(answer);
    answer.insert("cross-origin-resource-policy", same_origin.clone());
    answer.append(CACHE_CONTROL, HeaderValue::from_static("private"));
    // Its own pages must be able to say that they are. Other origins still learn nothing.
    let policies = answer.get_all(REFERRER_POLICY).iter().next_back();
    if policies.is_some_and(|list| list.as_bytes().ends_with(b"no-referrer")) {
        answer.insert(REFERRER_POLICY, same_origin);
    }
}

//! Which web pages may call the API from another origin. The frontend alone decides that.

use std::str::FromStr;
use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use towline_shared::text::trim_pasted;
use towline_shared::{ApiError, Reason};

/// How long a browser may remember a preflight, in seconds.
const MAX_AGE: u16 = 600;

/// An origin, spelled as a browser sends it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Origin(String);

#[derive(Clone, Default)]
pub(crate) struct Cors(Arc<[Origin]>);

impl Cors {
    pub(crate) fn new(origins: &[Origin]) -> Self {
        Self(origins.into())
    }

    /// The request's `Origin`, if that is allowed.
    pub(crate) fn allowed(&self, request: &HeaderMap) -> Option<HeaderValue> {
        let mut origins = self.0.iter();
        let found = origins.find_map(|Origin(own)| request.get(ORIGIN).filter(|&sent| sent == own));
        found.cloned()
    }

    /// The answer, if the request is a browser's preflight. Any other `OPTIONS` goes to its route.
    pub(crate) fn preflight(&self, request: &Parts) -> Option<Response> {
        if request.method != Method::OPTIONS || !request.headers.contains_key(ORIGIN) {
            return None;
        }
        let method = request.headers.get(ACCESS_CONTROL_REQUEST_METHOD)?;
        if self.allowed(&request.headers).is_none() {
            let message = "this page's Origin is not one of cors_origins";
            let refusal = ApiError::new(Reason::ForeignOrigin, message);
            return Some(refusal.into_response());
        }
        // Even for a route that does not exist, so that the page gets to read the real refusal.
        let mut headers = HeaderMap::new();
        headers.insert(ACCESS_CONTROL_ALLOW_METHODS, method.clone());
        for names in request.headers.get_all(ACCESS_CONTROL_REQUEST_HEADERS) {
            headers.append(ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
        }
        headers.insert(ACCESS_CONTROL_MAX_AGE, MAX_AGE.into());
        Some((StatusCode::NO_CONTENT, headers).into_response())
    }

    /// Lets the page at `origin`, which came from [`allowed`](Self::allowed), read all of an answer.
    pub(crate) fn share(&self, origin: Option<HeaderValue>, answer: &mut HeaderMap) {
        if !self.0.is_empty() {
            answer.append(VARY, HeaderValue::from_static("origin"));
        }
        if let Some(origin) = origin {
            answer.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            answer.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
        }
    }
}

/// Takes out whatever a server in a sandbox says about who may read its answer.
pub(crate) fn remove_grants(answer: &mut HeaderMap) {
    let names = answer.keys();
    let grants = names.filter(|name| name.as_str().starts_with("access-control-"));
    for name in grants.cloned().collect::<Vec<_>>() {
        answer.remove(name);
    }
}

impl Origin {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = trim_pasted(text);
        let text = text.strip_suffix('/').unwrap_or(text).to_ascii_lowercase();
        let parse = |(scheme, rest): (&str, &str)| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "+-._:[]".contains(c);
            let is_plain = !scheme.is_empty() && scheme.chars().chain(rest.chars()).all(is_plain);
            let address = rest.parse::<Authority>().ok().filter(|_| is_plain)?;
            let host = Some(address.host()).filter(|host| !host.is_empty())?;
            let port = (rest != host).then(|| address.port_u16());
            Some(Self(match (scheme, port) {
                (_, None) | ("http", Some(Some(80))) | ("https", Some(Some(443))) => {
                    format!("{scheme}://{host}")
                }
                (_, Some(port)) => format!("{scheme}://{host}:{}", port?),
            }))
        };
        text.split_once("://").and_then(parse).ok_or(
            "expected an origin such as https://app.example.com: no path, no wildcard, and an \
             international name in its xn-- form",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_respelled_as_a_browser_sends_it() {
        for (given, sent) in [
            (" HTTPS://App.Example:443/\r\n", "https://app.example"),
            ("\u{feff}http://localhost:80", "http://localhost"),
            ("http://[::1]:443", "http://[::1]:443"),
            ("tauri://localhost", "tauri://localhost"),
        ] {
            assert_eq!(given.parse(), Ok(Origin(sent.to_owned())));
        }
    }

    #[test]
    fn what_no_browser_sends_or_any_page_can_send_is_refused() {
        let texts = "* null a.example https://*.example https://a/b https://u@a https://a:99999 \
                     https:// ://a https://:1 https://bücher.example";
        for text in texts.split(' ') {
            assert!(text.parse::<Origin>().is_err(), "{text}");
        }
    }
}

//! Between a preview's address and the app's own. The app is told in every header that it is at
//! `http://localhost:PORT`, since apps compare these with each other and refuse names that they do
//! not know.

use http::header::{FORWARDED, LOCATION, ORIGIN, REFERER};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue};
use towline_shared::is_loopback;

use super::{Address, cookie};
use crate::preview_url::Site;
use crate::serve::proxy::headers::{inner_origin, rewrite};

/// For an app that wants to know its address all the same.
const PREVIEW_ORIGIN: &str = "x-preview-origin";

/// What an ingress says of the address.
const FROM_INGRESS: [&str; 8] = [
    "x-forwarded-host",
    "x-forwarded-port",
    "x-forwarded-prefix",
    "x-forwarded-proto",
    "x-forwarded-scheme",
    "x-forwarded-server",
    "x-forwarded-ssl",
    "x-scheme",
];

pub(super) fn request(headers: &mut HeaderMap, address: &Address) {
    cookie::hide_from_app(headers);
    for name in FROM_INGRESS.into_iter().chain([FORWARDED.as_str()]) {
        headers.remove(name);
    }
    for name in [ORIGIN, REFERER] {
        translate(headers, name, |url| {
            Some(inner_origin("http", address.site.port) + after_origin(url, &address.origin)?)
        });
    }
    if let Ok(origin) = HeaderValue::try_from(&address.origin) {
        headers.insert(PREVIEW_ORIGIN, origin);
    }
}

pub(super) fn answer(headers: &mut HeaderMap, address: &Address) {
    cookie::confine(headers);
    translate(headers, LOCATION, |url| outer_url(url, address));
}

/// What follows `origin` in `url`, if it has that origin.
pub(super) fn after_origin<'u>(url: &'u str, origin: &str) -> Option<&'u str> {
    let rest = url.strip_prefix(origin)?;
    (rest.is_empty() || rest.starts_with('/')).then_some(rest)
}

/// A value for which `change` gives nothing stays as it is.
fn translate(
    headers: &mut HeaderMap,
    name: http::HeaderName,
    change: impl Fn(&str) -> Option<String>,
) {
    rewrite(headers, name, |value| {
        let changed = str::from_utf8(value).ok().and_then(&change);
        Some(changed.map_or_else(|| value.to_vec(), String::into_bytes))
    });
}

/// For a URL on the sandbox's loopback. Another port is that port's preview.
fn outer_url(url: &str, address: &Address) -> Option<String> {
    let (scheme, rest) = url.split_once("//")?;
    let is = |known: &&str| scheme.eq_ignore_ascii_case(known);
    ["", "http:", "https:"].into_iter().find(is)?;
    let (host, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let host: Authority = host.parse().ok()?;
    let site = Site {
        port: host.port_u16().unwrap_or(address.site.port),
        ..address.site
    };
    let is_local = is_loopback(host.host()) || ["0.0.0.0", "[::]"].contains(&host.host());
    is_local.then(|| address.url.origin(site) + rest)
}

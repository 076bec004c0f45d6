//! The changes to headers that every door onto a port makes.

use http::header::{CONNECTION, CONTENT_LENGTH, TE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue};
use towline_shared::websocket;

const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Takes out the headers that were about the last connection.
pub(in crate::serve) fn for_next_hop(headers: &mut HeaderMap, is_upgrade: bool) {
    let takes_trailers = items(headers, TE).any(|item| item.eq_ignore_ascii_case("trailers"));
    let named = items(headers, CONNECTION).filter_map(|name| name.parse().ok());
    let named: Vec<HeaderName> = named.collect();
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    for name in named.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if is_upgrade {
        websocket::ask_for(headers);
    }
}

/// The origin that a program is told it has. The executor puts the same name in `Host`.
pub(in crate::serve) fn inner_origin(scheme: &str, port: u16) -> String {
    format!("{scheme}://localhost:{port}")
}

/// The pieces of a cookie header or a policy.
pub(in crate::serve) fn parts(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|&byte| byte == b';').map(<[u8]>::trim_ascii)
}

/// Replaces each of the header's values, and drops those for which `change` gives none.
pub(in crate::serve) fn rewrite(
    headers: &mut HeaderMap,
    name: HeaderName,
    change: impl Fn(&[u8]) -> Option<Vec<u8>>,
) {
    let values = headers.get_all(&name).iter();
    let changed = values.filter_map(|value| HeaderValue::try_from(change(value.as_bytes())?).ok());
    let changed: Vec<_> = changed.collect();
    headers.remove(&name);
    for value in changed {
        headers.append(&name, value);
    }
}

/// `None` if there are no `parts`.
pub(in crate::serve) fn join<'a>(parts: impl Iterator<Item = &'a [u8]>) -> Option<Vec<u8>> {
    Some(parts.collect::<Vec<_>>().join(&b"; "[..])).filter(|line| !line.is_empty())
}

fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(name).into_iter();
    let lists = lists.filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

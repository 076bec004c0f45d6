//! The changes to headers that the doors onto a port share.

use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, TE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue};
use towline_shared::websocket;

use crate::cors;

/// Where E2B's clients send their pass for a sandbox's ports.
pub(in crate::serve) const TRAFFIC_TOKEN: &str = "e2b-traffic-access-token";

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

/// Headers that would reach other hosts, or outlast the app. With `nel` a browser would report the
/// links that it opens, and with the last nginx would send the request, and its token, to any other path.
pub(super) const BEYOND_THE_APP: [&str; 8] = [
    "alt-svc",
    "clear-site-data",
    "nel",
    "sec-session-registration",
    "secure-session-registration",
    "set-cookie2",
    "strict-transport-security",
    "x-accel-redirect",
];

/// Further headers by which one answer would change how a browser treats the whole origin.
const ORIGIN_WIDE: [&str; 8] = [
    "accept-ch",
    "critical-ch",
    "origin-agent-cluster",
    "report-to",
    "service-worker-allowed",
    "set-login",
    "use-as-dictionary",
    "www-authenticate",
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

/// Leaves a program's answer no hold on the origin that it is served from, but for its cookies.
pub(in crate::serve) fn keep_off_origin(answer: &mut HeaderMap) {
    cors::remove_grants(answer);
    for name in ORIGIN_WIDE {
        answer.remove(name);
    }
    answer.append(
        CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("sandbox allow-scripts allow-forms"),
    );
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

//! The path that an ingress took off the caller's URL.

use http::header::HOST;
use http::uri::Authority;
use http::{HeaderMap, HeaderName};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use towline_shared::TunnelAddress;

pub(super) const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub(super) const FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");

/// What would end a cookie's `Path`.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b';');

/// What the ingress says, or else the path of the advertised URL if the request was sent to that.
/// It has no final slash, so without an ingress it is empty.
pub(super) fn of(headers: &HeaderMap, advertised: Option<&TunnelAddress>) -> String {
    let stated = headers.get(FORWARDED_PREFIX).map(|it| it.as_bytes());
    let known = self::advertised(headers, advertised);
    let prefix = stated.or(known.map(str::as_bytes)).unwrap_or_default();
    // Each of several proxies adds its own after a comma.
    let segments = prefix
        .split(|byte| b"/,".contains(byte))
        .map(<[u8]>::trim_ascii);
    segments
        .filter(|segment| !segment.is_empty())
        .map(|segment| format!("/{}", percent_encode(segment, ESCAPED)))
        .collect()
}

/// The path of the advertised `https://` URL, if there is one and the request was sent to it.
pub(super) fn advertised<'a>(
    headers: &HeaderMap,
    address: Option<&'a TunnelAddress>,
) -> Option<&'a str> {
    let address = address.filter(|address| is_sent_to(address, headers))?;
    address.prefix.as_deref()
}

fn is_sent_to(address: &TunnelAddress, headers: &HeaderMap) -> bool {
    let host = headers.get(FORWARDED_HOST).or(headers.get(HOST));
    let host = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| {
        let name = host.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case(&address.host)
            && host.port_u16().is_none_or(|port| port == address.port)
    })
}

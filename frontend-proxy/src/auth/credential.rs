//! The places in a request where a token can be.

use std::borrow::Cow;

use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Uri};
use percent_encoding::percent_decode_str;

const X_AUTH: HeaderName = HeaderName::from_static("x-auth");
pub(super) const PARAMETER: &str = "token";

/// What may be a token, in the order to try. A server in the sandbox can have a use of its own for
/// `Authorization` or `?token=`.
pub(super) fn candidates(request: &Parts, in_query: bool) -> impl Iterator<Item = Cow<'_, str>> {
    let from_query = pairs(&request.uri)
        .filter(move |(_, name, value)| in_query && name == PARAMETER && !value.is_empty());
    let from_headers = x_auth(&request.headers)
        .map(Cow::from)
        .into_iter()
        .chain(from_authorization(&request.headers));
    from_headers.chain(from_query.map(|(.., value)| value).take(1))
}

pub(super) fn x_auth(headers: &HeaderMap) -> Option<&str> {
    text(headers, X_AUTH).map(|value| after_bearer(value).unwrap_or(value))
}

/// The first value of a parameter, in a query that may be in any form.
pub(crate) fn query_value<'u>(uri: &'u Uri, wanted: &str) -> Option<Cow<'u, str>> {
    pairs(uri).find_map(|(_, name, value)| (name == wanted).then_some(value))
}

/// Takes `tokens` out of the headers, wherever they are. Returns the query without them, and
/// without the parameters `also`.
pub(super) fn remove(request: &mut Parts, tokens: &[String], also: &[&str]) -> String {
    let holds_one = |text: &str| tokens.iter().any(|token| text.contains(token));
    let headers = &mut request.headers;
    headers.remove(X_AUTH);
    if from_authorization(headers).is_some_and(|password| holds_one(&password)) {
        headers.remove(AUTHORIZATION);
    }
    // Such as a Referer.
    let tainted = headers
        .iter()
        .filter(|(_, value)| holds_one(&String::from_utf8_lossy(value.as_bytes())));
    for name in tainted.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        headers.remove(name);
    }
    query_where(&request.uri, |name, value| {
        !also.contains(&name) && !holds_one(value)
    })
}

pub(super) fn query_without_token(uri: &Uri) -> String {
    query_where(uri, |name, _| name != PARAMETER)
}

fn query_where(uri: &Uri, keep: impl Fn(&str, &str) -> bool) -> String {
    let kept = pairs(uri).filter(|(_, name, value)| keep(name, value));
    kept.map(|(pair, ..)| pair).collect::<Vec<_>>().join("&")
}

/// Each parameter as it was written, and its decoded name and value.
fn pairs(uri: &Uri) -> impl Iterator<Item = (&str, Cow<'_, str>, Cow<'_, str>)> {
    uri.query()
        .into_iter()
        .flat_map(|query| query.split('&'))
        .map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            (
                pair,
                percent_decode_str(name).decode_utf8_lossy(),
                percent_decode_str(value).decode_utf8_lossy(),
            )
        })
}

fn from_authorization(headers: &HeaderMap) -> Option<Cow<'_, str>> {
    let basic = || {
        Some(
            headers
                .typed_get::<Authorization<Basic>>()?
                .password()
                .to_owned()
                .into(),
        )
    };
    after_bearer(text(headers, AUTHORIZATION)?)
        .map(Cow::from)
        .or_else(basic)
}

fn after_bearer(value: &str) -> Option<&str> {
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers
        .get(name)?
        .to_str()
        .ok()
        .filter(|value| !value.is_empty())
}

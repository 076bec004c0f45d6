//! The places in a request where a token can be.

use std::borrow::Cow;

use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Uri};
use percent_encoding::percent_decode_str;
use towline_shared::Query;

const X_AUTH: HeaderName = HeaderName::from_static("x-auth");
const PARAMETER: &str = "token";

pub(super) fn find(request: &Parts, in_query: bool) -> Option<Cow<'_, str>> {
    let from_query = || {
        let query = in_query.then(|| Query::of(&request.uri))?.ok()?;
        Some(query.get(PARAMETER)?.to_owned().into())
    };
    let x_auth = text(&request.headers, X_AUTH).map(|value| after_bearer(value).unwrap_or(value));
    x_auth
        .map(Cow::from)
        .or_else(|| from_authorization(&request.headers))
        .or_else(from_query)
}

/// The query string as a sandbox may see it.
pub(crate) fn query_without_token(uri: &Uri) -> String {
    let is_token = |pair: &str| {
        let name = pair.split('=').next().unwrap_or_default();
        percent_decode_str(name).eq(PARAMETER.bytes())
    };
    let pairs = uri.query().unwrap_or_default().split('&');
    pairs
        .filter(|pair| !is_token(pair))
        .collect::<Vec<_>>()
        .join("&")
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

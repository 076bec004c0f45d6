//! A request's options: what an executor needs to honour them, and those that its route lacks.
//!
//! An executor passes over what it does not know. So the contract names a [`Feature`] for each option
//! that was added to a route, and a request that uses it is 501 for an older executor.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use percent_encoding::{percent_decode_str, utf8_percent_encode};
use towline_shared::ApiError;
use towline_shared::api::header::accepts_events;
use towline_shared::api::{Feature, Parameter, parse_flag, process, tus};
use towline_shared::text::ESCAPED;

use crate::serve::routes::Row;

/// Names the query parameters that were no options of the route.
pub(super) const UNKNOWN: HeaderName = HeaderName::from_static("towline-unknown-parameters");

/// Bounds that header, since an ingress refuses an answer whose head is large.
const MAX_NAMED: usize = 8;
const MAX_NAME: usize = 64;

/// What the executor must have for the options that the request uses.
pub(super) fn needs(row: &Row, request: &Parts) -> impl Iterator<Item = Feature> {
    let in_query = row.parameters().iter().filter_map(|option| {
        let is_used = |(name, value): (Cow<'_, str>, Cow<'_, str>)| {
            name == option.name && !(option.is_flag && as_flag(&value) == Some(false))
        };
        option.since.filter(|_| parameters(request).any(is_used))
    });
    let in_headers = row.route.headers.iter().filter_map(|header| {
        header
            .since
            .filter(|_| request.headers.contains_key(header.name))
    });
    let flags = tus::METADATA_FLAGS
        .iter()
        .filter(|_| row.route.id == tus::CREATE.id());
    let in_metadata = flags.filter_map(|&(flag, feature)| {
        let is_used = |(key, value): (&str, Vec<u8>)| {
            key.eq_ignore_ascii_case(flag)
                && as_flag(&String::from_utf8_lossy(&value)) != Some(false)
        };
        metadata(request).any(is_used).then_some(feature)
    });
    let is_streamed = row.route.id == process::RUN.id() && accepts_events(&request.headers);
    let for_events = is_streamed.then_some(Feature::EXEC_EVENTS);
    let for_options = in_query.chain(in_headers).chain(in_metadata);
    for_options.chain(for_events)
}

/// Returns the value of [`UNKNOWN`], if any parameter is no option of the route.
///
/// Most such are harmless, as a cache buster is. One that is misspelt, or is among the options of
/// related routes, was meant to have an effect, so a request that changes something is refused.
pub(super) fn check_query(row: &Row, request: &Parts) -> Result<Option<HeaderValue>, ApiError> {
    let options = row.parameters();
    let mut unknown = Vec::new();
    for (name, value) in parameters(request).filter(|(name, _)| name != "token") {
        let is_implied = row.route.implied.contains(&&*name);
        if options.iter().any(|option| option.name == name)
            || (is_implied && as_flag(&value) == Some(true))
        {
            continue;
        }
        let is_meant = is_implied
            || row.related_parameters().any(|option| {
                letters(&option.name).eq(letters(&name))
                    && !(option.is_flag && as_flag(&value) == Some(false))
            });
        let repeats_metadata = || {
            row.route.id == tus::CREATE.id()
                && metadata(request).any(|(key, bytes)| key == name && bytes == value.as_bytes())
        };
        if is_meant && !repeats_metadata() && !request.method.is_safe() {
            return Err(not_taken(options, &name, &value));
        }
        if unknown.len() < MAX_NAMED {
            let escaped = utf8_percent_encode(&name, ESCAPED).flat_map(str::chars);
            unknown.push(escaped.take(MAX_NAME).collect::<String>());
        }
    }
    let names = (!unknown.is_empty()).then(|| unknown.join(", ").try_into());
    names.transpose().map_err(ApiError::internal)
}

fn not_taken(options: &[Parameter], name: &str, value: &str) -> ApiError {
    let taken: Vec<_> = options.iter().map(|option| &*option.name).collect();
    let taken = match taken.is_empty() {
        true => "no query".to_owned(),
        false => taken.join(", "),
    };
    ApiError::invalid_parameter(format!(
        "this route cannot honour {name}={value:?}; it takes {taken}"
    ))
}

/// The query's pairs, less those with an empty value, which count as not given.
pub(super) fn parameters(request: &Parts) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let pairs = request.uri.query().unwrap_or_default().split('&');
    pairs
        .filter_map(|pair| pair.split_once('='))
        .filter(|(_, value)| !value.is_empty())
        .map(move |(name, value)| (decode(name), decode(value)))
}

fn metadata(request: &Parts) -> impl Iterator<Item = (&str, Vec<u8>)> {
    let lists = request.headers.get_all(tus::header::METADATA).into_iter();
    let pairs = lists.flat_map(|list| list.to_str().unwrap_or_default().split(','));
    pairs.map(str::trim).map(|pair| {
        let (key, value) = pair.split_once(' ').unwrap_or((pair, ""));
        (key, STANDARD.decode(value).unwrap_or_default())
    })
}

/// What `in_place`, `in-place` and `inPlace` have in common.
fn letters(name: &str) -> impl Iterator<Item = char> {
    let letters = name.chars().filter(|letter| !matches!(letter, '_' | '-'));
    letters.map(|letter| letter.to_ascii_lowercase())
}

/// `None` for a value that no flag takes.
fn as_flag(value: &str) -> Option<bool> {
    parse_flag("", value).ok()
}

//! The options in a request, and what an executor needs to honour them.
//!
//! An executor passes over what it does not know. So the contract names a [`Feature`] for each option
//! that was added to a route, and a request that uses it is 501 for an older executor.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, Uri};
use percent_encoding::percent_decode_str;
use towline_shared::api::header::accepts_events;
use towline_shared::api::{
    self, Entry, Feature, Parameter, Route, Server, parse_flag, process, tus,
};

/// A route's options are derived from its schema when they are first wanted.
struct Known {
    entry: &'static Entry,
    options: OnceLock<Vec<Parameter>>,
}

static BY_ROUTE: LazyLock<HashMap<&'static str, Known>> = LazyLock::new(|| {
    let known = |entry: &'static Entry| {
        let options = OnceLock::new();
        (entry.route.id, Known { entry, options })
    };
    api::entries().map(known).collect()
});

/// Those of a public route's query.
pub(crate) fn of(route: &Route) -> &'static [Parameter] {
    match BY_ROUTE.get(route.id) {
        Some(known) => known.options.get_or_init(|| known.entry.parameters()),
        None => &[],
    }
}

/// A flag that is false asks for nothing.
pub(crate) fn is_used(option: &Parameter, value: &str) -> bool {
    !(option.is_flag && as_flag(value) == Some(false))
}

/// `None` for a value that no flag takes.
pub(crate) fn as_flag(value: &str) -> Option<bool> {
    parse_flag("", value).ok()
}

/// The query's pairs, less those with an empty value, which count as not given.
pub(crate) fn in_query(uri: &Uri) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let pairs = uri.query().unwrap_or_default().split('&');
    pairs
        .filter_map(|pair| pair.split_once('='))
        .filter(|(_, value)| !value.is_empty())
        .map(move |(name, value)| (decode(name), decode(value)))
}

/// The pairs of a resumable upload's `Upload-Metadata`.
pub(crate) fn in_metadata(headers: &HeaderMap) -> impl Iterator<Item = (&str, Vec<u8>)> {
    let lists = headers.get_all(tus::header::METADATA).into_iter();
    let pairs = lists.flat_map(|list| list.to_str().unwrap_or_default().split(','));
    pairs.map(str::trim).map(|pair| {
        let (key, value) = pair.split_once(' ').unwrap_or((pair, ""));
        (key, STANDARD.decode(value).unwrap_or_default())
    })
}

pub(super) fn feature_of(route: &Route) -> Option<Feature> {
    match route.server {
        Server::Executor(feature) => Some(feature),
        Server::Frontend | Server::Port => None,
    }
}

/// The features of the options in use, and then the route's own.
pub(super) fn needs(route: &Route, target: &Uri, headers: &HeaderMap) -> Vec<Feature> {
    let for_query = of(route).iter().filter_map(|option| {
        let uses = |(name, value): (Cow<'_, str>, Cow<'_, str>)| {
            name == option.name && is_used(option, &value)
        };
        option.since.filter(|_| in_query(target).any(uses))
    });
    let for_headers = route
        .headers
        .iter()
        .filter_map(|header| header.since.filter(|_| headers.contains_key(header.name)));
    let flags = tus::METADATA_FLAGS
        .iter()
        .filter(|_| route.id == tus::CREATE.id());
    let for_metadata = flags.filter_map(|&(flag, feature)| {
        let uses = |(key, value): (&str, Vec<u8>)| {
            key.eq_ignore_ascii_case(flag)
                && as_flag(&String::from_utf8_lossy(&value)) != Some(false)
        };
        in_metadata(headers).any(uses).then_some(feature)
    });
    let is_streamed = route.id == process::RUN.id() && accepts_events(headers);
    let for_events = is_streamed.then_some(Feature::EXEC_EVENTS);
    let for_options = for_query.chain(for_headers).chain(for_metadata);
    for_options
        .chain(for_events)
        .chain(feature_of(route))
        .collect()
}

//! The options of the routes into a sandbox, and what an executor needs to honour each.
//!
//! An executor passes over what it does not know, so an option that is added to a route gets a line
//! here, with `since` and a new [`Feature`]. A request that uses it is then 501 for an older executor.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use percent_encoding::{percent_decode_str, utf8_percent_encode};
use towline_shared::ApiError;
use towline_shared::text::ESCAPED;
use towline_shared::tunnel::handshake::Feature;

/// Names the query parameters that were no options of the route.
pub(super) const UNKNOWN: HeaderName = HeaderName::from_static("towline-unknown-parameters");

/// Bounds that header, since an ingress refuses an answer whose head is large.
const MAX_NAMED: usize = 8;
const MAX_NAME: usize = 64;

pub(super) type Options = &'static [RouteOption];

const PATH: RouteOption = value("path");
const MODE: RouteOption = value("mode");
const RECURSIVE: RouteOption = flag("recursive");

pub(super) const UPLOAD: Options = &[
    PATH,
    MODE,
    value("sha256"),
    flag("in_place").since(Feature::IN_PLACE),
    always("overwrite"),
    always("recursive"),
    header("if-match"),
    header("if-none-match"),
    header("if-unmodified-since").since(Feature::UPLOAD_CHECKS),
    header("content-digest").since(Feature::UPLOAD_CHECKS),
    header("repr-digest").since(Feature::UPLOAD_CHECKS),
    header("digest").since(Feature::UPLOAD_CHECKS),
];
pub(super) const DOWNLOAD: Options = &[
    PATH,
    header("range"),
    header("if-range"),
    header("if-match"),
    header("if-none-match"),
    header("if-modified-since"),
    header("if-unmodified-since"),
];
pub(super) const LIST: Options = &[PATH, RECURSIVE, value("max_depth"), value("after")];
pub(super) const MKDIR: Options = &[PATH, MODE, RECURSIVE];
pub(super) const STAT: Options = &[PATH];
pub(super) const REMOVE: Options = &[PATH, RECURSIVE];
pub(super) const MOVE: Options = &[PATH, value("to"), flag("overwrite"), always("recursive")];
pub(super) const CHMOD: Options = &[PATH, MODE];
pub(super) const PACK: Options = &[
    PATH,
    flag("gzip"),
    flag("partial").since(Feature::PARTIAL_ARCHIVES),
    always("recursive"),
];
pub(super) const UNPACK: Options = &[
    PATH,
    always("overwrite"),
    always("recursive"),
    // The executor tells gzip by its first bytes, whatever it is told.
    flag("gzip"),
];
pub(super) const WATCH: Options = &[PATH, RECURSIVE];
pub(super) const TUS_CREATE: Options = &[metadata_flag("in_place").since(Feature::IN_PLACE)];
pub(super) const TUS_UPLOAD: Options = &[header("x-http-method-override")];

pub(super) const OUTPUT: Options = &[value("after"), value("wait")];
pub(super) const ATTACH: Options = &[
    value("after"),
    value("output").since(Feature::INPUT_ONLY_ATTACH),
];
pub(super) const SIGNAL: Options = &[value("signal")];
pub(super) const TCP: Options = &[flag("half_close")];

#[derive(Debug, Clone, Copy)]
pub(super) struct RouteOption {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    /// `None` if every executor that has the route has the option.
    since: Option<Feature>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A query parameter.
    Value,
    /// A query parameter that asks for nothing when it is false.
    Flag,
    /// Another route's flag, which can only be true here: the route does that in any case.
    Always,
    Header,
    /// A flag in tus's `Upload-Metadata`.
    MetadataFlag,
}

const fn value(name: &'static str) -> RouteOption {
    RouteOption::new(name, Kind::Value)
}

const fn flag(name: &'static str) -> RouteOption {
    RouteOption::new(name, Kind::Flag)
}

const fn always(name: &'static str) -> RouteOption {
    RouteOption::new(name, Kind::Always)
}

const fn header(name: &'static str) -> RouteOption {
    RouteOption::new(name, Kind::Header)
}

const fn metadata_flag(name: &'static str) -> RouteOption {
    RouteOption::new(name, Kind::MetadataFlag)
}

impl RouteOption {
    const fn new(name: &'static str, kind: Kind) -> Self {
        let since = None;
        Self { name, kind, since }
    }

    const fn since(self, feature: Feature) -> Self {
        let since = Some(feature);
        Self { since, ..self }
    }

    fn is_in_query(&self) -> bool {
        matches!(self.kind, Kind::Value | Kind::Flag | Kind::Always)
    }

    fn is_used(&self, request: &Parts) -> bool {
        let mut given = parameters(request).filter(|(name, _)| name == self.name);
        match self.kind {
            Kind::Value | Kind::Always => given.next().is_some(),
            Kind::Flag => given.any(|(_, value)| !is_false(&value)),
            Kind::Header => request.headers.contains_key(self.name),
            Kind::MetadataFlag => metadata(request).any(|(key, value)| {
                key.eq_ignore_ascii_case(self.name) && !is_false(&String::from_utf8_lossy(&value))
            }),
        }
    }
}

/// What the executor must have for the options that the request uses.
pub(super) fn needs(options: Options, request: &Parts) -> impl Iterator<Item = Feature> {
    let options = options.iter();
    options.filter_map(|option| option.since.filter(|_| option.is_used(request)))
}

/// Returns the value of [`UNKNOWN`], if any parameter is no option of the route.
///
/// Most such are harmless, as a cache buster is. One that is misspelt, or is among the options of
/// `related` routes, was meant to have an effect, so a request that changes something is refused.
pub(super) fn check_query(
    options: Options,
    related: impl Iterator<Item = &'static RouteOption> + Clone,
    request: &Parts,
) -> Result<Option<HeaderValue>, ApiError> {
    let own = options.iter().filter(|option| option.is_in_query());
    let mut unknown = Vec::new();
    for (name, value) in parameters(request).filter(|(name, _)| name != "token") {
        let is_meant = match own.clone().find(|option| option.name == name) {
            Some(option) if option.kind != Kind::Always || is_true(&value) => continue,
            Some(_) => true,
            None => related.clone().any(|option| {
                let asks_nothing = option.kind == Kind::Flag && is_false(&value);
                matches!(option.kind, Kind::Value | Kind::Flag)
                    && letters(option.name).eq(letters(&name))
                    && !asks_nothing
            }),
        };
        if is_meant && !request.method.is_safe() {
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

fn not_taken(options: Options, name: &str, value: &str) -> ApiError {
    let taken = options
        .iter()
        .filter(|option| matches!(option.kind, Kind::Value | Kind::Flag));
    let taken: Vec<_> = taken.map(|option| option.name).collect();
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
    let lists = request.headers.get_all("upload-metadata").into_iter();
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

fn is_true(value: &str) -> bool {
    value == "1" || value.eq_ignore_ascii_case("true")
}

fn is_false(value: &str) -> bool {
    value == "0" || value.eq_ignore_ascii_case("false")
}

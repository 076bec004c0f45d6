//! Query parameters that are no options of their route.

use http::request::Parts;
use http::{HeaderName, HeaderValue};
use percent_encoding::utf8_percent_encode;
use towline_shared::ApiError;
use towline_shared::api::{self, Parameter, Route, tus};
use towline_shared::text::ESCAPED;

use crate::sandbox::options::{self, as_flag};

/// Names the query parameters that were no options of the route.
pub(super) const UNKNOWN: HeaderName = HeaderName::from_static("towline-unknown-parameters");

/// Bounds that header, since an ingress refuses an answer whose head is large.
const MAX_NAMED: usize = 8;
const MAX_NAME: usize = 64;

/// Returns the value of [`UNKNOWN`], if any parameter is no option of the route.
///
/// Most such are harmless, as a cache buster is. One that is misspelt, or is among the options of
/// related routes, was meant to have an effect, so a request that changes something is refused.
pub(super) fn check(route: &Route, request: &Parts) -> Result<Option<HeaderValue>, ApiError> {
    let (taken, mut unknown) = (options::of(route), Vec::new());
    for (name, value) in options::in_query(&request.uri).filter(|(name, _)| name != "token") {
        let is_implied = route.implied.contains(&&*name);
        if taken.iter().any(|option| option.name == name)
            || (is_implied && as_flag(&value) == Some(true))
        {
            continue;
        }
        let is_meant = is_implied
            || related_to(route).any(|option| {
                letters(&option.name).eq(letters(&name)) && options::is_used(option, &value)
            });
        let repeats_metadata = || {
            route.id == tus::CREATE.id()
                && options::in_metadata(&request.headers)
                    .any(|(key, bytes)| key == name && bytes == value.as_bytes())
        };
        if is_meant && !repeats_metadata() && !request.method.is_safe() {
            return Err(not_taken(taken, &name, &value));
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

/// The options of all the routes that need the same of an executor.
fn related_to(route: &Route) -> impl Iterator<Item = &'static Parameter> {
    let related = api::entries().filter(|entry| entry.route.server == route.server);
    related.flat_map(|entry| options::of(&entry.route))
}

/// What `in_place`, `in-place` and `inPlace` have in common.
fn letters(name: &str) -> impl Iterator<Item = char> {
    let letters = name.chars().filter(|letter| !matches!(letter, '_' | '-'));
    letters.map(|letter| letter.to_ascii_lowercase())
}

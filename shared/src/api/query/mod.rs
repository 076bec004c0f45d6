//! A request's query string, read by the rules that every route shares.

mod fields;

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use axum::extract::FromRequestParts;
use http::Uri;
use http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::ApiError;

/// The decoded pairs. An empty value counts as not given, and errors name the parameter.
#[derive(Debug)]
pub struct Query(Vec<(String, String)>);

impl Query {
    /// Bytes that are not UTF-8 are refused, since replacing them would name some other file.
    pub fn of(uri: &Uri) -> Result<Self, ApiError> {
        Self::read(uri, |_| true)
    }

    /// Only the parameters `names`, where the rest are for someone else.
    pub fn named(uri: &Uri, names: &[&str]) -> Result<Self, ApiError> {
        Self::read(uri, |name| names.contains(&name))
    }

    fn read(uri: &Uri, is_wanted: impl Fn(&str) -> bool) -> Result<Self, ApiError> {
        let pairs = uri.query().unwrap_or_default().split('&');
        let pairs = pairs.filter_map(|pair| pair.split_once('='));
        let pairs = pairs.filter(|(name, value)| !value.is_empty() && is_wanted(name));
        let decoded = pairs.map(|(name, value)| match (decode(name), decode(value)) {
            (Some(name), Some(value)) => Ok((name, value)),
            _ => Err(invalid(name, "it is not percent-encoded UTF-8")),
        });
        decoded.collect::<Result<_, _>>().map(Self)
    }

    /// The first value of `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        let named = self.0.iter().filter(move |(key, _)| key == name);
        named.map(|(_, value)| value.as_str())
    }

    pub fn parse<T>(&self, name: &str) -> Result<Option<T>, ApiError>
    where
        T: FromStr<Err: Display>,
    {
        let parse = |text: &str| {
            text.parse()
                .map_err(|cause| invalid(name, format_args!("{text:?}: {cause}")))
        };
        self.get(name).map(parse).transpose()
    }

    /// As one of the contract's types. Names that it lacks are passed over.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        serde_path_to_error::deserialize(fields::Fields(self)).map_err(|error| {
            let (name, cause) = (error.path().to_string(), error.inner());
            match self.get(&name) {
                Some(text) => invalid(&name, format_args!("{text:?}: {cause}")),
                None => invalid("query", cause),
            }
        })
    }

    /// False when not given.
    pub fn flag(&self, name: &str) -> Result<bool, ApiError> {
        self.get(name)
            .map_or(Ok(false), |text| parse_flag(name, text))
    }
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Self::of(&parts.uri)
    }
}

/// `true`, `false`, `1` or `0` in any letter case, as the value of the option `name`.
pub fn parse_flag(name: &str, text: &str) -> Result<bool, ApiError> {
    is_true(text).map_err(|cause| invalid(name, format_args!("{text:?}: {cause}")))
}

/// One of the contract's query types as names and values. What is `None` or empty is left out.
pub fn query_pairs(query: &impl Serialize) -> Vec<(String, String)> {
    let Ok(Value::Object(fields)) = serde_json::to_value(query) else {
        return Vec::new();
    };
    let mut pairs = Vec::new();
    for (name, value) in fields {
        let values = match value {
            Value::Array(values) => values,
            value => vec![value],
        };
        pairs.extend(values.into_iter().filter_map(|value| match value {
            Value::Null => None,
            Value::String(text) => (!text.is_empty()).then(|| (name.clone(), text)),
            value => Some((name.clone(), value.to_string())),
        }));
    }
    pairs
}

fn is_true(text: &str) -> Result<bool, &'static str> {
    match &*text.to_ascii_lowercase() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err("expected true or false"),
    }
}

pub fn parse_port(text: &str) -> Result<u16, ApiError> {
    let port = text.parse().ok().filter(|&port| port != 0);
    port.ok_or_else(|| {
        invalid(
            "port",
            format_args!("{text:?}: expected a number from 1 to 65535"),
        )
    })
}

fn decode(text: &str) -> Option<String> {
    let spaced = text.replace('+', " ");
    let decoded = percent_decode_str(&spaced).decode_utf8();
    decoded.ok().map(Cow::into_owned)
}

fn invalid(name: &str, cause: impl Display) -> ApiError {
    ApiError::invalid_parameter(format!("invalid {name}: {cause}"))
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn query(text: &str) -> Result<Query, ApiError> {
        Query::of(&format!("/?{text}").parse().unwrap())
    }

    #[test]
    fn a_value_that_is_not_utf8_is_refused_by_name() {
        assert!(
            query("path=/caf%E9")
                .unwrap_err()
                .message()
                .contains("path")
        );
    }

    #[test]
    fn flags_take_any_letter_case_and_nothing_else() {
        let query = query("a=TRUE&b=1&c=False&d=0&e=&f=yes").unwrap();
        let flags = ["a", "b", "c", "d", "e", "absent"].map(|name| query.flag(name).unwrap());
        assert_eq!(flags, [true, true, false, false, false, false]);
        assert!(query.flag("f").is_err());
    }

    #[test]
    fn a_type_is_read_by_the_same_rules_and_its_errors_name_the_parameter() {
        use crate::api::files::List;
        use crate::api::instances::InstanceFilter;

        let list: List = query("recursive=TRUE&after=&path=/a&path=/b&x=1")
            .unwrap()
            .deserialize()
            .unwrap();
        assert_eq!(
            (&*list.path.0, list.recursive, list.after),
            ("/a", true, None)
        );
        let text = "status=running&label=a&label=b&limit=2";
        let filter: InstanceFilter = query(text).unwrap().deserialize().unwrap();
        let pairs = query_pairs(&filter)
            .into_iter()
            .map(|(name, value)| format!("{name}={value}"));
        assert_eq!(pairs.collect::<Vec<_>>().join("&"), text);
        let error = query("recursive=yes")
            .unwrap()
            .deserialize::<List>()
            .unwrap_err();
        assert_eq!(
            error.message(),
            "invalid recursive: \"yes\": expected true or false"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_round_trips_with_either_spelling_of_a_space(value in ".+", plus: bool) {
            let encoded = utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string();
            let encoded = if plus { encoded.replace("%20", "+") } else { encoded };
            let query = query(&format!("a=1&path={encoded}&b")).unwrap();
            prop_assert_eq!(query.get("path"), Some(&*value));
        }
    }
}

//! A payload as the compact JSON that a client signed. Numbers stay as they were written.

use std::fmt;
use std::io::Write;

use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde_json::Error;
use serde_json::value::RawValue;

/// Each level reads its part of the text again.
const MAX_DEPTH: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// Keys sorted at every level, and only ASCII: Python's default.
    Escaped,
    /// Keys sorted at every level, in UTF-8.
    Sorted,
    /// Keys sorted at the top level only, in UTF-8.
    TopSorted,
}

impl Style {
    pub(super) const ALL: [Self; 3] = [Self::Escaped, Self::Sorted, Self::TopSorted];
}

pub(super) fn write(payload: &RawValue, style: Style) -> Result<Vec<u8>, Error> {
    let mut out = Vec::with_capacity(payload.get().len());
    write_value(payload.get(), style, 0, &mut out)?;
    Ok(out)
}

fn write_value(text: &str, style: Style, depth: usize, out: &mut Vec<u8>) -> Result<(), Error> {
    let (members, close): (Vec<(Option<String>, &RawValue)>, _) = match text.as_bytes() {
        _ if depth > MAX_DEPTH => {
            return Err(Error::custom(format!(
                "payload is nested over {MAX_DEPTH} deep"
            )));
        }
        [b'{', ..] => (
            serde_json::Deserializer::from_str(text).deserialize_map(Members)?,
            b'}',
        ),
        [b'[', ..] => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            (items.into_iter().map(|item| (None, item)).collect(), b']')
        }
        [b'"', ..] if text.contains('\\') => {
            return write_string(&serde_json::from_str::<String>(text)?, style, out);
        }
        _ => {
            write_text(text, style, out);
            return Ok(());
        }
    };
    let mut members = members;
    if depth == 0 || style != Style::TopSorted {
        members.sort_by(|(a, _), (b, _)| a.cmp(b));
    }
    out.push(text.as_bytes()[0]);
    for (index, (key, value)) in members.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        if let Some(key) = key {
            write_string(&key, style, out)?;
            out.push(b':');
        }
        write_value(value.get(), style, depth + 1, out)?;
    }
    out.push(close);
    Ok(())
}

fn write_string(string: &str, style: Style, out: &mut Vec<u8>) -> Result<(), Error> {
    write_text(&serde_json::to_string(string)?, style, out);
    Ok(())
}

/// Text that is already JSON, with nothing escaped that need not be.
fn write_text(text: &str, style: Style, out: &mut Vec<u8>) {
    const DELETE: u8 = 0x7f;
    if style != Style::Escaped || (text.is_ascii() && !text.as_bytes().contains(&DELETE)) {
        return out.extend_from_slice(text.as_bytes());
    }
    for unit in text.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..DELETE) => out.push(byte),
            _ => drop(write!(out, "\\u{unit:04x}")),
        }
    }
}

/// An object's members in the order written.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(Option<String>, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = map.next_entry()? {
            members.push((Some(key), value));
        }
        Ok(members)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn written(text: &str, style: Style) -> String {
        String::from_utf8(write(serde_json::from_str(text).unwrap(), style).unwrap()).unwrap()
    }

    #[test]
    fn each_style_is_what_its_clients_write() {
        let text = r#"{ "z": [ {"b": 1.50, "a": "\u00e9\/\n😀"} ], "a": 1e3 }"#;
        assert_eq!(
            Style::ALL.map(|style| written(text, style)),
            [
                r#"{"a":1e3,"z":[{"a":"\u00e9/\n\ud83d\ude00","b":1.50}]}"#,
                r#"{"a":1e3,"z":[{"a":"é/\n😀","b":1.50}]}"#,
                r#"{"a":1e3,"z":[{"b":1.50,"a":"é/\n😀"}]}"#,
            ]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_style_means_the_same_value(key: String, text: String, number: i64) {
            let value = json!({"list": [{key: text}, number, null], "empty": {}});
            for style in Style::ALL {
                let canonical = written(&format!("{value:#}"), style);
                prop_assert_eq!(&serde_json::from_str::<Value>(&canonical).unwrap(), &value);
                prop_assert!(style != Style::Escaped || canonical.is_ascii());
            }
        }
    }
}

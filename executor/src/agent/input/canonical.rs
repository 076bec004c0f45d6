//! A payload as the compact JSON that a client signed. Numbers stay as they were written.

use std::io::{self, Error};

use crate::agent::text::{Node, Text};

/// Each level reads its part of the text again.
const MAX_DEPTH: usize = 32;

/// What the keys may take that wait to be sorted, which is enough for some 200,000.
const MAX_KEYS_SIZE: u64 = 16 * 1024 * 1024;

/// What a waiting key takes beside its own bytes.
const KEY_COST: u64 = 72;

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

struct Writer<'a> {
    style: Style,
    out: &'a mut dyn FnMut(&[u8]),
}

/// Gives the form to `out` in pieces. Blocks.
pub(super) fn write(payload: &Node, style: Style, out: &mut dyn FnMut(&[u8])) -> io::Result<()> {
    Writer { style, out }.value(payload, 0, MAX_KEYS_SIZE)
}

impl Writer<'_> {
    fn value(&mut self, value: &Node, depth: usize, room: u64) -> io::Result<()> {
        if depth > MAX_DEPTH {
            let message = format!("payload is nested over {MAX_DEPTH} deep");
            return Err(Error::other(message));
        }
        if value.is_object() {
            return self.object(value, depth, room);
        }
        if value.is_array() {
            (self.out)(b"[");
            for (index, item) in value.items().enumerate() {
                (self.out)(if index > 0 { b"," } else { b"" });
                self.value(&item?, depth + 1, room)?;
            }
            (self.out)(b"]");
            return Ok(());
        }
        if !value.is_string() {
            // A number has nothing to unescape.
            let number = Text::from_escaped(value.raw().clone());
            return (number.read_plain()).try_for_each(|digits| digits.map(|it| (self.out)(&it)));
        }
        (self.out)(b"\"");
        for chunk in Text::from_literal(value.raw()).read_plain() {
            self.text(std::str::from_utf8(&chunk?).map_err(Error::other)?)?;
        }
        (self.out)(b"\"");
        Ok(())
    }

    fn object(&mut self, object: &Node, depth: usize, mut room: u64) -> io::Result<()> {
        let mut members = Vec::new();
        for member in object.members() {
            let (key, value) = member?;
            room = room
                .checked_sub(key.raw().len() + KEY_COST)
                .ok_or_else(|| Error::other("an object in payload has too many keys to sort"))?;
            members.push((Text::from_literal(key.raw()).read_whole()?, value.place()));
        }
        if depth == 0 || self.style != Style::TopSorted {
            members.sort_unstable_by(|a, b| (&a.0, a.1.start).cmp(&(&b.0, b.1.start)));
        }
        (self.out)(b"{");
        for (index, (key, place)) in members.into_iter().enumerate() {
            (self.out)(if index > 0 { b",\"" } else { b"\"" });
            self.text(&key)?;
            (self.out)(b"\":");
            self.value(&object.at(place)?, depth + 1, room)?;
        }
        (self.out)(b"}");
        Ok(())
    }

    /// With nothing escaped that need not be.
    fn text(&mut self, plain: &str) -> io::Result<()> {
        const DELETE: u8 = 0x7f;
        let literal = serde_json::to_string(plain)?;
        let text = &literal[1..literal.len() - 1];
        if self.style != Style::Escaped || (text.is_ascii() && !text.as_bytes().contains(&DELETE)) {
            (self.out)(text.as_bytes());
            return Ok(());
        }
        for unit in text.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..DELETE) => (self.out)(&[byte]),
                _ => (self.out)(format!("\\u{unit:04x}").as_bytes()),
            }
        }
        Ok(())
    }
}

/// The whole form of `json`, if it has one.
#[cfg(any(test, fuzzing))]
pub(super) fn of(json: &[u8], style: Style) -> Option<Vec<u8>> {
    let json = bytes::Bytes::copy_from_slice(json).into();
    let (json, mut form) = (crate::agent::text::Document::new(&json).ok()?, Vec::new());
    json.parse::<serde::de::IgnoredAny>().ok()?;
    write(json.root(), style, &mut |bytes| form.extend(bytes)).ok()?;
    Some(form)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn written(text: &str, style: Style) -> String {
        String::from_utf8(of(text.as_bytes(), style).unwrap()).unwrap()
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

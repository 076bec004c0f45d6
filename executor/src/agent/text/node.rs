//! The values of a document that has been checked, found without holding any of them.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::cursor::Cursor;
use super::rope::CHUNK;
use super::{Json, Object, Rope, Text, TextSpool};
use crate::memory::Spool;
use crate::utf8::Characters;

/// One value. It keeps its document alive, and perhaps a chunk of that in memory, so what is to be
/// kept is copied out. Everything here blocks, unless the document is in memory.
#[derive(Clone)]
pub(crate) struct Node {
    json: Rope,
    /// Where it begins in its document.
    start: u64,
    first_byte: u8,
    landmarks: Arc<Landmarks>,
}

/// What is known of a document from checking it.
pub(super) struct Landmarks {
    pub(super) size: u64,
    /// In order, with their quotes. They need not be read to be passed over.
    pub(super) long_strings: Vec<Range<u64>>,
}

/// The values in a node, an object's keys among them.
struct Walk {
    cursor: Cursor,
    start: u64,
    landmarks: Arc<Landmarks>,
}

impl Node {
    pub(super) fn root(json: Rope, landmarks: Arc<Landmarks>) -> io::Result<Self> {
        let mut cursor = Cursor::new(json.clone());
        let first_byte = cursor.seek(|byte| !byte.is_ascii_whitespace())?;
        let mut root = Self {
            json: json.slice(cursor.at..u64::MAX),
            start: cursor.at,
            first_byte: first_byte.unwrap_or_default(),
            landmarks,
        };
        // Space may follow. Only the end of a container is found without its length.
        if !root.is_object() && !root.is_array() {
            root = root.walk(0).next_value()?.unwrap_or(root);
        }
        Ok(root)
    }

    pub(crate) fn is_object(&self) -> bool {
        self.first_byte == b'{'
    }

    pub(crate) fn is_array(&self) -> bool {
        self.first_byte == b'['
    }

    pub(crate) fn is_string(&self) -> bool {
        self.first_byte == b'"'
    }

    pub(crate) fn is_null(&self) -> bool {
        self.first_byte == b'n'
    }

    /// As it was written.
    pub(crate) fn raw(&self) -> &Rope {
        &self.json
    }

    /// Where it is in its document.
    pub(crate) fn place(&self) -> Range<u64> {
        self.start..self.start + self.json.len()
    }

    /// The value inside this one that has that [`Self::place`].
    pub(crate) fn at(&self, place: Range<u64>) -> io::Result<Self> {
        let json = self
            .json
            .slice(place.start - self.start..place.end - self.start);
        Ok(Self {
            first_byte: json.read(0..1)?.first().copied().unwrap_or_default(),
            json,
            start: place.start,
            landmarks: self.landmarks.clone(),
        })
    }

    /// None unless it is an array.
    pub(crate) fn items(&self) -> impl Iterator<Item = io::Result<Self>> + use<> {
        let mut walk = self.is_array().then(|| self.walk(1));
        std::iter::from_fn(move || walk.as_mut()?.next_value().transpose())
    }

    /// Keys with their values. None unless it is an object.
    pub(crate) fn members(&self) -> impl Iterator<Item = io::Result<(Self, Self)>> + use<> {
        let mut walk = self.is_object().then(|| self.walk(1));
        std::iter::from_fn(move || walk.as_mut()?.next_member().transpose())
    }

    /// The last value of each key, even if that is `null`.
    pub(crate) fn members_named<const N: usize>(
        &self,
        keys: [&str; N],
    ) -> io::Result<[Option<Self>; N]> {
        let mut found = [const { None }; N];
        for member in self.members() {
            let (key, value) = member?;
            let key = key.string()?.unwrap_or_default();
            if let Some(place) = keys.iter().position(|wanted| *wanted == key) {
                found[place] = Some(value);
            }
        }
        Ok(found)
    }

    /// As [`Self::members_named`], with `null` as missing.
    pub(crate) fn fields<const N: usize>(&self, keys: [&str; N]) -> io::Result<[Option<Self>; N]> {
        let found = self.members_named(keys)?;
        Ok(found.map(|value| value.filter(|value| !value.is_null())))
    }

    /// `None` if it is no `T`, or is larger than a chunk.
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        if self.json.len() > CHUNK {
            return Ok(None);
        }
        Ok(serde_json::from_slice(&self.json.read(0..CHUNK)?).ok())
    }

    /// A string that is a name of some kind. One that is longer than a chunk loses its end.
    pub(crate) fn string(&self) -> io::Result<Option<String>> {
        if !self.is_string() || self.json.len() <= CHUNK {
            return if self.is_string() {
                self.parse()
            } else {
                Ok(None)
            };
        }
        let start = Text::from_literal(&self.json)
            .read_plain()
            .next()
            .transpose()?;
        Ok(start.map(|start| String::from_utf8_lossy(&start).into_owned()))
    }

    /// A string of any length, to be kept.
    pub(crate) fn text(&self) -> io::Result<Option<Text>> {
        let is_most = self.json.len() > CHUNK.max(self.landmarks.size / 2);
        Ok(match self.is_string() {
            false => None,
            true if is_most => Some(Text::from_literal(&self.json)),
            true => Some(Text::from_literal(&self.json.copy()?)),
        })
    }

    /// A string as itself, and any other value as its JSON. It is to be kept.
    pub(crate) fn as_text(&self) -> io::Result<Text> {
        if let Some(text) = self.text()? {
            return Ok(text);
        }
        let (json, mut text) = (Rope::from(self.json()?), TextSpool::new());
        let mut characters = Characters::default();
        for chunk in json.read_chunks() {
            let whole = characters.add(&chunk?);
            text.write_plain(&String::from_utf8_lossy(&whole))?;
        }
        Ok(text.finish())
    }

    /// A compact copy, to be kept.
    pub(crate) fn json(&self) -> io::Result<Json> {
        let mut copy = Spool::new();
        self.write_compact(&mut copy)?;
        Ok(Json::from_raw(copy.finish()))
    }

    /// A compact copy of an object's members but those with these keys, to be kept.
    pub(crate) fn without(&self, keys: &[&str]) -> io::Result<Object> {
        let mut copy = Spool::new();
        for member in self.members() {
            let (key, value) = member?;
            if !keys.contains(&&*key.string()?.unwrap_or_default()) {
                copy.write_all(if copy.len() > 0 { b"," } else { b"" })?;
                key.json.write_to(&mut copy)?;
                copy.write_all(b":")?;
                value.write_compact(&mut copy)?;
            }
        }
        Ok(Object::from_members(copy.finish()))
    }

    /// Without the space between its tokens.
    pub(crate) fn write_compact(&self, out: &mut impl Write) -> io::Result<()> {
        let mut walk = self.walk(0);
        while walk
            .cursor
            .seek(|byte| !byte.is_ascii_whitespace())?
            .is_some()
        {
            let start = walk.cursor.at;
            while walk
                .cursor
                .seek(|byte| byte == b'"' || byte.is_ascii_whitespace())?
                == Some(b'"')
            {
                walk.pass_string()?;
            }
            walk.cursor.slice(start..walk.cursor.at).write_to(out)?;
        }
        Ok(())
    }

    fn walk(&self, from: u64) -> Walk {
        let mut cursor = Cursor::new(self.json.clone());
        cursor.at = from;
        Walk {
            cursor,
            start: self.start,
            landmarks: self.landmarks.clone(),
        }
    }
}

/// A value that is missing has no fields, and is no string.
pub(crate) trait MaybeNode {
    fn fields<const N: usize>(&self, keys: [&str; N]) -> io::Result<[Option<Node>; N]>;
    fn parse<T: DeserializeOwned>(&self) -> io::Result<Option<T>>;
    fn string(&self) -> io::Result<Option<String>>;
    fn text(&self) -> io::Result<Option<Text>>;
    /// As `text` with no copy, so it keeps the whole document for as long as it lasts.
    fn shared_text(&self) -> Option<Text>;
}

impl MaybeNode for Option<Node> {
    fn fields<const N: usize>(&self, keys: [&str; N]) -> io::Result<[Option<Node>; N]> {
        (self.as_ref()).map_or(Ok([const { None }; N]), |node| node.fields(keys))
    }

    fn parse<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        self.as_ref().map_or(Ok(None), Node::parse)
    }

    fn string(&self) -> io::Result<Option<String>> {
        self.as_ref().map_or(Ok(None), Node::string)
    }

    fn text(&self) -> io::Result<Option<Text>> {
        self.as_ref().map_or(Ok(None), Node::text)
    }

    fn shared_text(&self) -> Option<Text> {
        let string = self.as_ref().filter(|node| node.is_string());
        string.map(|string| Text::from_literal(string.raw()))
    }
}

impl Walk {
    fn next_member(&mut self) -> io::Result<Option<(Node, Node)>> {
        match self.next_value()? {
            Some(key) => Ok(self.next_value()?.map(|value| (key, value))),
            None => Ok(None),
        }
    }

    fn next_value(&mut self) -> io::Result<Option<Node>> {
        let is_between = |byte: u8| byte.is_ascii_whitespace() || matches!(byte, b',' | b':');
        let first_byte = match self.cursor.seek(|byte| !is_between(byte))? {
            None | Some(b']' | b'}') => return Ok(None),
            Some(byte) => byte,
        };
        let start = self.cursor.at;
        match first_byte {
            b'"' => self.pass_string()?,
            b'[' | b'{' => self.pass_container()?,
            _ => drop(
                self.cursor
                    .seek(|byte| is_between(byte) || matches!(byte, b']' | b'}'))?,
            ),
        }
        Ok(Some(Node {
            json: self.cursor.slice(start..self.cursor.at),
            start: self.start + start,
            first_byte,
            landmarks: self.landmarks.clone(),
        }))
    }

    fn pass_container(&mut self) -> io::Result<()> {
        let mut depth = 0_u64;
        let matters = |byte| matches!(byte, b'"' | b'[' | b']' | b'{' | b'}');
        while let Some(byte) = self.cursor.seek(matters)? {
            match byte {
                b'"' => self.pass_string()?,
                b'[' | b'{' => (depth, self.cursor.at) = (depth + 1, self.cursor.at + 1),
                _ => (depth, self.cursor.at) = (depth - 1, self.cursor.at + 1),
            }
            if depth == 0 {
                break;
            }
        }
        Ok(())
    }

    fn pass_string(&mut self) -> io::Result<()> {
        let (long, start) = (&self.landmarks.long_strings, self.start + self.cursor.at);
        if let Ok(found) = long.binary_search_by_key(&start, |string| string.start) {
            self.cursor.at = long[found].end - self.start;
            return Ok(());
        }
        self.cursor.at += 1;
        while !self.cursor.run(usize::MAX)?.1 {}
        self.cursor.at += 1;
        Ok(())
    }
}

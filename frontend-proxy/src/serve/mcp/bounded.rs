//! Text and lists from a sandbox, cut to what a model can take in and the frontend can hold.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// The bytes of a result's text. Claude Code takes 25,000 tokens.
pub(super) const MAX_TEXT: usize = 48 * 1024;

/// The start and the end of a text that arrives in pieces.
pub(super) struct Excerpt {
    limit: usize,
    start: String,
    /// Empty until `start` is full.
    end: String,
    left_out: u64,
}

/// As many whole lines as fit in a result.
#[derive(Default)]
pub(super) struct Lines {
    text: String,
    count: usize,
    is_full: bool,
}

/// The first `N` items of a JSON array. The rest are only counted.
pub(super) struct First<T, const N: usize> {
    pub(super) items: Vec<T>,
    pub(super) total: usize,
}

impl Excerpt {
    /// It keeps `limit` bytes, a third of them from the start.
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            start: String::new(),
            end: String::new(),
            left_out: 0,
        }
    }

    /// For a message or a question.
    pub(super) fn of(text: &str) -> Self {
        let mut excerpt = Self::new(MAX_TEXT / 8);
        excerpt.push(text);
        excerpt
    }

    pub(super) fn push(&mut self, mut text: &str) {
        if self.end.is_empty() && self.left_out == 0 {
            let fits = text.floor_char_boundary(self.limit / 3 - self.start.len());
            self.start += &text[..fits];
            text = &text[fits..];
        }
        let room = self.limit - self.start.len();
        let excess = (self.end.len() + text.len()).saturating_sub(room);
        let of_end = self.end.ceil_char_boundary(excess);
        let of_text = text.ceil_char_boundary(excess.saturating_sub(of_end));
        self.end.drain(..of_end);
        self.end += &text[of_text..];
        self.left_out += (of_end + of_text) as u64;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.start.is_empty()
    }

    pub(super) fn is_cut(&self) -> bool {
        self.left_out > 0
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.start)?;
        if self.is_cut() {
            write!(f, "\n[{} bytes left out]\n", self.left_out)?;
        }
        f.write_str(&self.end)
    }
}

impl Lines {
    /// False if it does not fit, after which no other does.
    pub(super) fn add(&mut self, line: &str) -> bool {
        self.is_full |= self.text.len() + line.len() >= MAX_TEXT;
        if !self.is_full {
            self.text.extend([line, "\n"]);
            self.count += 1;
        }
        !self.is_full
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// The lines, and then each of `notes` in brackets.
    pub(super) fn finish(mut self, notes: impl IntoIterator<Item = String>) -> String {
        for note in notes {
            self.text.extend(["[", &note, "]\n"]);
        }
        self.text.pop();
        self.text
    }
}

impl<S: AsRef<str>> FromIterator<S> for Lines {
    fn from_iter<I: IntoIterator<Item = S>>(all: I) -> Self {
        let mut lines = Self::default();
        all.into_iter().all(|line| lines.add(line.as_ref()));
        lines
    }
}

/// At most `longest` bytes of it, with a mark if there was more.
pub(super) fn shorten(text: &str, longest: usize) -> String {
    match text.len() > longest {
        true => format!("{}…", &text[..text.floor_char_boundary(longest)]),
        false => text.to_owned(),
    }
}

impl<T, const N: usize> Default for First<T, N> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            total: 0,
        }
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for First<T, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(FirstVisitor(PhantomData))
    }
}

struct FirstVisitor<T, const N: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for FirstVisitor<T, N> {
    type Value = First<T, N>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while items.len() < N
            && let Some(item) = list.next_element()?
        {
            items.push(item);
        }
        let mut total = items.len();
        while total >= N && list.next_element::<IgnoredAny>()?.is_some() {
            total += 1;
        }
        Ok(First { items, total })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_keeps_both_ends_and_counts_the_rest_however_the_text_arrives() {
        let characters: Vec<_> = "aé字😀".repeat(12).chars().collect();
        for (length, piece) in (0..=48).flat_map(|n| [1, 3, 7, 48].map(|piece| (n, piece))) {
            let (mut excerpt, characters) = (Excerpt::new(40), &characters[..length]);
            for piece in characters.chunks(piece) {
                excerpt.push(&String::from_iter(piece));
            }
            let whole = String::from_iter(characters);
            let kept = excerpt.start.len() + excerpt.end.len();
            assert!(whole.starts_with(&excerpt.start) && whole.ends_with(&excerpt.end));
            assert_eq!(kept + excerpt.left_out as usize, whole.len());
            assert_eq!(excerpt.is_cut(), whole.len() > 40);
            assert!(!excerpt.is_cut() || (37..=40).contains(&kept));
        }
    }

    #[test]
    fn a_list_is_counted_past_what_is_kept() {
        for (json, items, total) in [("[]", 0, 0), ("[1,2]", 2, 2), ("[1,2,3,4]", 2, 4)] {
            let first: First<u8, 2> = serde_json::from_str(json).unwrap();
            assert_eq!((first.items.len(), first.total), (items, total));
        }
    }
}

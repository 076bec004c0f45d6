//! Checking JSON of any size in little memory.
//!
//! serde holds each string whole. So long strings are checked here a run at a time, and serde reads
//! an outline that has only their starts, and any run with a fault. It finds the same faults as in
//! the whole.

use std::io::{self, BufReader};
use std::ops::Range;
use std::sync::Arc;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Deserializer;
use towline_shared::api::agent::AnyString;
use towline_shared::text::strip_bom;
use towline_shared::{ApiError, Reason};

use super::cursor::Cursor;
use super::node::Landmarks;
use super::rope::CHUNK;
use super::string::quoted;
use super::{Node, Rope};

/// At least this much of a string is in the outline.
const KEPT: usize = 4 * 1024;

/// An outline up to this size is parsed from memory, which is faster.
const MAX_HELD: u64 = 1024 * 1024;

/// serde keeps a byte for each level of a value that it passes over.
const MAX_DEPTH: i64 = 1_000_000;

/// Everything here blocks, unless the JSON is in memory.
pub(crate) struct Document {
    root: Node,
    outline: Rope,
    cuts: Vec<Cut>,
    is_too_deep: bool,
}

/// Bytes that the outline leaves out, and their place in it as serde counts.
struct Cut {
    range: Range<u64>,
    line: usize,
    column: u64,
}

struct Outliner {
    cursor: Cursor,
    cuts: Vec<Cut>,
    long_strings: Vec<Range<u64>>,
    line: usize,
    /// Where the line would begin if nothing were cut from it.
    line_start: u64,
    is_too_deep: bool,
}

impl Document {
    /// It may begin with a BOM.
    pub(crate) fn new(json: &Rope) -> io::Result<Self> {
        let start = json.read(0..CHUNK)?;
        let bom = (start.len() - strip_bom(&start).len()) as u64;
        let is_small = json.len() <= CHUNK;
        let json = match is_small {
            true => Rope::from(start.slice(bom as usize..)),
            false => json.slice(bom..u64::MAX),
        };
        let mut outliner = Outliner::new(json.clone());
        if !is_small {
            outliner.read()?;
        }
        let (mut outline, mut at) = (Rope::default(), 0);
        for cut in &outliner.cuts {
            outline.push(json.slice(at..cut.range.start));
            at = cut.range.end;
        }
        outline.push(json.slice(at..u64::MAX));
        let landmarks = Landmarks {
            size: json.len(),
            long_strings: outliner.long_strings,
        };
        Ok(Self {
            root: Node::root(json, Arc::new(landmarks))?,
            outline,
            cuts: outliner.cuts,
            is_too_deep: outliner.is_too_deep,
        })
    }

    /// The error names the field at fault. A `T` gets only the start of a long string, and should
    /// keep nothing else that has no bound.
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        if self.is_too_deep {
            return Err(invalid("recursion limit exceeded"));
        }
        if self.outline.len() > MAX_HELD {
            let outline = BufReader::with_capacity(CHUNK as usize, self.outline.clone().reader());
            return self.parse_from(Deserializer::from_reader(outline));
        }
        let outline = self.outline.read(0..MAX_HELD).map_err(ApiError::internal)?;
        self.parse_from(Deserializer::from_slice(&outline))
    }

    /// It makes sense only once [`Self::parse`] has succeeded.
    pub(crate) fn root(&self) -> &Node {
        &self.root
    }

    fn parse_from<'a, T: DeserializeOwned>(
        &self,
        mut json: Deserializer<impl serde_json::de::Read<'a>>,
    ) -> Result<T, ApiError> {
        let value = serde_path_to_error::deserialize(&mut json)
            .map_err(|error| self.explain(&error.to_string(), error.inner()))?;
        json.end()
            .map_err(|error| self.explain(&error.to_string(), &error))?;
        Ok(value)
    }

    /// With the column as it is in the whole.
    fn explain(&self, message: &str, error: &serde_json::Error) -> ApiError {
        if error.is_io() {
            return ApiError::internal(message);
        }
        let column = error.column() as u64;
        let before = |cut: &&Cut| cut.line == error.line() && cut.column <= column;
        let cuts = self.cuts.iter().filter(before);
        let left_out: u64 = cuts.map(|cut| cut.range.end - cut.range.start).sum();
        match message.strip_suffix(&format!(" column {column}")) {
            Some(start) => invalid(format_args!("{start} column {}", column + left_out)),
            None => invalid(message),
        }
    }
}

impl Outliner {
    fn new(json: Rope) -> Self {
        Self {
            cursor: Cursor::new(json),
            cuts: Vec::new(),
            long_strings: Vec::new(),
            line: 1,
            line_start: 0,
            is_too_deep: false,
        }
    }

    fn read(&mut self) -> io::Result<()> {
        let mut depth = 0;
        let matters = |byte| matches!(byte, b'"' | b'\n' | b'[' | b']' | b'{' | b'}');
        while let Some(byte) = self.cursor.seek(matters)? {
            self.cursor.at += 1;
            match byte {
                b'"' => self.string()?,
                b'\n' => (self.line, self.line_start) = (self.line + 1, self.cursor.at),
                b'[' | b'{' => depth += 1,
                _ => depth -= 1,
            }
            self.is_too_deep |= depth > MAX_DEPTH;
        }
        Ok(())
    }

    /// From after its opening quote.
    fn string(&mut self) -> io::Result<()> {
        let (start, mut has_ended) = (self.cursor.at, false);
        while !has_ended && self.cursor.at < start + KEPT as u64 {
            has_ended = self.cursor.run(KEPT + KEPT / 8)?.1;
        }
        let is_long = !has_ended;
        // serde asks less of a string that it passes over, so the first fault of each kind stays.
        let (mut is_text, mut is_json) = (true, true);
        while !has_ended {
            let (from, before) = (self.cursor.at, (is_text, is_json));
            let (run, is_last) = self.cursor.run(usize::MAX)?;
            let run = quoted(run);
            has_ended = is_last;
            if serde_json::from_slice::<AnyString>(&run).is_err() {
                is_text = false;
                is_json &= serde_json::from_slice::<IgnoredAny>(&run).is_ok();
            }
            if before == (is_text, is_json) {
                self.cut(from..self.cursor.at);
            }
        }
        self.cursor.at += 1;
        self.long_strings
            .extend(is_long.then_some(start - 1..self.cursor.at));
        Ok(())
    }

    fn cut(&mut self, range: Range<u64>) {
        let (line, column) = (self.line, range.start - self.line_start);
        self.line_start += range.end - range.start;
        match self.cuts.last_mut() {
            Some(last) if last.range.end == range.start => last.range.end = range.end,
            _ => self.cuts.push(Cut {
                range,
                line,
                column,
            }),
        }
    }
}

fn invalid(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(Reason::InvalidJson, format!("invalid JSON: {cause}"))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;
    use towline_shared::api::agent::AnyValue;
    use towline_shared::body::parse_json;

    use super::*;

    const GOOD: &[&str] = &["x", "é", "😀", r"\\", r#"\""#, r"\ud83d\ude00", r"\n", "]"];
    const BAD: &[&[u8]] = &[b"\xff", b"\x01", b"\n", br"\x", br"\ud83d", br"\u1", b"\""];

    /// The inside of a string, which often passes the end of a window.
    fn inside() -> impl Strategy<Value = Vec<u8>> {
        let run = (select(GOOD), prop_oneof![0..9_usize, 0..30_000_usize]);
        let good = run.prop_map(|(unit, count)| unit.repeat(count).into_bytes());
        let part = prop_oneof![12 => good, 1 => select(BAD).prop_map(<[u8]>::to_vec)];
        prop::collection::vec(part, 0..6).prop_map(|parts| parts.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), max_shrink_iters: 0, ..Default::default() })]

        #[test]
        fn a_document_has_the_faults_and_the_values_that_serde_finds_in_the_whole(
            [a, b, c] in [inside(), inside(), inside()],
            end in select(&["\"}", "\"}", "\"}", "\"} x", "\",}", ""][..]),
        ) {
            let start = &b" {\"a\": [1.5, \""[..];
            let parts = [start, &a, b"\",{}],\n\"b\" :\"", &b, b"\", \"\\u0063\":\"", &c, end.as_bytes()];
            let json = Bytes::from(parts.concat());
            let document = Document::new(&json.clone().into()).unwrap();
            let fault = |error: ApiError| error.to_string();
            prop_assert_eq!(
                document.parse::<IgnoredAny>().map_err(fault),
                parse_json(&json).map_err(fault)
            );
            let (checked, whole) = (document.parse::<AnyValue>(), parse_json::<Value>(&json));
            // Bad UTF-8 is found at the end of its string, and placed by counting back from there.
            let without_place = |error| fault(error).split(" at line").next().map(str::to_owned);
            prop_assert_eq!(checked.err().map(without_place), whole.clone().err().map(without_place));
            if let Ok(whole) = whole {
                let copy = Rope::from(document.root().json().unwrap()).read(0..u64::MAX).unwrap();
                prop_assert!(!copy.contains(&b'\n') && parse_json::<Value>(&copy).unwrap() == whole);
                let [c] = document.root().fields(["c"]).unwrap();
                prop_assert!(c.unwrap().text().unwrap().unwrap().read_whole().unwrap() == whole["c"]);
            }
        }
    }
}

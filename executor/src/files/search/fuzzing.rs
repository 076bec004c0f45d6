//! Patterns, globs and the decoding of files, for `fuzz/`.

use std::io::{Seek, Write};
use std::path::Path;

use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::util::syntax;
use towline_shared::api::search::Search;
use towline_shared::text::{BOM, Encoding};

use super::glob::Glob;
use super::lines::{Line, Lines, Sink};
use super::pattern::Pattern;

/// Each line's number, and its text unless that was cut.
struct Matched(Vec<(u64, Option<Vec<u8>>)>);

impl Sink for Matched {
    fn add(&mut self, line: Line) {
        let text = (!line.is_cut).then(|| line.text.to_vec());
        self.0.push((line.number, text));
    }

    fn wants_more(&self) -> bool {
        true
    }
}

/// A pattern on the first line, and then a file. However the file is saved, a search finds the lines
/// that the unchanged expression matches one by one.
pub fn search(input: &str) {
    let Some((expression, body)) = input.split_once('\n') else {
        return;
    };
    let Ok(pattern) = Pattern::new(expression, &Search::default()) else {
        return;
    };
    // A larger one can rightly take longer than the fuzzer waits.
    if pattern.size() > 128 * 1024 {
        return;
    }
    let config = Regex::config()
        .which_captures(WhichCaptures::Implicit)
        .utf8_empty(false);
    let plain = Regex::builder()
        .configure(config)
        .syntax(syntax::Config::new().utf8(false))
        .build(expression)
        .expect("it compiled for the search");
    // Now and then the body lies across the end of the first buffer.
    let padding = format!("{:-<503}\n", "").repeat(130 * usize::from(input.len() % 16 == 15));
    let text = padding + &body.replace(['\r', '\0', '\u{feff}'], "");
    let lines = (1_u64..).zip(text.lines());
    let wanted = lines.filter(|(_, line)| plain.is_match(*line));
    let whole = |line: &str| (line.len() <= 500).then(|| line.as_bytes().to_vec());
    let wanted = Vec::from_iter(wanted.map(|(number, line)| (number, whole(line))));

    let from_windows = format!("{BOM}{}", text.replace('\n', "\r\n"));
    let saved = [Encoding::Utf8, Encoding::Utf16Le, Encoding::Utf16Be];
    let saved = saved.map(|encoding| encoding.encode(&from_windows));
    let mut lines = Lines::new(&pattern);
    for bytes in saved.into_iter().chain([text.into_bytes()]) {
        let mut file = tempfile::tempfile().expect("a temporary file");
        let mut matched = Matched(Vec::new());
        file.write_all(&bytes).expect("it is writable");
        file.rewind().expect("it is a file");
        lines.search(file, &mut matched).expect("it is readable");
        assert_eq!(matched.0, wanted);
    }
}

/// A glob, and then a path on each line. With `!` before it, it admits exactly the other files.
pub fn glob(input: &str) {
    let (text, paths) = input.split_once('\n').unwrap_or((input, ""));
    let (text, root) = (text.trim_start_matches('!'), Path::new("/root"));
    let read = |text: &str| Glob::new(text, root, input.len() % 2 == 1);
    if let (Ok(glob), Ok(others)) = (read(text), read(&format!("!{text}"))) {
        for path in paths.lines().map(|path| root.join(path)) {
            assert_ne!(glob.admits(&path, false), others.admits(&path, false));
        }
    }
}

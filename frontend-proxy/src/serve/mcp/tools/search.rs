//! `glob` and `grep`.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;
use towline_shared::api::Route;
use towline_shared::api::search::{Match, SEARCH, Search};

use super::path::{MAX_PATH, Path};
use super::{Arguments, Effect, Outcome, text};
use crate::serve::fields::given;
use crate::serve::mcp::bounded::{First, Lines, shorten};
use crate::serve::mcp::call::Call;
use crate::serve::mcp::failure::Failure;

const DEFAULT_MATCHES: usize = 200;
const MAX_MATCHES: usize = 1000;
/// The executor cuts a line to 500 bytes around its match.
const MAX_LINE: usize = 1500;

/// Of a pattern or a glob, which go in a request's head.
const MAX_PATTERN: usize = 4096;

/// Find files in the sandbox by name. It gives one path on each line, and leaves out what git ignores.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Glob {
    /// Such as `*.py`, which matches at any depth, or `src/**/*.{ts,tsx}`, which starts at `path`
    pattern: String,
    /// The directory to search: absolute, or relative to the workspace, which is the default
    path: Option<String>,
    /// Also find what git ignores
    #[serde(default)]
    include_ignored: bool,
    /// The most paths to give. 200 by default
    #[schemars(range(max = MAX_MATCHES))]
    limit: Option<NonZeroUsize>,
}

/// Search the text of files in the sandbox. It gives `path:line:text` for each line that matches, and
/// leaves out binary files and what git ignores.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Grep {
    /// A regular expression in ripgrep's syntax, which matches within one line
    pattern: String,
    /// The directory or file to search: absolute, or relative to the workspace, which is the default
    path: Option<String>,
    /// Only search files that match this, such as `*.py`
    glob: Option<String>,
    /// Take `pattern` as plain text
    #[serde(default)]
    literal: bool,
    /// Match in any letter case
    #[serde(default)]
    ignore_case: bool,
    /// Also search what git ignores
    #[serde(default)]
    include_ignored: bool,
    /// The most lines to give. 200 by default
    #[schemars(range(max = MAX_MATCHES))]
    limit: Option<NonZeroUsize>,
}

#[derive(Deserialize)]
struct Found {
    matches: First<Match, MAX_MATCHES>,
    truncated: bool,
    #[serde(default)]
    unreadable: First<String, 1>,
}

impl Arguments for Glob {
    const NAME: &str = "glob";
    const TITLE: &str = "Find files";
    const ROUTE: Route = SEARCH.route();
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: Call) -> Outcome {
        let query = Search {
            glob: Some(self.pattern),
            gitignore: Some(!self.include_ignored),
            limit: self.limit,
            ..Search::default()
        };
        search(&call, self.path, query).await
    }
}

impl Arguments for Grep {
    const NAME: &str = "grep";
    const TITLE: &str = "Search files";
    const ROUTE: Route = SEARCH.route();
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: Call) -> Outcome {
        let query = Search {
            pattern: Some(self.pattern),
            glob: given(self.glob),
            literal: self.literal,
            ignore_case: self.ignore_case,
            gitignore: Some(!self.include_ignored),
            limit: self.limit,
            ..Search::default()
        };
        search(&call, self.path, query).await
    }
}

async fn search(call: &Call, path: Option<String>, mut query: Search) -> Outcome {
    let mut patterns = query.pattern.iter().chain(&query.glob);
    if patterns.any(|pattern| !(1..=MAX_PATTERN).contains(&pattern.len())) {
        let cause = format_args!("a pattern or a glob must have 1 to {MAX_PATTERN} bytes");
        return Err(Failure::of_arguments(cause));
    }
    let path = Path::resolve(call, &path.unwrap_or_default()).await?;
    let limit = query.limit.map_or(DEFAULT_MATCHES, NonZeroUsize::get);
    query.limit = NonZeroUsize::new(limit.min(MAX_MATCHES));
    query.path = path.text();
    let skips_ignored = query.gitignore == Some(true);
    let Found {
        matches,
        truncated,
        unreadable,
    } = call.to(&SEARCH, query).answer().await?;
    let line = |found: &Match| {
        let file = shorten(path.show(&found.path), MAX_PATH);
        match (found.line, &found.text) {
            (Some(line), Some(text)) => {
                let mark = if found.text_truncated { "…" } else { "" };
                format!("{file}:{line}:{mark}{}{mark}", shorten(text, MAX_LINE))
            }
            _ => file,
        }
    };
    let lines: Lines = matches.items.iter().map(line).collect();
    let note = match lines.count() {
        shown if truncated || shown < matches.total => Some(format!(
            "The search stopped after {shown} matches. Narrow the pattern or the path."
        )),
        0 if skips_ignored => {
            Some("No matches. To search what git ignores too, set include_ignored.".to_owned())
        }
        0 => Some("No matches.".to_owned()),
        _ => None,
    };
    let unread = unreadable.items.first().map(|first| {
        let first = shorten(path.show(first), MAX_PATH);
        format!("Some paths could not be read, such as {first}")
    });
    text(lines.finish(note.into_iter().chain(unread)))
}

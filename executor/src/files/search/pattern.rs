//! A regular expression that matches within one line, in time and memory that have a bound.

use std::ops::Range;

use regex_automata::Input;
use regex_automata::meta::{Cache, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{
    Class, ClassBytes, ClassBytesRange, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look,
    Repetition,
};
use towline_shared::api::search::Search;
use towline_shared::{ApiError, Reason};

/// While it is parsed, a class such as `\w` takes 6 KB.
const MAX_LENGTH: usize = 4096;

const MAX_COMPILED_SIZE: usize = 4 * 1024 * 1024;

/// Compiling recurses on a thread's small stack.
const MAX_NESTING: u32 = 64;

pub(super) struct Pattern {
    exact: Regex,
    /// The same without word boundaries, which are slow in text that is not ASCII.
    loose: Option<Regex>,
}

/// One thread's use of a [`Pattern`].
pub(super) struct Matcher<'a> {
    pattern: &'a Pattern,
    exact: Cache,
    loose: Option<Cache>,
}

impl Pattern {
    /// Blocks.
    pub(super) fn new(text: &str, request: &Search) -> Result<Self, ApiError> {
        if text.len() > MAX_LENGTH {
            return Err(invalid(format_args!("it is over {MAX_LENGTH} bytes")));
        }
        let escaped = request.literal.then(|| regex_syntax::escape(text));
        let parsed = ParserBuilder::new()
            .case_insensitive(request.ignore_case)
            .utf8(false)
            .nest_limit(MAX_NESTING)
            .build()
            .parse(escaped.as_deref().unwrap_or(text))
            .map_err(|cause| {
                invalid(format_args!(
                    "{cause}\nTo search for the text as it is, set literal"
                ))
            })?;
        let has_boundaries = parsed.properties().look_set().contains_word_unicode();
        Ok(Self {
            exact: compile(&parsed, true)?,
            loose: (has_boundaries.then(|| compile(&parsed, false))).transpose()?,
        })
    }

    /// In bytes. At worst, matching takes time in proportion to this for each byte of text.
    pub(super) fn size(&self) -> usize {
        self.exact.memory_usage()
    }

    pub(super) fn matcher(&self) -> Matcher<'_> {
        Matcher {
            pattern: self,
            exact: self.exact.create_cache(),
            loose: self.loose.as_ref().map(Regex::create_cache),
        }
    }
}

impl Matcher<'_> {
    /// A place in the first of the lines that may match, or at its end.
    pub(super) fn candidate(&mut self, lines: &[u8], within: Range<usize>) -> Option<usize> {
        let (regex, cache) = match (&self.pattern.loose, &mut self.loose) {
            (Some(loose), Some(cache)) => (loose, cache),
            _ => (&self.pattern.exact, &mut self.exact),
        };
        let found = regex.search_half_with(cache, &Input::new(lines).span(within));
        found.map(|end| end.offset())
    }

    /// Where the first match begins. Anchors and word boundaries also see the rest of `line`.
    pub(super) fn find(&mut self, line: &[u8], within: Range<usize>) -> Option<usize> {
        let input = Input::new(line).span(within);
        let found = self.pattern.exact.search_with(&mut self.exact, &input);
        found.map(|found| found.start())
    }
}

fn compile(parsed: &Hir, keeps_boundaries: bool) -> Result<Regex, ApiError> {
    // Each group that captures would take room for each of the automaton's states.
    let config = Regex::config()
        .which_captures(WhichCaptures::Implicit)
        .utf8_empty(false)
        .nfa_size_limit(Some(MAX_COMPILED_SIZE));
    let built = Regex::builder()
        .configure(config)
        .build_from_hir(&within_a_line(parsed, keeps_boundaries)?);
    built.map_err(|_| invalid("it is too large once compiled; repeat less, as with + for {1,500}"))
}

/// What cannot match a line feed can be run over many lines at once.
fn within_a_line(parsed: &Hir, keeps_boundaries: bool) -> Result<Hir, ApiError> {
    let one = |part: &Hir| within_a_line(part, keeps_boundaries);
    let each = |parts: &[Hir]| parts.iter().map(one).collect::<Result<_, _>>();
    Ok(match parsed.kind() {
        HirKind::Literal(text) if text.0.contains(&b'\n') => {
            return Err(invalid(
                "it has a line break, but each line is searched by itself; search for one line",
            ));
        }
        HirKind::Empty | HirKind::Literal(_) => parsed.clone(),
        HirKind::Class(Class::Unicode(class)) => {
            let mut class = class.clone();
            class.difference(&ClassUnicode::new([ClassUnicodeRange::new('\n', '\n')]));
            Hir::class(Class::Unicode(class))
        }
        HirKind::Class(Class::Bytes(class)) => {
            let mut class = class.clone();
            class.difference(&ClassBytes::new([ClassBytesRange::new(b'\n', b'\n')]));
            Hir::class(Class::Bytes(class))
        }
        HirKind::Look(Look::Start | Look::StartLF) => Hir::look(Look::StartCRLF),
        HirKind::Look(Look::End | Look::EndLF) => Hir::look(Look::EndCRLF),
        HirKind::Look(Look::StartCRLF | Look::EndCRLF) => parsed.clone(),
        HirKind::Look(_) if keeps_boundaries => parsed.clone(),
        HirKind::Look(_) => Hir::empty(),
        HirKind::Repetition(repetition) => Hir::repetition(Repetition {
            sub: Box::new(one(&repetition.sub)?),
            ..*repetition
        }),
        HirKind::Capture(group) => one(&group.sub)?,
        HirKind::Concat(parts) => Hir::concat(each(parts)?),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)?),
    })
}

fn invalid(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(Reason::InvalidPattern, format!("invalid pattern: {cause}"))
}

//! Reading a TOML file that may hold secrets. An error gives the line and the cause, and quotes no value.

use anyhow::anyhow;
use serde::de::DeserializeOwned;

pub(crate) struct TomlFile(String);

impl TomlFile {
    pub(crate) fn new(text: &str) -> Self {
        // TOML keeps the carriage returns in a multi-line string.
        Self(text.replace("\r\n", "\n"))
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        toml::from_str(&self.0).map_err(|error| {
            let (cause, at) = (error.message(), error.span().unwrap_or_default().start);
            // Serde quotes a value of the wrong type.
            let cause = match cause.rsplit_once(", expected ") {
                Some((_, "u32" | "a nonzero u16")) => {
                    "expected a whole number in range, with no quotes".to_owned()
                }
                Some((_, wanted)) if cause.starts_with("invalid ") => format!("expected {wanted}"),
                _ => cause.to_owned(),
            };
            // It comes with text that was copied from a page, and cannot be seen.
            let line = self.0.split('\n').nth(self.line(at) - 1);
            match line.is_some_and(|line| line.contains('\u{a0}')) {
                true => self.mistake(at, format!("a no-break space is in this line; {cause}")),
                false => self.mistake(at, cause),
            }
        })
    }

    /// `at` is an offset in the text.
    pub(crate) fn mistake(&self, at: usize, cause: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("line {}: {cause}", self.line(at))
    }

    fn line(&self, at: usize) -> usize {
        self.0.get(..at).unwrap_or_default().split('\n').count()
    }
}

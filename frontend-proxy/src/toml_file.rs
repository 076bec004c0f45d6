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
            let cause = error.message();
            // Serde quotes a value of the wrong type.
            let cause = match cause.rsplit_once(", expected ") {
                Some((_, wanted)) if cause.starts_with("invalid ") => format!("expected {wanted}"),
                _ => cause.to_owned(),
            };
            self.mistake(error.span().unwrap_or_default().start, cause)
        })
    }

    /// `at` is an offset in the text.
    pub(crate) fn mistake(&self, at: usize, cause: impl std::fmt::Display) -> anyhow::Error {
        let line = self.0.get(..at).unwrap_or_default().split('\n').count();
        anyhow!("line {line}: {cause}")
    }
}

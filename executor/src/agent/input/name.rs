//! The name that an attachment is saved under.

use std::fmt;

/// The longest name that file systems take, less room for a number such as `-4294967295`.
const MAX_BYTES: usize = 255 - 11;

/// Anything longer after the last dot is not an extension worth keeping.
const MAX_EXTENSION: usize = 16;

/// One path component that is safe to save, and to show to an agent in a list.
#[derive(Debug, Clone)]
pub(super) struct SafeName {
    stem: String,
    /// With its dot, or empty.
    extension: String,
}

impl SafeName {
    pub(super) fn new(given: &str) -> Self {
        let last = given.rsplit(['/', '\\']).next().unwrap_or_default();
        // A line break or a tag in a name could end the list of files that the agent is shown.
        let unsafe_in_list =
            |c: char| c.is_control() || matches!(c, '<' | '>' | '\u{2028}' | '\u{2029}');
        let name = last.replace(unsafe_in_list, "_");
        let name = match name.trim() {
            "" | "." | ".." => "file",
            name => name,
        };
        let dot = name
            .rfind('.')
            .filter(|&dot| dot > 0 && name.len() - dot <= MAX_EXTENSION);
        let (stem, extension) = name.split_at(dot.unwrap_or(name.len()));
        // A number goes before the whole of `.tar.gz`, so that tools still know the file.
        let tar = stem.strip_suffix(".tar").filter(|stem| !stem.is_empty());
        let extension = &name[name.len() - extension.len() - tar.map_or(0, |_| ".tar".len())..];
        let stem = tar.unwrap_or(stem);
        Self {
            stem: stem[..stem.floor_char_boundary(MAX_BYTES - extension.len())].to_owned(),
            extension: extension.to_owned(),
        }
    }

    /// The name of the `n`th file so called, counting from 1: `report.pdf`, `report-2.pdf`.
    pub(super) fn numbered(&self, n: u32) -> String {
        match n {
            1 => self.to_string(),
            _ => format!("{}-{n}{}", self.stem, self.extension),
        }
    }
}

impl fmt::Display for SafeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.stem, self.extension)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_second_file_is_numbered_before_its_extension() {
        let second = |name| SafeName::new(name).numbered(2);
        assert_eq!(second("../b/report.pdf"), "report-2.pdf");
        assert_eq!(second(r"C:\Users\me\报告.docx"), "报告-2.docx");
        assert_eq!(second("logs.tar.gz"), "logs-2.tar.gz");
        assert_eq!(second(".env"), ".env-2");
        assert_eq!(second("a/.."), "file-2");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_name_becomes_one_usable_component(
            given in r"([./\\ <\n\x00]|\.tar|\PC|[é字]{0,150}){0,8}",
            n in prop_oneof![Just(1), Just(u32::MAX)],
        ) {
            let name = SafeName::new(&given).numbered(n);
            prop_assert!(!matches!(&*name, "" | "." | "..") && name.len() <= 255, "{name:?}");
            prop_assert!(!name.contains(['/', '\\', '\0', '\n', '<', '>']), "{name:?}");
        }
    }
}

//! UTF-8 that arrives in chunks, which may end inside a character.

/// Makes chunks of bytes end where a character does.
#[derive(Default)]
pub(crate) struct Characters {
    unfinished: Vec<u8>,
}

impl Characters {
    /// What is whole of `chunk` and of what came before it.
    pub(crate) fn add(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.unfinished, chunk].concat();
        self.unfinished = bytes.split_off(whole_characters(&bytes));
        bytes
    }

    /// The start of a character that never ended.
    pub(crate) fn finish(self) -> Vec<u8> {
        self.unfinished
    }
}

/// How much of `bytes` is left without a last character that the next bytes may complete.
pub(crate) fn whole_characters(bytes: &[u8]) -> usize {
    let unfinished = |start: &usize| {
        let error = std::str::from_utf8(&bytes[*start..]).err();
        error.is_some_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len())
        .find(unfinished)
        .unwrap_or(bytes.len())
}

/// How many bytes at the start belong to a character that began before them.
pub(crate) fn leading_fragment(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .take(3)
        .take_while(|&&byte| byte & 0xc0 == 0x80)
        .count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_anywhere_falls_back_to_a_boundary() {
        let text = "aé字😀";
        for cut in 0..=text.len() {
            assert_eq!(
                whole_characters(&text.as_bytes()[..cut]),
                text.floor_char_boundary(cut)
            );
        }
        assert_eq!(whole_characters(b"a\xff"), 2);
    }
}

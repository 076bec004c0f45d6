//! A child's output as text.

/// Turns one output's pieces into text. Bytes that are not UTF-8 become U+FFFD.
#[derive(Default)]
pub(crate) struct Decoder {
    unfinished: Vec<u8>,
}

impl Decoder {
    /// Holds back a last character that the next piece may complete.
    pub(crate) fn push(&mut self, piece: &[u8]) -> String {
        let mut bytes = [&self.unfinished, piece].concat();
        self.unfinished = bytes.split_off(whole_characters(&bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub(crate) fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.unfinished)).into_owned()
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
pub(super) fn leading_fragment(bytes: &[u8]) -> usize {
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

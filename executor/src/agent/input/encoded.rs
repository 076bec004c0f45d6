//! An attachment in JSON, as a data URL or bare base64, decoded a chunk at a time. Line breaks and
//! missing padding are forgiven, as browsers forgive them.

use std::io;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use data_url::DataUrl;
use data_url::forgiving_base64::{self, InvalidBase64};

use crate::agent::text::Text;

/// Space at the end of a URL is dropped. More than this is taken for content.
const MAX_TRAILING_SPACE: usize = 64 * 1024;

pub(super) enum DecodeError {
    Invalid(InvalidBase64),
    Io(io::Error),
}

/// What follows a data URL's comma.
#[derive(Default)]
struct UrlBody {
    /// Its meaning depends on what follows.
    undecided: String,
    has_reached_fragment: bool,
}

#[derive(Default)]
struct Base64 {
    symbols: Vec<u8>,
    decoded: Vec<u8>,
}

/// Gives the content to `write`, and returns the type if it is a data URL. Blocks.
pub(super) fn decode(
    data: &Text,
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<Option<String>, DecodeError> {
    let mut chunks = data.read_plain();
    let mut first = chunks.next().transpose()?.unwrap_or_default();
    let (mut mime_type, mut url, mut base64) = (None, None, Some(Base64::default()));
    if let Some(comma) = memchr::memchr(b',', &first)
        && let Some((said, is_base64)) = read_head(&first[..=comma])
    {
        first = first.slice(comma + 1..);
        (mime_type, url) = (Some(said), Some(UrlBody::default()));
        base64 = base64.filter(|_| is_base64);
    }
    let mut take = |bytes: &[u8]| match &mut base64 {
        Some(base64) => Ok::<_, DecodeError>(write(base64.add(bytes)?)?),
        None => Ok(write(bytes)?),
    };
    for chunk in [Ok(first)].into_iter().chain(chunks) {
        let chunk = chunk?;
        match &mut url {
            Some(url) if !url.leaves_as_it_is(&chunk) => take(&url.add(&chunk))?,
            _ => take(&chunk)?,
        }
    }
    if let Some(url) = url {
        take(&url.finish())?;
    }
    if let Some(base64) = base64 {
        write(&forgiving_base64::decode_to_vec(&base64.symbols)?)?;
    }
    Ok(mime_type)
}

/// The type, and whether base64 follows, if `head` is a data URL up to its comma.
fn read_head(head: &[u8]) -> Option<(String, bool)> {
    // The library shows the second only by what it makes of a body.
    let sample = format!("{}QQ", std::str::from_utf8(head).ok()?);
    let url = DataUrl::process(&sample).ok()?;
    let mime = url.mime_type();
    let is_base64 = url.decode_to_vec().ok()?.0 == b"A";
    Some((format!("{}/{}", mime.type_, mime.subtype), is_base64))
}

impl UrlBody {
    fn leaves_as_it_is(&self, chunk: &[u8]) -> bool {
        self.undecided.is_empty()
            && !self.has_reached_fragment
            && chunk.last().is_none_or(|&last| last > b' ')
            && memchr::memchr2(b'%', b'#', chunk).is_none()
            && memchr::memchr3(b'\t', b'\n', b'\r', chunk).is_none()
    }

    /// `chunk` is of whole characters.
    fn add(&mut self, chunk: &[u8]) -> Vec<u8> {
        if self.has_reached_fragment {
            return Vec::new();
        }
        let mut text = std::mem::take(&mut self.undecided) + &String::from_utf8_lossy(chunk);
        let words = text.trim_end_matches(|c| c <= ' ').len();
        let open_escape = (words.saturating_sub(2)..words).find(|&at| text.as_bytes()[at] == b'%');
        if text.len() - words <= MAX_TRAILING_SPACE {
            self.undecided = text.split_off(open_escape.unwrap_or(words));
        }
        // A last letter keeps any space before it from being dropped.
        let (mut bytes, has_fragment) = percent_decode(&(text + "x"));
        self.has_reached_fragment = has_fragment;
        bytes.truncate(bytes.len() - usize::from(!has_fragment));
        bytes
    }

    fn finish(self) -> Vec<u8> {
        match self.has_reached_fragment {
            true => Vec::new(),
            false => percent_decode(&self.undecided).0,
        }
    }
}

/// The bytes, and whether a fragment ended them.
fn percent_decode(body: &str) -> (Vec<u8>, bool) {
    let url = format!("data:,{body}");
    let url = DataUrl::process(&url).expect("it has the scheme and a comma");
    let (bytes, fragment) = url.decode_to_vec().expect("only base64 can be invalid");
    (bytes, fragment.is_some())
}

impl Base64 {
    /// Decodes all but the last few symbols, among which padding may be. The forgiving decoder is
    /// several times slower, so it gets only those, and whatever has a fault.
    fn add(&mut self, more: &[u8]) -> Result<&[u8], InvalidBase64> {
        self.symbols.extend_from_slice(more);
        if !self.decode_start() {
            self.symbols.retain(|byte| !byte.is_ascii_whitespace());
            if !self.decode_start() {
                self.decoded = forgiving_base64::decode_to_vec(&self.symbols)?;
                self.symbols.clear();
            }
        }
        Ok(&self.decoded)
    }

    fn decode_start(&mut self) -> bool {
        let count = self.symbols.len().saturating_sub(4) / 4 * 4;
        self.decoded.resize(count / 4 * 3, 0);
        let decoded =
            BASE64_STANDARD_NO_PAD.decode_slice(&self.symbols[..count], &mut self.decoded);
        decoded.map(|_| self.symbols.drain(..count)).is_ok()
    }
}

impl From<io::Error> for DecodeError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<InvalidBase64> for DecodeError {
    fn from(error: InvalidBase64) -> Self {
        Self::Invalid(error)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn as_a_whole(data: &str) -> Result<(Vec<u8>, Option<String>), InvalidBase64> {
        let Ok(url) = DataUrl::process(data) else {
            return Ok((forgiving_base64::decode_to_vec(data.as_bytes())?, None));
        };
        let mime = url.mime_type();
        let mime = format!("{}/{}", mime.type_, mime.subtype);
        Ok((url.decode_to_vec()?.0, Some(mime)))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

        #[test]
        fn chunks_decode_as_the_whole_would(
            head in select(&["", "data:,", " DATA:a/b;base64,", "data:a#,"][..]),
            before in prop_oneof![Just(0), 65_500..65_540_usize],
            rest in r"([A-D/]{1,4}|[A-D]{4}|[ \n]|%41|%2[bB0]){0,12}[%#é\x01=]?[A4]{0,2}={0,2}[ \n\x01]{0,2}",
        ) {
            let (data, mut content) = (format!("{head}{}{rest}", "Q".repeat(before)), Vec::new());
            let decoded = decode(&Text::from(&*data), |bytes| io::Write::write_all(&mut content, bytes));
            let decoded = decoded.map(|mime| (content, mime)).map_err(|error| match error {
                DecodeError::Invalid(error) => error.to_string(),
                DecodeError::Io(error) => panic!("{error}"),
            });
            prop_assert!(decoded == as_a_whole(&data).map_err(|error| error.to_string()));
        }
    }
}

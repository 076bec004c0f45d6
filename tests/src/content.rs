//! Things to send.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;

pub const KB: usize = 1024;
pub const MB: usize = 1024 * KB;

pub(crate) const BOUNDARY: &str = "a-boundary-that-no-content-holds";

/// Random bytes, different at each call.
pub fn noise(size: usize) -> Bytes {
    // A repeated block is quick in a debug build. Its length is prime, so a chunk that is lost,
    // doubled or moved still shows.
    let mut block = vec![0_u8; size.clamp(1, 8191)];
    rand::fill(&mut block[..]);
    Bytes::from(block.repeat(size.div_ceil(block.len()))).slice(..size)
}

pub fn data_url(mime_type: &str, content: impl AsRef<[u8]>) -> String {
    format!("data:{mime_type};base64,{}", STANDARD.encode(content))
}

/// The body of a form, with its fields in the order given. See [`Call::form`](crate::Call::form).
pub fn multipart(fields: &[(&str, &[u8])]) -> Bytes {
    let mut body = Vec::new();
    for &(name, value) in fields {
        let filename = if name == "file" {
            "; filename=\"local.bin\""
        } else {
            ""
        };
        let disposition = format!("Content-Disposition: form-data; name=\"{name}\"{filename}");
        body.extend_from_slice(format!("--{BOUNDARY}\r\n{disposition}\r\n\r\n").as_bytes());
        body.extend_from_slice(value);
        body.extend_from_slice(b"\r\n");
    }
    body.extend_from_slice(format!("--{BOUNDARY}--\r\n").as_bytes());
    body.into()
}

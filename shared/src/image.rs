//! The four kinds of image that models take.

/// The one whose signature a file starts with, if any.
pub fn media_type(start: &[u8]) -> Option<&'static str> {
    let has = |at: usize, signature: &[u8]| start.get(at..at + signature.len()) == Some(signature);
    let kinds = [
        ("image/png", has(0, b"\x89PNG\r\n\x1a\n")),
        ("image/jpeg", has(0, b"\xff\xd8\xff")),
        ("image/gif", has(0, b"GIF87a") || has(0, b"GIF89a")),
        ("image/webp", has(0, b"RIFF") && has(8, b"WEBPVP8")),
    ];
    kinds.into_iter().find_map(|(kind, is)| is.then_some(kind))
}

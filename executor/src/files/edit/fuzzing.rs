//! Edits, for `fuzz/`.

use std::fs;

use tokio_util::sync::CancellationToken;
use towline_shared::Reason;
use towline_shared::api::edit::Edit;
use towline_shared::text::{BOM, Encoding};

/// A byte of options, and then `old`, `new` and the file with a NUL between. In each encoding, an
/// edit makes what [`model`] does, or leaves the file alone.
pub fn edit(input: &str) {
    let (Some(options), Some(rest)) = (input.bytes().next(), input.get(1..)) else {
        return;
    };
    let [old, new, body] = rest.splitn(3, '\0').collect::<Vec<_>>()[..] else {
        return;
    };
    let edit = Edit {
        old: old.to_owned(),
        new: new.to_owned(),
        all: options & 1 != 0,
    };
    let (encoding, bom) = [
        (Encoding::Utf8, ""),
        (Encoding::Utf8, BOM),
        (Encoding::Utf16Le, BOM),
        (Encoding::Utf16Be, BOM),
    ][usize::from(options >> 1 & 3)];
    // Now and then the body lies across the end of the first chunk that is read.
    let is_padded = options & 0x78 == 0x78 && !old.contains('-');
    let padding = usize::from(is_padded) * (64 * 1024 / encoding.unit() - 8);
    let text = [bom, &"-".repeat(padding), body].concat();

    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    fs::write(file.path(), encoding.encode(&text)).expect("it is writable");
    let edited = super::apply(file.path(), &edit, u64::MAX, &CancellationToken::new());
    let got = edited.map(|it| it.replacements).map_err(|it| it.reason());
    let wanted = match got {
        Err(Reason::InvalidField) => Err(Reason::InvalidField),
        _ => model(&text, &edit),
    };
    assert_eq!(got, wanted.clone().map(|(count, _)| count));
    let after = wanted.map_or(text, |(_, after)| after);
    assert!(fs::read(file.path()).expect("it is there") == encoding.encode(&after));
}

/// The rules in `docs/files.md`, on a text that is held whole. Gives the count and the result.
fn model(text: &str, edit: &Edit) -> Result<(u64, String), Reason> {
    let (old, new) = match edit.old.strip_prefix(BOM) {
        None | Some("") => (&*edit.old, &*edit.new),
        Some(old) => (old, edit.new.strip_prefix(BOM).unwrap_or(&edit.new)),
    };
    let is_exact = old.ends_with('\r');
    let (file, old) = (symbols(text, is_exact), symbols(old, is_exact));
    let is_end = |symbol: &&str| !is_exact && symbol.ends_with('\n');
    let is_at = |at: usize| {
        let is_same = |(a, b): (&&str, &&str)| a == b || (is_end(a) && is_end(b));
        file.len() - at >= old.len() && file[at..].iter().zip(&old).all(is_same)
    };
    match (0..file.len()).filter(|&at| is_at(at)).count() {
        0 => return Err(Reason::NoMatch),
        2.. if !edit.all => return Err(Reason::SeveralMatches),
        _ => {}
    }
    let (mut at, mut count, mut after) = (0, 0, String::new());
    while at < file.len() {
        if is_at(at) {
            let matched_then_all = file[at..at + old.len()].iter().chain(&file);
            after += &match matched_then_all.copied().find(is_end) {
                Some(end) => new.replace("\r\n", "\n").replace('\n', end),
                None => new.to_owned(),
            };
            (at, count) = (at + old.len(), count + 1);
        } else {
            after += file[at];
            at += 1;
        }
    }
    Ok((count, after))
}

/// Its characters. A CRLF is one, unless `is_exact`.
fn symbols(mut text: &str, is_exact: bool) -> Vec<&str> {
    let mut symbols = Vec::new();
    while let Some(first) = text.chars().next() {
        let is_pair = !is_exact && text.starts_with("\r\n");
        let symbol;
        (symbol, text) = text.split_at(first.len_utf8() + usize::from(is_pair));
        symbols.push(symbol);
    }
    symbols
}

//! A file as UTF-8 without its BOM. A library for this would bring every legacy encoding's tables.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::rc::Rc;

use towline_shared::text::{Encoding, strip_bom};

type ByteOrder = fn([u8; 2]) -> u16;

/// Gives the bytes that it yields.
struct Bytes<I>(I);

/// It is UTF-16 only if its BOM says so.
pub(super) fn decoded(mut file: File) -> io::Result<Box<dyn Read>> {
    let mut start = Vec::with_capacity(3);
    (&mut file).take(3).read_to_end(&mut start)?;
    let (unit, skipped): (Option<ByteOrder>, _) = match Encoding::of(&start) {
        Encoding::Utf16Le => (Some(u16::from_le_bytes), 2),
        Encoding::Utf16Be => (Some(u16::from_be_bytes), 2),
        Encoding::Utf8 => (None, start.len() - strip_bom(&start).len()),
    };
    start.drain(..skipped);
    let rest = Cursor::new(start).chain(file);
    let Some(unit) = unit else {
        return Ok(Box::new(rest));
    };
    let (mut rest, failure) = (BufReader::new(rest), Rc::new(Cell::new(None)));
    let noted = failure.clone();
    let units = std::iter::from_fn(move || {
        let mut pair = [0; 2];
        match rest.read_exact(&mut pair) {
            Ok(()) => return Some(unit(pair)),
            Err(end) if end.kind() == io::ErrorKind::UnexpectedEof => {}
            Err(cause) => noted.set(Some(cause)),
        }
        None
    });
    let bytes = char::decode_utf16(units).flat_map(|character| {
        let (character, mut utf8) = (character.unwrap_or(char::REPLACEMENT_CHARACTER), [0; 4]);
        let length = character.encode_utf8(&mut utf8).len();
        utf8.into_iter().take(length).map(Ok)
    });
    let failed = std::iter::from_fn(move || failure.take().map(Err));
    Ok(Box::new(Bytes(bytes.chain(failed))))
}

impl<I: Iterator<Item = io::Result<u8>>> Read for Bytes<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = 0;
        for (place, byte) in buffer.iter_mut().zip(&mut self.0) {
            (*place, count) = (byte?, count + 1);
        }
        Ok(count)
    }
}

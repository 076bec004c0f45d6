//! gzip that compresses nothing, and so holds nothing.

use std::io::{self, Write};

use flate2::Crc;

/// Deflate, with no name and no time, from Unix.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3];

pub(super) struct Stored<W> {
    out: W,
    checksum: Crc,
}

impl<W: Write> Stored<W> {
    pub(super) fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&HEADER)?;
        let checksum = Crc::new();
        Ok(Self { out, checksum })
    }

    pub(super) fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    pub(super) fn finish(mut self) -> io::Result<W> {
        self.block(&[], true)?;
        let trailer = [self.checksum.sum(), self.checksum.amount()].map(u32::to_le_bytes);
        self.out.write_all(trailer.as_flattened())?;
        Ok(self.out)
    }

    fn block(&mut self, bytes: &[u8], is_last: bool) -> io::Result<()> {
        let [low, high] = (bytes.len() as u16).to_le_bytes();
        let head = [is_last.into(), low, high, !low, !high];
        self.out.write_all(&head)?;
        self.out.write_all(bytes)
    }
}

impl<W: Write> Write for Stored<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(u16::MAX.into())];
        self.block(bytes, false)?;
        self.checksum.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::read::GzDecoder;

    use super::*;

    #[test]
    fn it_is_one_whole_gzip() {
        for size in [0, 1, 65_535, 200_000] {
            let content = Vec::from_iter((0..size).map(|n| (n % 251) as u8));
            let (mut packed, mut unpacked) = (Vec::new(), Vec::new());
            let mut gzip = Stored::new(&mut packed).unwrap();
            gzip.write_all(&content).unwrap();
            gzip.finish().unwrap();
            let mut decoder = GzDecoder::new(&packed[..]);
            decoder.read_to_end(&mut unpacked).unwrap();
            assert!(unpacked == content);
        }
    }
}

//! Writing gzip without spending time on bytes that will not shrink.

use std::io::{self, Write};

use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};

/// Deflate, with no name and no time, from Unix.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3];

/// Each is judged as a whole.
const PIECE: usize = 32 * 1024;

/// One member, since Python's `tarfile` reads no second from a stream. Without
/// [`finish`](Self::finish) it has no end.
pub struct Compressor<W> {
    out: W,
    piece: Vec<u8>,
    level: Compression,
    deflate: DeflateEncoder<Vec<u8>>,
    crc: Crc,
}

impl<W: Write> Compressor<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&HEADER)?;
        let level = Compression::default();
        Ok(Self {
            out,
            piece: Vec::with_capacity(PIECE),
            level,
            deflate: DeflateEncoder::new(Vec::new(), level),
            crc: Crc::new(),
        })
    }

    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.compress_piece()?;
        self.out.write_all(&self.deflate.finish()?)?;
        self.out.write_all(&self.crc.sum().to_le_bytes())?;
        self.out.write_all(&self.crc.amount().to_le_bytes())?;
        self.out.flush().map(|()| self.out)
    }

    fn compress_piece(&mut self) -> io::Result<()> {
        let level = match looks_random(&self.piece) {
            true => Compression::none(),
            false => Compression::default(),
        };
        if level != self.level {
            // A flush ends on a whole byte, where another encoder's blocks can follow.
            self.deflate.flush()?;
            self.pass_on()?;
            (self.level, self.deflate) = (level, DeflateEncoder::new(Vec::new(), level));
        }
        self.crc.update(&self.piece);
        self.deflate.write_all(&self.piece)?;
        self.piece.clear();
        self.pass_on()
    }

    fn pass_on(&mut self) -> io::Result<()> {
        self.out.write_all(self.deflate.get_ref())?;
        self.deflate.get_mut().clear();
        Ok(())
    }
}

impl<W: Write> Write for Compressor<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.piece.len() == PIECE {
            self.compress_piece()?;
        }
        let count = bytes.len().min(PIECE - self.piece.len());
        self.piece.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.compress_piece()?;
        self.deflate.flush()?;
        self.pass_on()?;
        self.out.flush()
    }
}

/// Whether two of its bytes are hardly more often alike than by chance, as in what is compressed
/// or encrypted already.
fn looks_random(bytes: &[u8]) -> bool {
    // Odd, so that it does not fall in step with records.
    const STRIDE: usize = 15;
    let mut counts = [0_usize; 256];
    let (mut sampled, mut alike) = (0, 0);
    for &byte in bytes.iter().step_by(STRIDE) {
        alike += counts[usize::from(byte)];
        counts[usize::from(byte)] += 1;
        sampled += 1;
    }
    let by_chance = sampled * sampled / 2 / counts.len();
    alike < by_chance + by_chance / 4
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    use std::io::Read;

    use flate2::read::GzDecoder;

    use super::*;

    fn noise(size: usize) -> Vec<u8> {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        (0..size).map(|at| hasher.hash_one(at) as u8).collect()
    }

    #[test]
    fn text_shrinks_and_noise_is_stored_in_one_member() {
        let (text, noise) = (include_bytes!("compress.rs").repeat(40), noise(5 * PIECE));
        assert!(looks_random(&noise[..PIECE]) && !looks_random(&text[..PIECE]));
        for parts in [&[][..], &[&noise], &[&text, &noise, &text, &noise]] {
            let (mut packed, mut plain) = (Vec::new(), Vec::new());
            let mut gzip = Compressor::new(&mut packed).unwrap();
            for part in parts {
                gzip.write_all(part).unwrap();
                plain.extend_from_slice(part);
            }
            gzip.finish().unwrap();
            let mut unpacked = Vec::new();
            let mut member = GzDecoder::new(&packed[..]);
            member.read_to_end(&mut unpacked).unwrap();
            assert!(unpacked == plain);
            assert!(packed.len() < parts.len().div_ceil(2) * (noise.len() + PIECE) + 100);
        }
    }
}

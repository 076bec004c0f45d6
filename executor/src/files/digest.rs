//! A digest that an upload's content must have.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256, SHA512};
use towline_shared::{ApiError, Reason};

use super::os_error::OnPath;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Algorithm {
    name: &'static str,
    hash: &'static aws_lc_rs::digest::Algorithm,
}

#[derive(Debug, Clone)]
pub(crate) struct Digest {
    algorithm: Algorithm,
    expected: Vec<u8>,
}

impl Algorithm {
    const SHA256: Self = Self {
        name: "SHA-256",
        hash: &SHA256,
    };
    const SHA512: Self = Self {
        name: "SHA-512",
        hash: &SHA512,
    };

    /// In any letter case.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let mut known = [Self::SHA256, Self::SHA512].into_iter();
        known.find(|algorithm| algorithm.name.eq_ignore_ascii_case(name))
    }
}

impl Digest {
    /// `None` if `expected` has the wrong length.
    pub(crate) fn new(algorithm: Algorithm, expected: Vec<u8>) -> Option<Self> {
        (expected.len() == algorithm.hash.output_len()).then_some(Self {
            algorithm,
            expected,
        })
    }

    /// The option `sha256`, in hex. Empty means not given.
    pub(crate) fn parse_sha256(text: &str) -> Result<Option<Self>, ApiError> {
        if text.is_empty() {
            return Ok(None);
        }
        let digest = hex::decode(text.trim()).ok();
        let digest = digest.and_then(|bytes| Self::new(Algorithm::SHA256, bytes));
        let invalid = || ApiError::invalid_parameter("invalid sha256: expected 64 hex digits");
        digest.map(Some).ok_or_else(invalid)
    }

    /// Reads the content back, so that the digest is of what is on the disk. Blocks.
    pub(super) fn check(&self, path: &Path, content: &File) -> Result<(), ApiError> {
        let found = self.compute(content).on("read back", path)?;
        if found.as_ref() == self.expected {
            return Ok(());
        }
        let (found, expected) = (hex::encode(found), hex::encode(&self.expected));
        let name = self.algorithm.name;
        let message = format!("the content's {name} is {found}, not {expected}");
        Err(ApiError::new(Reason::DigestMismatch, message))
    }

    fn compute(&self, file: &File) -> io::Result<aws_lc_rs::digest::Digest> {
        let mut digest = Context::new(self.algorithm.hash);
        let (mut buffer, mut position) = (vec![0; 64 * 1024], 0);
        loop {
            match file.read_at(&mut buffer, position)? {
                0 => return Ok(digest.finish()),
                count => {
                    digest.update(&buffer[..count]);
                    position += count as u64;
                }
            }
        }
    }
}

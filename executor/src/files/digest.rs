//! A digest that an upload's content must have.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use aws_lc_rs::digest::{Algorithm, Context, SHA256, SHA512};
use data_url::forgiving_base64;
use http::HeaderMap;
use towline_shared::{ApiError, Reason};

use super::OnPath;

/// Those of RFC 9530, and the older one of RFC 3230. With no coding and no range, all three are
/// digests of the body.
const HEADERS: [&str; 3] = ["content-digest", "repr-digest", "digest"];

static ALGORITHMS: [(&str, &Algorithm); 2] = [("SHA-256", &SHA256), ("SHA-512", &SHA512)];

#[derive(Debug, Clone)]
pub(super) struct Digest {
    name: &'static str,
    algorithm: &'static Algorithm,
    expected: Vec<u8>,
}

impl Digest {
    /// The option `sha256`, in hex. Empty means not given.
    pub(super) fn parse_sha256(text: &str) -> Result<Option<Self>, ApiError> {
        if text.is_empty() {
            return Ok(None);
        }
        let digest = hex::decode(text.trim()).ok();
        let digest = digest.and_then(|bytes| Self::new(ALGORITHMS[0], bytes));
        let invalid = || ApiError::invalid_parameter("invalid sha256: expected 64 hex digits");
        digest.map(Some).ok_or_else(invalid)
    }

    /// Each header must offer an algorithm that is known here. Others beside it are not needed.
    pub(super) fn from_headers(headers: &HeaderMap) -> Result<Vec<Self>, ApiError> {
        let given = HEADERS.iter().filter(|&&name| headers.contains_key(name));
        let read = |&name: &&str| {
            let lists = headers.get_all(name).into_iter();
            let members = lists.flat_map(|list| list.to_str().unwrap_or_default().split(','));
            let mut known = members.filter_map(|member| {
                let (key, value) = member.trim().split_once('=')?;
                let mut algorithms = ALGORITHMS.into_iter();
                let found = algorithms.find(|(name, _)| name.eq_ignore_ascii_case(key))?;
                Some((found, value.trim_matches(':')))
            });
            let digest = known.next().and_then(|(algorithm, value)| {
                let bytes = forgiving_base64::decode_to_vec(value.as_bytes()).ok()?;
                Self::new(algorithm, bytes)
            });
            digest.ok_or_else(|| {
                ApiError::invalid_parameter(format!(
                    "invalid {name}: expected sha-256=:BASE64: or sha-512=:BASE64:"
                ))
            })
        };
        given.map(read).collect()
    }

    fn new(
        (name, algorithm): (&'static str, &'static Algorithm),
        expected: Vec<u8>,
    ) -> Option<Self> {
        (expected.len() == algorithm.output_len()).then_some(Self {
            name,
            algorithm,
            expected,
        })
    }

    /// Reads the content back, so that the digest is of what is on the disk. Blocks.
    pub(super) fn check(&self, path: &Path, content: &File) -> Result<(), ApiError> {
        let found = self.compute(content).on("read back", path)?;
        if found.as_ref() == self.expected {
            return Ok(());
        }
        let (found, expected) = (hex::encode(found), hex::encode(&self.expected));
        let message = format!("the content's {} is {found}, not {expected}", self.name);
        Err(ApiError::new(Reason::DigestMismatch, message))
    }

    fn compute(&self, file: &File) -> io::Result<aws_lc_rs::digest::Digest> {
        let mut digest = Context::new(self.algorithm);
        let (mut buffer, mut position) = (vec![0; 256 * 1024], 0);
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

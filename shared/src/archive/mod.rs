//! A directory as a streamed tar, for the executor and the command alike. Everything here blocks.

mod gzip;
mod pack;
mod pax;
mod root;
mod unpack;

use std::path::PathBuf;
use std::{fmt, io};

pub use pack::pack;
pub use unpack::{Rules, Unpacked, unpack};

use crate::units::show_size;

/// The key of a global header by which a packer that has failed says why, before it breaks off.
const FAILURE_KEY: &str = "TOWLINE.failure";

#[derive(Debug)]
pub enum Error {
    /// The entry of that name may not be unpacked, for that reason.
    Refused(PathBuf, &'static str),
    /// It is no whole archive.
    Invalid(io::Error),
    /// It unpacks to more than that many bytes.
    TooLarge(u64),
    /// That path could not be written.
    Disk(PathBuf, io::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(name, why) => write!(f, "the entry {name:?} is refused: {why}"),
            Self::Invalid(cause) => write!(
                f,
                "the archive is not a whole tar: {}",
                cause.to_string().escape_debug()
            ),
            Self::TooLarge(limit) => write!(
                f,
                "the archive unpacks to over the limit of {}",
                show_size(*limit)
            ),
            Self::Disk(path, cause) => write!(f, "cannot write {path:?}: {cause}"),
        }
    }
}

impl std::error::Error for Error {}

//! A directory as a streamed tar, for the executor and the command alike. Everything here blocks.

mod compare;
mod compress;
mod directories;
mod entries;
mod filter;
mod gzip;
mod manifest;
mod pack;
mod pax;
mod replacements;
mod report;
mod root;
mod selection;
mod unpack;

use std::path::PathBuf;
use std::{fmt, io};

pub use compare::Target;
pub use compress::Compressor;
pub use entries::find_unreadable;
pub use filter::Filter;
pub use gzip::decompressed;
pub use manifest::{Lister, MAX_MANIFEST, Record, Records};
pub use pack::{CHUNK_SIZE, Packer, ReportTo, pack};
pub use report::Report;
pub use selection::Selection;
pub use unpack::{Rules, Unpacked, check, unpack};

use crate::units::show_size;

#[derive(Debug)]
pub enum Error {
    /// The entry of that name may not be unpacked, for that reason.
    Refused(PathBuf, &'static str),
    /// It is no whole archive.
    Invalid(io::Error),
    /// Its packer says that it could not read everything, and why.
    Incomplete(String),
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
            Self::Incomplete(why) => write!(f, "the archive is incomplete: {why}"),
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

//! The protocol's primitive types. Reading one gives `None` if the packet is cut short.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The rest of a packet.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    pub(super) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub(super) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub(super) fn position(&mut self) -> Option<(&'a [u8], u64)> {
        Some((self.string()?, self.u64()?))
    }

    pub(super) fn ids(&mut self) -> Option<Vec<u32>> {
        let (ids, rest) = self.string()?.as_chunks();
        let ids = ids.iter().copied().map(u32::from_be_bytes);
        rest.is_empty().then(|| ids.collect())
    }

    pub(super) fn path(&mut self) -> Option<&'a Path> {
        Some(Path::new(OsStr::from_bytes(self.string()?)))
    }

    pub(super) fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()? as usize;
        self.0.split_off(..length)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }
}

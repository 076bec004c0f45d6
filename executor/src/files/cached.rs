//! Reading what the kernel already has in memory, on the tunnel's own thread.
//!
//! A trip to the disk's threads costs more than all the rest of a small download. Each call here
//! either finishes without waiting for a disk or a network, or gives up.

use std::fs::{File, Metadata};
use std::io::IoSliceMut;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use parking_lot::RwLock;
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags, makedev, openat2, statx,
};
use rustix::io::{ReadWriteFlags, preadv2};

use super::open::ALWAYS;

/// The magic numbers of ext4, XFS and Btrfs, which open a cached file without waiting. overlayfs is
/// not among them: it opens the file in the layer beneath, which may be FUSE or NFS.
const LOCAL: [u64; 3] = [0xef53, 0x5846_5342, 0x9123_683e];
const TMPFS: u64 = 0x0102_1994;

const MAX_DEVICES: usize = 64;

/// The devices that have been found to be local. Asking can itself wait, so only [`learn`] does.
static DEVICES: RwLock<Vec<(u64, Medium)>> = RwLock::new(Vec::new());

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Medium {
    Memory,
    LocalDisk,
}

/// What `file` is on, if that is local. Blocks.
pub(super) fn learn(file: &File, metadata: &Metadata) -> Option<Medium> {
    let medium = match rustix::fs::fstatfs(file).ok()?.f_type as u64 {
        TMPFS => Some(Medium::Memory),
        other => LOCAL.contains(&other).then_some(Medium::LocalDisk),
    };
    let mut devices = DEVICES.write();
    devices.retain(|&(device, _)| device != metadata.dev());
    devices.truncate(MAX_DEVICES - 1);
    devices.splice(..0, medium.map(|medium| (metadata.dev(), medium)));
    medium
}

/// A regular file on a local device, if every name on its path is cached.
pub(super) fn open(path: &Path) -> Option<(File, Metadata, Medium)> {
    let resolve = |flags| openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED).ok();
    // Looked at unopened first, since opening a FIFO or a device has effects.
    let place = resolve(OFlags::PATH | OFlags::CLOEXEC)?;
    let found = statx(
        &place,
        c"",
        AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC,
        StatxFlags::TYPE,
    )
    .ok()?;
    let device = makedev(found.stx_dev_major, found.stx_dev_minor);
    let (_, medium) = *DEVICES.read().iter().find(|&&(known, _)| known == device)?;
    FileType::from_raw_mode(found.stx_mode.into())
        .is_file()
        .then_some(())?;
    let file = File::from(resolve(OFlags::RDONLY | ALWAYS)?);
    let metadata = file
        .metadata()
        .ok()
        .filter(|opened| opened.is_file() && opened.dev() == device)?;
    Some((file, metadata, medium))
}

/// Up to `size` bytes at `position`, if at least one is in memory.
pub(super) fn read(file: &File, medium: Medium, position: u64, size: usize) -> Option<Vec<u8>> {
    let mut bytes;
    match medium {
        Medium::Memory => {
            bytes = Vec::with_capacity(size);
            rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), position).ok()?;
            bytes.truncate(size);
        }
        Medium::LocalDisk => {
            bytes = vec![0; size];
            let count = preadv2(
                file,
                &mut [IoSliceMut::new(&mut bytes)],
                position,
                ReadWriteFlags::NOWAIT,
            )
            .ok()?;
            bytes.truncate(count);
        }
    }
    Some(bytes).filter(|bytes| !bytes.is_empty())
}

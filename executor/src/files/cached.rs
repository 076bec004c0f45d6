//! Reading what the kernel already has in memory, on the tunnel's own thread.
//!
//! A trip to the disk's threads costs more than all the rest of a small download. Each call here
//! either finishes without waiting for a disk or a network, or gives up.

use std::fs::{File, Metadata};
use std::io::IoSliceMut;
use std::os::fd::AsFd;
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

const MAX_MOUNTS: usize = 64;

/// `STATX_MNT_ID_UNIQUE`, which kernels before Linux 6.8 ignore.
const UNIQUE_MOUNT_ID: StatxFlags = StatxFlags::from_bits_retain(0x4000);

/// The mounts that have been found to be local. Asking can itself wait, so only [`learn`] does.
static MOUNTS: RwLock<Vec<(Mount, Medium)>> = RwLock::new(Vec::new());

/// A device's number is not enough: once a tmpfs is unmounted, FUSE can be given its number.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Mount {
    device: u64,
    id: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Medium {
    Memory,
    LocalDisk,
}

/// What `file` is on, if that is local. Blocks.
pub(super) fn learn(file: &File) -> Option<Medium> {
    let medium = match rustix::fs::fstatfs(file).ok()?.f_type as u64 {
        TMPFS => Some(Medium::Memory),
        other => LOCAL.contains(&other).then_some(Medium::LocalDisk),
    };
    if let Some((_, mount)) = identify(file) {
        let mut mounts = MOUNTS.write();
        mounts.retain(|&(known, _)| known != mount);
        mounts.truncate(MAX_MOUNTS - 1);
        mounts.splice(..0, medium.map(|medium| (mount, medium)));
    }
    medium
}

/// What `file` is and where, without asking a remote file system.
fn identify(file: impl AsFd) -> Option<(FileType, Mount)> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let found = statx(file, c"", flags, StatxFlags::TYPE | UNIQUE_MOUNT_ID).ok()?;
    let mount = Mount {
        device: makedev(found.stx_dev_major, found.stx_dev_minor),
        id: found.stx_mnt_id,
    };
    Some((FileType::from_raw_mode(found.stx_mode.into()), mount))
}

/// A regular file on a local device, if every name on its path is cached.
pub(super) fn open(path: &Path) -> Option<(File, Metadata, Medium)> {
    let resolve = |flags| openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED).ok();
    // Looked at unopened first, since opening a FIFO or a device has effects.
    let place = resolve(OFlags::PATH | OFlags::CLOEXEC)?;
    let (_, mount) = identify(&place).filter(|(kind, _)| kind.is_file())?;
    let (_, medium) = *MOUNTS.read().iter().find(|&&(known, _)| known == mount)?;
    let file = File::from(resolve(OFlags::RDONLY | ALWAYS)?);
    let metadata = file
        .metadata()
        .ok()
        .filter(|opened| opened.is_file() && opened.dev() == mount.device)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_learnt_local_mount_is_opened_without_a_thread() {
        let in_memory = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
        std::fs::write(&in_memory, "text").unwrap();
        assert_eq!(learn(in_memory.as_file()), Some(Medium::Memory));
        let place = in_memory.path().canonicalize().unwrap();
        // Before Linux 5.12, no path can be resolved from the cache alone.
        let is_possible =
            openat2(CWD, "/", OFlags::PATH, Mode::empty(), ResolveFlags::CACHED).is_ok();
        let content = open(&place).and_then(|(file, _, medium)| read(&file, medium, 1, 9));
        assert_eq!(content, is_possible.then(|| b"ext".to_vec()));

        let other = Path::new("/proc/version");
        assert_eq!(learn(&File::open(other).unwrap()), None);
        assert!(open(other).is_none());
    }
}

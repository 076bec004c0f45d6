//! A directory's names in byte order, a page at a time. Everything here blocks.
//!
//! The kernel gives names in no order, so finding the next page means reading them all. To keep a
//! whole listing from being quadratic, a large directory's names are kept for its later pages.

use std::collections::BinaryHeap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{Dir, Stat, fstat};
use rustix::io::Result;

use crate::task::{self, OwnedTask};
use crate::users::User;

/// The names that are sorted in memory at once. A directory with fewer gets no index.
const RUN: usize = if cfg!(test) { 64 } else { 32 * 1024 };
const BLOCK: usize = if cfg!(test) { 8 } else { 256 };

const KEEP_FOR: Duration = Duration::from_secs(60);
const MAX_KEPT: usize = 4;

/// Oldest first.
static KEPT: Mutex<Vec<Kept>> = Mutex::new(Vec::new());

struct Kept {
    directory: Stat,
    index: Weak<Index>,
    /// Owns the index until its time is up.
    _holder: OwnedTask,
}

/// Names in an unnamed temporary file. Each block is sorted, and overlaps few others.
struct Index {
    file: File,
    blocks: Vec<Block>,
}

struct Block {
    first: OsString,
    last: OsString,
    offset: u64,
    length: usize,
}

/// The lowest `count` names above `floor`, of those offered so far.
struct Lowest<'a> {
    floor: &'a OsStr,
    count: usize,
    names: BinaryHeap<OsString>,
}

/// The first `count` names above `floor`, in order. `go_on` is asked before each name is read.
pub(super) fn first(
    directory: &OwnedFd,
    floor: &OsStr,
    count: usize,
    go_on: impl Fn() -> Result<()>,
) -> Result<Vec<OsString>> {
    let stat = fstat(directory)?;
    // A listing never starts from an index, since some file systems' times are coarse or fixed.
    if !floor.is_empty()
        && let Some(index) = find(&stat)
        && let Ok(names) = index.first(Lowest::new(floor, count))
    {
        return Ok(names);
    }
    KEPT.lock().retain(|kept| !kept.is_of(&stat));

    let (mut lowest, mut run) = (Lowest::new(floor, count), Vec::new());
    // A sandbox may have no room for temporary files. Its listings are then only slower.
    let mut index: Option<io::Result<Index>> = None;
    for entry in Dir::read_from(directory)? {
        go_on()?;
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        lowest.offer(name);
        run.push(name.to_owned());
        if run.len() == RUN {
            let so_far = index.unwrap_or_else(Index::new);
            index = Some(so_far.and_then(|index| index.with(&mut run)));
            run.clear();
        }
    }
    if let Some(Ok(index)) = index
        && let Ok(index) = index.with(&mut run)
    {
        keep(stat, index);
    }
    Ok(lowest.into_sorted())
}

fn find(directory: &Stat) -> Option<Arc<Index>> {
    let changed = |stat: &Stat| (stat.st_ctime, stat.st_ctime_nsec);
    let all = KEPT.lock();
    let kept = all.iter().find(|kept| kept.is_of(directory))?;
    (changed(&kept.directory) == changed(directory)).then(|| kept.index.upgrade())?
}

fn keep(directory: Stat, mut index: Index) {
    index.blocks.sort_unstable_by(|a, b| a.first.cmp(&b.first));
    let index = Arc::new(index);
    let kept = Kept {
        directory,
        index: Arc::downgrade(&index),
        _holder: task::after(KEEP_FOR, move || drop(index)).owned(),
    };
    let mut all = KEPT.lock();
    if all.len() == MAX_KEPT {
        all.remove(0);
    }
    all.push(kept);
}

impl Kept {
    fn is_of(&self, directory: &Stat) -> bool {
        (self.directory.st_dev, self.directory.st_ino) == (directory.st_dev, directory.st_ino)
    }
}

impl Index {
    fn new() -> io::Result<Self> {
        Ok(Self {
            file: User::own().run(tempfile::tempfile)?,
            blocks: Vec::new(),
        })
    }

    fn with(mut self, run: &mut [OsString]) -> io::Result<Self> {
        run.sort_unstable();
        for names in run.chunks(BLOCK) {
            let joined = names.join("/".as_ref());
            self.blocks.push(Block {
                first: names[0].clone(),
                last: names[names.len() - 1].clone(),
                offset: self.file.stream_position()?,
                length: joined.len(),
            });
            self.file.write_all(joined.as_bytes())?;
        }
        Ok(self)
    }

    fn first(&self, mut lowest: Lowest) -> io::Result<Vec<OsString>> {
        let (floor, mut joined) = (lowest.floor, Vec::new());
        for block in self.blocks.iter().filter(|block| block.last > floor) {
            if !lowest.has_room_for(&block.first) {
                break;
            }
            joined.resize(block.length, 0);
            self.file.read_exact_at(&mut joined, block.offset)?;
            for name in joined.split(|&byte| byte == b'/') {
                lowest.offer(OsStr::from_bytes(name));
            }
        }
        Ok(lowest.into_sorted())
    }
}

impl<'a> Lowest<'a> {
    fn new(floor: &'a OsStr, count: usize) -> Self {
        Self {
            floor,
            count,
            names: BinaryHeap::new(),
        }
    }

    fn has_room_for(&self, name: &OsStr) -> bool {
        self.names.len() < self.count || self.names.peek().is_some_and(|highest| name < highest)
    }

    fn offer(&mut self, name: &OsStr) {
        if name <= self.floor {
            return;
        }
        if self.names.len() < self.count {
            self.names.push(name.to_owned());
        } else if let Some(mut highest) = self.names.peek_mut().filter(|highest| name < **highest) {
            name.clone_into(&mut highest);
        }
    }

    fn into_sorted(self) -> Vec<OsString> {
        let mut names = self.names.into_vec();
        names.sort_unstable();
        names
    }
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[tokio::test]
    async fn an_index_gives_every_name_once_and_is_dropped_when_the_directory_changes() {
        let root = tempfile::tempdir().unwrap();
        let mut all: Vec<OsString> = (0..5 * RUN + 3).map(|n| format!("é{n}").into()).collect();
        for name in &all {
            File::create(root.path().join(name)).unwrap();
        }
        all.sort();
        let directory = File::open(root.path()).unwrap().into();
        let wanted = || Ok(());
        // With this, only an index can answer.
        let abandoned = || Err(Errno::CANCELED);

        for count in [1, BLOCK, RUN + 1, all.len()] {
            let mut paged = first(&directory, "".as_ref(), count, wanted).unwrap();
            while paged.len() < all.len() {
                let page = first(&directory, paged.last().unwrap(), count, abandoned).unwrap();
                assert_eq!(page.len(), count.min(all.len() - paged.len()));
                paged.extend(page);
            }
            assert_eq!(paged, all);
        }

        let before = fstat(&directory).unwrap();
        while fstat(&directory).unwrap().st_ctime_nsec == before.st_ctime_nsec {
            let _ = std::fs::remove_file(root.path().join("ü"));
            File::create(root.path().join("ü")).unwrap();
        }
        let rest = first(&directory, all.last().unwrap(), 9, wanted).unwrap();
        assert_eq!(rest, ["ü"]);
        assert_eq!(
            first(&directory, "".as_ref(), 1, abandoned),
            Err(Errno::CANCELED)
        );
    }
}

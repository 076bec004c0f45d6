//! inotify on a directory, on all below it, or on one file.

use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use towline_shared::atomic::is_passing_name;

use super::batch::Batch;
use super::change::{Detail, Kind};
use super::shared_path::SharedPath;

/// What is reported of a tree that arrives at once. Beyond it, or beyond what the budget and the disk
/// have room for, the caller is told to look for itself.
const MAX_FOUND: usize = 10_000;

/// What is taken from the kernel's queue at once.
const READ_SIZE: usize = 4 * 1024;

pub(super) struct Tree {
    inotify: OwnedFd,
    root: PathBuf,
    is_recursive: bool,
    detail: Detail,
    /// A file is watched through its directory, since replacing it makes another inode.
    only: Option<PathBuf>,
    /// Where that leads if it is a link, and what the caller called it.
    target: Option<PathBuf>,
    given: PathBuf,
    directories: HashMap<i32, SharedPath>,
    /// The rename by which an upload is replacing a file.
    replacing: Option<u32>,
    /// Those that have been read and not interpreted. Their whole paths could be far larger.
    notices: VecDeque<Notice>,
}

struct Notice {
    watch: i32,
    flags: ReadFlags,
    cookie: u32,
    name: OsString,
}

impl Tree {
    /// Blocks.
    pub(super) fn watch(path: &Path, is_recursive: bool, detail: Detail) -> io::Result<Self> {
        let path: PathBuf = path.components().collect();
        let only = match (path.metadata()?.is_dir(), path.parent(), path.file_name()) {
            // With no link above it, since inotify has one watch for a directory however it is named.
            (false, Some(parent), Some(name)) => Some(parent.canonicalize()?.join(name)),
            _ => None,
        };
        let root = only
            .as_ref()
            .and_then(|file| file.parent())
            .unwrap_or(&path)
            .to_owned();
        let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
        let is_recursive = is_recursive && only.is_none();
        let mut tree = Self {
            inotify,
            root: root.clone(),
            is_recursive,
            detail,
            only,
            target: None,
            given: path,
            directories: HashMap::new(),
            replacing: None,
            notices: VecDeque::new(),
        };
        tree.add(&root)?;
        tree.follow_link();
        tree.add_below(&root, |_| {})?;
        Ok(tree)
    }

    pub(super) fn duplicate(&self) -> io::Result<OwnedFd> {
        self.inotify.try_clone()
    }

    pub(super) fn is_over(&self) -> bool {
        self.directories.is_empty()
    }

    pub(super) fn given(&self) -> &Path {
        &self.given
    }

    pub(super) fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    /// Takes some of what the kernel has queued, or gives `WouldBlock`.
    pub(super) fn read(&mut self) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); READ_SIZE];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        while self.notices.is_empty() || !reader.is_buffer_empty() {
            let event = reader.next()?;
            let name =
                OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes()).to_owned();
            self.notices.push_back(Notice {
                watch: event.wd(),
                flags: event.events(),
                cookie: event.cookie(),
                name,
            });
        }
        Ok(())
    }

    /// As many of the notices as fill a batch. Blocks.
    pub(super) fn interpret(&mut self) -> Batch {
        let (mut batch, given) = (Batch::new(), self.given.clone());
        let names = Vec::from_iter([&self.only, &self.target].into_iter().flatten().cloned());
        while !batch.is_full()
            && let Some(notice) = self.notices.pop_front()
        {
            self.interpret_one(notice, |kind, path| match names.is_empty() {
                true => batch.push(kind, path),
                false => !names.iter().any(|name| name == path) || batch.push(kind, &given),
            });
        }
        if !batch.is_empty() {
            self.follow_link();
        }
        batch
    }

    /// Also watches the file that `only` leads to now.
    fn follow_link(&mut self) {
        if let Some(target) = self.only.as_ref().and_then(|only| only.canonicalize().ok()) {
            let _ = self.add(target.parent().unwrap_or(&target));
            self.target = Some(target);
        }
    }

    fn interpret_one(
        &mut self,
        Notice {
            watch,
            flags,
            cookie,
            name,
        }: Notice,
        mut report: impl FnMut(Kind, &Path) -> bool,
    ) {
        let root = self.root.clone();
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            // Directories may have been made unseen.
            let _ = self.add_below(&root, |_| {});
            report(Kind::Overflow, self.only.as_ref().unwrap_or(&root));
            return;
        }
        let Some(directory) = self.directories.get(&watch).map(|it| it.to_path_buf()) else {
            return;
        };
        let (path, is_directory) = (directory.join(&name), flags.contains(ReadFlags::ISDIR));
        if name.is_empty() {
            // A directory's own events come again from its parent, unless it is the root.
            if flags.intersects(ReadFlags::IGNORED | ReadFlags::MOVE_SELF) && directory == root {
                self.forget(&root);
                report(Kind::Removed, &root);
            } else if flags.contains(ReadFlags::IGNORED) {
                self.directories.remove(&watch);
            }
        } else if flags.intersects(ReadFlags::MODIFY | ReadFlags::ATTRIB)
            && is_unnamed(&name, &path)
        {
            // An upload that is being given its mode and time.
        } else if is_passing_name(&name) {
            self.replacing = flags
                .contains(ReadFlags::MOVED_FROM)
                .then_some(cookie)
                .or(self.replacing);
        } else if flags.contains(ReadFlags::MODIFY)
            || (flags.contains(ReadFlags::MOVED_TO) && self.replacing == Some(cookie))
        {
            report(Kind::Written, &path);
        } else if flags.contains(ReadFlags::ATTRIB) {
            report(Kind::Touched.in_detail(self.detail), &path);
        } else if flags.contains(ReadFlags::DELETE) {
            report(Kind::Removed, &path);
        } else if flags.contains(ReadFlags::MOVED_FROM) {
            if is_directory {
                self.forget(&path);
            }
            report(Kind::MovedAway.in_detail(self.detail), &path);
        } else {
            report(Kind::Created, &path);
            if is_directory && self.is_recursive {
                // What was put in it before its watch was set has no event of its own.
                let (mut count, mut is_whole) = (0, true);
                let tells_writes = self.detail == Detail::Fine && flags.contains(ReadFlags::CREATE);
                let found = |path: &Path| {
                    count += 1;
                    is_whole = is_whole && count <= MAX_FOUND && report(Kind::Created, path);
                    if is_whole
                        && tells_writes
                        && path.symlink_metadata().is_ok_and(|it| it.is_file())
                    {
                        is_whole = report(Kind::Written, path);
                    }
                };
                let added = self.add_if_possible(&path);
                let added = added.and_then(|()| self.add_below(&path, found));
                if added.is_err() || !is_whole {
                    report(Kind::Overflow, &path);
                }
            }
        }
    }

    fn add_below(&mut self, directory: &Path, mut found: impl FnMut(&Path)) -> io::Result<()> {
        // Each directory is watched before it is read, so that nothing falls between the two.
        let mut unread = Vec::from_iter(self.is_recursive.then(|| directory.to_owned()));
        while let Some(directory) = unread.pop() {
            for entry in directory
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .filter(|entry| !is_passing_name(&entry.file_name()))
            {
                let path = entry.path();
                found(&path);
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    self.add_if_possible(&path)?;
                    unread.push(path);
                }
            }
        }
        Ok(())
    }

    /// A directory that has gone or cannot be read is passed over.
    fn add_if_possible(&mut self, directory: &Path) -> io::Result<()> {
        self.add(directory).or_else(|error| match error.kind() {
            io::ErrorKind::Other => Err(error),
            _ => Ok(()),
        })
    }

    fn add(&mut self, directory: &Path) -> io::Result<()> {
        let changes = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MODIFY
            | WatchFlags::ATTRIB
            | WatchFlags::MOVE
            | WatchFlags::MOVE_SELF;
        // Without the last flag, an upload shows while it is still an unnamed file.
        let watch = inotify::add_watch(
            &self.inotify,
            directory,
            changes | WatchFlags::ONLYDIR | WatchFlags::EXCL_UNLINK,
        );
        let watch = watch.map_err(|errno| match errno {
            Errno::NOSPC => io::Error::other(
                "there are more directories than fs.inotify.max_user_watches allows",
            ),
            other => other.into(),
        })?;
        self.directories.insert(watch, SharedPath::new(directory));
        Ok(())
    }

    fn forget(&mut self, tree: &Path) {
        for (watch, _) in self
            .directories
            .extract_if(|_, directory| directory.starts_with(tree))
        {
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }
}

/// The kernel calls an `O_TMPFILE` `#` and its inode's number.
fn is_unnamed(name: &OsStr, path: &Path) -> bool {
    let number = name.as_bytes().strip_prefix(b"#");
    number.is_some_and(|number| number.iter().all(u8::is_ascii_digit))
        && path.symlink_metadata().is_err()
}

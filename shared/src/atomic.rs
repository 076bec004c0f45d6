//! The one way that a file is written: staged out of sight, synced, and then given its name.
//!
//! Everything here blocks.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;
use tempfile::{TempDir, TempPath};

const PREFIX: &str = ".towline-";
const SUFFIX: &str = ".part";

/// A folder with this file in it, with that text, is hidden from git whole.
pub const IGNORE_FILE: &str = ".gitignore";
pub const IGNORE_ALL: &str = "# Towline's own files.\n*\n";

/// The only way to name an `O_TMPFILE` without privileges goes through `/proc`.
static HAS_PROC: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/self/fd").exists());

/// The directories that threads are making, and have yet to sync into their parents.
static UNSYNCED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A file that no reader can come across yet. Dropping it leaves nothing.
pub struct Staged {
    file: File,
    /// `None` for an `O_TMPFILE`, which has no name and so does not outlive even `kill -9`.
    name: Option<TempPath>,
    /// Holds a file that needs a name, and keeps it out of git's sight.
    _folder: Option<TempDir>,
}

impl Staged {
    /// Starts a file for `directory`, with `permissions` less the umask. If the directory does not
    /// exist yet, the file waits in the nearest one that does, so a failure creates no directories.
    pub fn new(directory: &Path, permissions: u32) -> io::Result<Self> {
        let directory = directory
            .ancestors()
            .find(|path| path.exists())
            .unwrap_or(directory);
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        match HAS_PROC.then(|| rustix::fs::open(directory, flags, permissions.into())) {
            Some(Ok(fd)) => Ok(Self {
                file: fd.into(),
                name: None,
                _folder: None,
            }),
            None | Some(Err(Errno::OPNOTSUPP | Errno::ISDIR)) => {
                Self::named(directory, permissions)
            }
            Some(Err(error)) => Err(error.into()),
        }
    }

    fn named(directory: &Path, permissions: u32) -> io::Result<Self> {
        let folder = hidden_name().tempdir_in(directory)?;
        fs::write(folder.path().join(IGNORE_FILE), IGNORE_ALL)?;
        let permissions = fs::Permissions::from_mode(permissions);
        let (file, name) = hidden_name()
            .permissions(permissions)
            .tempfile_in(&folder)?
            .into_parts();
        Ok(Self {
            file,
            name: Some(name),
            _folder: Some(folder),
        })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Takes over a file that was filled under a name of its own, which it keeps if it is dropped.
    pub fn adopt(file: File, path: PathBuf) -> io::Result<Self> {
        let mut name = TempPath::try_from_path(path)?;
        name.disable_cleanup(true);
        Ok(Self {
            file,
            name: Some(name),
            _folder: None,
        })
    }

    /// Puts the file at `path`, in place of whatever is there, and returns once that is on disk.
    pub fn replace(self, path: &Path) -> io::Result<()> {
        let directory = path.parent().unwrap_or(path);
        self.file.sync_all()?;
        create_directories(directory)?;
        self.put(path)?;
        sync_directory(directory)
    }

    /// The step of [`replace`](Self::replace) that readers see, for a caller that does the rest.
    pub fn put(mut self, path: &Path) -> io::Result<()> {
        match self.name.take() {
            Some(name) => Ok(name.persist(path)?),
            None => put_with(path, |name| self.link(name)),
        }
    }

    /// Names the file `path`, or fails with `AlreadyExists` and can be tried again. The caller syncs
    /// the file before and the directory after, which lets several files share the second sync.
    pub fn claim(&mut self, path: &Path) -> io::Result<()> {
        let Some(name) = self.name.take() else {
            return self.link(path);
        };
        name.persist_noclobber(path).map_err(|failure| {
            self.name = Some(failure.path);
            failure.error
        })
    }

    fn link(&self, path: &Path) -> io::Result<()> {
        let source = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        Ok(rustix::fs::linkat(
            CWD,
            source,
            CWD,
            path,
            AtFlags::SYMLINK_FOLLOW,
        )?)
    }
}

/// Replaces `path` with `content` that only its owner can read, and returns once that is on disk.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let staged = Staged::new(path.parent().unwrap_or(path), 0o600)?;
    staged.file().write_all(content)?;
    staged.replace(path)
}

/// Makes a link at `path` by `make`, in place of whatever is there.
pub(crate) fn put_with(path: &Path, make: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    match make(path) {
        // A link cannot replace, so it takes a passing name to be renamed from.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let passing = hidden_name()
                .make_in(path.parent().unwrap_or(path), make)?
                .into_temp_path();
            // Dropped and not persisted, since a rename onto the same file leaves both names.
            fs::rename(&passing, path)
        }
        made => made,
    }
}

/// Whether this is the name of a file on its way to another.
pub fn is_passing_name(name: &OsStr) -> bool {
    name.to_str()
        .is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX))
}

/// Creates `directory` and its missing parents, each synced into its own parent.
pub fn create_directories(directory: &Path) -> io::Result<()> {
    let directory: PathBuf = directory.components().collect();
    let missing: Vec<_> = directory
        .ancestors()
        .take_while(|path| !path.exists())
        .collect();
    // A power cut could still take one that another thread has just made.
    for path in directory.ancestors().skip(missing.len()) {
        if UNSYNCED.lock().iter().any(|it| it == path) {
            sync_directory(path.parent().unwrap_or(path))?;
        }
    }
    missing
        .into_iter()
        .rev()
        .try_for_each(|path| create_directory(path, 0o777).map(drop))
}

/// Creates `path` with `permissions` less the umask, and syncs it into its parent even if it was
/// there. Returns whether it is new.
pub fn create_directory(path: &Path, permissions: u32) -> io::Result<bool> {
    UNSYNCED.lock().push(path.to_owned());
    let is_new = match DirBuilder::new().mode(permissions).create(path) {
        Err(_) if path.is_dir() => Ok(false),
        created => created.map(|()| true),
    };
    let parent = path.parent().unwrap_or(path);
    let synced = is_new.and_then(|is_new| sync_directory(parent).map(|()| is_new));
    let mut unsynced = UNSYNCED.lock();
    if let Some(place) = unsynced.iter().position(|it| it == path) {
        unsynced.swap_remove(place);
    }
    synced
}

/// Makes the names in `directory` last through a power cut.
pub fn sync_directory(directory: &Path) -> io::Result<()> {
    match File::open(directory).and_then(|directory| directory.sync_all()) {
        // A drop box cannot be opened, and some file systems cannot sync a directory. The change
        // has been made by now, so calling it a failure would be the worse lie.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::PermissionDenied | ErrorKind::InvalidInput
            ) =>
        {
            Ok(())
        }
        result => result,
    }
}

fn hidden_name() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(PREFIX).suffix(SUFFIX).rand_bytes(12);
    builder
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(directory: &Path) -> Vec<String> {
        let entries = fs::read_dir(directory).unwrap();
        let mut names: Vec<_> = entries
            .map(|e| e.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    #[test]
    fn with_or_without_o_tmpfile_only_whole_files_are_left() {
        for stage in [Staged::new, Staged::named] {
            let directory = tempfile::tempdir().unwrap();
            let (a, b) = (directory.path().join("a"), directory.path().join("b"));
            let staged = |content: &str| {
                let staged = stage(directory.path(), 0o666).unwrap();
                staged.file().write_all(content.as_bytes()).unwrap();
                staged
            };
            staged("first").replace(&a).unwrap();
            staged("second").replace(&a).unwrap();
            drop(staged("abandoned"));
            let mut third = staged("third");
            assert_eq!(
                third.claim(&a).unwrap_err().kind(),
                ErrorKind::AlreadyExists
            );
            third.claim(&b).unwrap();
            drop(third);

            assert_eq!(names(directory.path()), ["a", "b"]);
            assert_eq!(
                [a, b].map(|p| fs::read_to_string(p).unwrap()),
                ["second", "third"]
            );
        }
    }
}

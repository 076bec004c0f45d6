//! A temporary directory, seen directly rather than through Towline.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use nix::sys::stat::Mode;
use tempfile::TempDir;
use walkdir::WalkDir;

/// Methods take names relative to the folder. Those that make something make its parents too, and
/// return its absolute path.
pub struct Folder(TempDir);

impl Folder {
    pub fn empty() -> Self {
        // Towline reports paths with their links resolved.
        let parent = std::env::temp_dir().canonicalize().unwrap();
        Self(TempDir::with_prefix_in("towline-", parent).unwrap())
    }

    pub fn root(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.root())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        self.make(name, |path| fs::write(path, content).unwrap())
    }

    /// A file of zeros that takes no room.
    pub fn sparse(&self, name: &str, size: usize) -> String {
        self.make(name, |path| {
            File::create(path).unwrap().set_len(size as u64).unwrap()
        })
    }

    pub fn directory(&self, name: &str) -> String {
        self.make(name, |path| fs::create_dir(path).unwrap())
    }

    pub fn link(&self, name: &str, target: &str) -> String {
        self.make(name, |path| symlink(target, path).unwrap())
    }

    pub fn fifo(&self, name: &str) -> String {
        self.make(name, |path| {
            nix::unistd::mkfifo(path, Mode::S_IRWXU).unwrap()
        })
    }

    pub fn socket(&self, name: &str) -> String {
        self.make(name, |path| {
            std::os::unix::net::UnixListener::bind(path).unwrap();
        })
    }

    fn make(&self, name: &str, create: impl FnOnce(&Path)) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        create(Path::new(&path));
        path
    }

    pub fn has(&self, name: &str) -> bool {
        fs::symlink_metadata(self.path(name)).is_ok()
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).expect(name)
    }

    #[track_caller]
    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.read(name)).into_owned()
    }

    /// The permissions with their special bits, as four octal digits.
    #[track_caller]
    pub fn mode(&self, name: &str) -> String {
        let permissions = fs::metadata(self.path(name)).expect(name).permissions();
        format!("{:04o}", permissions.mode() & 0o7777)
    }

    pub fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }

    /// The names of all but directories, at any depth, in order.
    pub fn files(&self) -> Vec<String> {
        let entries = WalkDir::new(self.root()).sort_by_file_name().into_iter();
        let files = entries
            .flatten()
            .filter(|entry| !entry.file_type().is_dir());
        files
            .map(|file| {
                file.path()
                    .strip_prefix(self.root())
                    .unwrap()
                    .display()
                    .to_string()
            })
            .collect()
    }
}

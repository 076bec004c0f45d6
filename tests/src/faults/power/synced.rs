//! What a folder would hold after a power cut, on a file system that promises as little as it may.
//!
//! A file's sync keeps its bytes and not its name. A directory's keeps its names, and not its own or
//! its files' bytes. The one further promise is that a rename never leaves a file with no name.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rand::prelude::*;
use walkdir::WalkDir;

pub(super) struct Synced {
    root: PathBuf,
    /// By inode number.
    nodes: HashMap<u64, Node>,
}

#[derive(Default)]
struct Node {
    /// Keeps its inode number from being reused, and follows it through renames.
    handle: Option<File>,
    is_directory: bool,
    bytes: Vec<u8>,
    names: BTreeMap<OsString, u64>,
}

impl Synced {
    /// With all that `root` has now.
    pub(super) fn of(root: &Path) -> Self {
        let mut synced = Self {
            root: root.to_owned(),
            nodes: HashMap::new(),
        };
        synced.sync_everything();
        synced
    }

    /// With the files that `process` has open and has not named yet.
    pub(super) fn sync_file_system(&mut self, process: u32) {
        let descriptors = fs::read_dir(format!("/proc/{process}/fd")).unwrap();
        for link in descriptors.flatten().map(|descriptor| descriptor.path()) {
            if fs::read_link(&link).is_ok_and(|path| path.starts_with(&self.root))
                && let Ok(file) = File::open(link)
                // The descriptor may have been reused meanwhile.
                && path_of(&file).starts_with(&self.root)
                && file.metadata().unwrap().is_file()
            {
                self.sync(&file);
            }
        }
        self.sync_everything();
    }

    fn sync_everything(&mut self) {
        self.everything().iter().for_each(|file| self.sync(file));
    }

    pub(super) fn sync(&mut self, file: &File) {
        let (inode, node) = self.node(file);
        if !node.is_directory {
            node.bytes = fs::read(link_to(file)).unwrap();
            return;
        }
        let mut names = BTreeMap::new();
        for entry in fs::read_dir(link_to(file)).unwrap().flatten() {
            if let Ok(child) = File::open(entry.path()) {
                let (number, node) = self.node(&child);
                node.handle = Some(child);
                names.insert(entry.file_name(), number);
            }
        }
        let node = self.nodes.get_mut(&inode).unwrap();
        let before = std::mem::replace(&mut node.names, names.clone());
        for (name, child) in before {
            if names.get(&name) != Some(&child) {
                self.keep_new_name(child);
            }
        }
    }

    /// As the kernel may at any time: about half of the directories, and some of what half of the files
    /// have gained.
    pub(super) fn write_some_back(&mut self, rng: &mut StdRng) {
        for file in self.everything() {
            if rng.random() {
                continue;
            }
            let before = self.node(&file).1.bytes.clone();
            self.sync(&file);
            let bytes = &mut self.node(&file).1.bytes;
            if bytes.starts_with(&before) && rng.random() {
                bytes.truncate(rng.random_range(before.len()..=bytes.len()));
            }
        }
    }

    /// Leaves in the folder only what was synced.
    pub(super) fn drop_the_rest(self) {
        let root = self.root.metadata().unwrap().ino();
        fs::remove_dir_all(&self.root).unwrap();
        self.restore(root, &self.root);
    }

    fn restore(&self, inode: u64, path: &Path) {
        let node = &self.nodes[&inode];
        match node.is_directory {
            true => fs::create_dir(path).unwrap(),
            false => fs::write(path, &node.bytes).unwrap(),
        }
        for (name, &child) in &node.names {
            self.restore(child, &path.join(name));
        }
    }

    /// `None` if it was removed, and not renamed.
    fn keep_new_name(&mut self, inode: u64) -> Option<()> {
        let path = path_of(self.nodes[&inode].handle.as_ref()?);
        path.metadata().ok().filter(|found| found.ino() == inode)?;
        let (_, directory) = self.node(&File::open(path.parent()?).ok()?);
        directory.names.insert(path.file_name()?.to_owned(), inode);
        Some(())
    }

    fn node(&mut self, file: &File) -> (u64, &mut Node) {
        let metadata = file.metadata().unwrap();
        let node = self.nodes.entry(metadata.ino()).or_insert_with(|| Node {
            handle: Some(file.try_clone().unwrap()),
            is_directory: metadata.is_dir(),
            ..Node::default()
        });
        (metadata.ino(), node)
    }

    fn everything(&self) -> Vec<File> {
        let entries = WalkDir::new(&self.root).sort_by_file_name().into_iter();
        let open = |entry: walkdir::DirEntry| File::open(entry.path()).ok();
        entries.flatten().filter_map(open).collect()
    }
}

pub(super) fn path_of(file: &File) -> PathBuf {
    fs::read_link(link_to(file)).unwrap()
}

fn link_to(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

//! What the init containers of a launched pod do. Their images may have no `cp`, or no shell.

use std::collections::HashMap;
use std::fs::{self, File, FileTimes, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::process::{getegid, geteuid};
use walkdir::WalkDir;

#[derive(clap::Subcommand)]
pub(crate) enum Step {
    /// Copy this program to FILE
    #[command(hide = true)]
    CopySelf { file: PathBuf },
    /// Make `data` and `workspace` in VOLUME unless they are there, the second as a copy of FROM
    #[command(hide = true)]
    Seed {
        volume: PathBuf,
        #[arg(long, env = "TOWLINE_SEED_FROM")]
        from: PathBuf,
    },
}

impl Step {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::CopySelf { file } => fs::copy("/proc/self/exe", &file)
                .map(drop)
                .with_context(|| format!("cannot copy the executor to {}", file.display())),
            Self::Seed { volume, from } => {
                make_once(&volume.join("data"), |_| Ok(()))?;
                make_once(&volume.join("workspace"), |to| copy_tree(&from, to))
            }
        }
    }
}

/// Makes a directory of this user's, which has its name only once it is whole.
fn make_once(path: &Path, fill: impl FnOnce(&Path) -> anyhow::Result<()>) -> anyhow::Result<()> {
    if path.exists() {
        return Ok(());
    }
    let partial = path.with_extension("partial");
    let begin = || {
        if partial.exists() {
            fs::remove_dir_all(&partial)?;
        }
        fs::create_dir(&partial)?;
        // A volume passes its own group on, by its setgid bit.
        let _ = lchown(&partial, None, Some(getegid().as_raw()));
        fs::set_permissions(&partial, Permissions::from_mode(0o755))
    };
    begin().with_context(|| format!("user {} cannot write to the volume", geteuid().as_raw()))?;
    fill(&partial)?;
    Ok(fs::rename(partial, path)?)
}

/// Leaves out special files, other file systems, and what this user may not read.
fn copy_tree(from: &Path, to: &Path) -> anyhow::Result<()> {
    if !from.exists() {
        return Ok(());
    }
    let from = from.canonicalize()?;
    anyhow::ensure!(from.is_dir(), "{} is not a directory", from.display());
    let mut linked = HashMap::new();
    for entry in WalkDir::new(&from).same_file_system(true) {
        let copied = entry.map_err(io::Error::from).and_then(|entry| {
            let inside = entry.path().strip_prefix(&from).map_err(io::Error::other)?;
            copy(entry.path(), &to.join(inside), &mut linked)
        });
        match copied {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
            other => other.with_context(|| format!("cannot copy {}", from.display()))?,
        }
    }
    // Or a node that lost power could come back with the name and without the files.
    Ok(rustix::fs::syncfs(File::open(to)?)?)
}

/// `linked` has the first copy of each file with several names, by its device and inode.
fn copy(from: &Path, to: &Path, linked: &mut HashMap<(u64, u64), PathBuf>) -> io::Result<()> {
    let metadata = from.symlink_metadata()?;
    let identity = (metadata.dev(), metadata.ino());
    if metadata.is_symlink() {
        symlink(from.read_link()?, to)?;
        keep_owner(to, &metadata);
    } else if metadata.is_dir() {
        fs::create_dir_all(to)?;
        keep_owner(to, &metadata);
        // Its owner has yet to fill it.
        fs::set_permissions(to, Permissions::from_mode(metadata.mode() | 0o700))?;
    } else if let Some(first) = linked.get(&identity) {
        fs::hard_link(first, to)?;
    } else if metadata.is_file() {
        let (mut original, mut file) = (File::open(from)?, File::create(to)?);
        io::copy(&mut original, &mut file)?;
        file.set_times(FileTimes::new().set_modified(metadata.modified()?))?;
        keep_owner(to, &metadata);
        file.set_permissions(metadata.permissions())?;
        if metadata.nlink() > 1 {
            linked.insert(identity, to.to_owned());
        }
    }
    Ok(())
}

/// Only root can, and not on every kind of volume. Otherwise the copy is this user's.
fn keep_owner(path: &Path, original: &Metadata) {
    let _ = lchown(path, Some(original.uid()), Some(original.gid()));
}

//! The extended attributes whose names begin with one prefix. Everything here blocks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{XattrFlags, flistxattr, fremovexattr, fsetxattr, getxattr, listxattr};
use rustix::io::Errno;

/// Of one value, or of a file's list of names. The second is the kernel's limit.
const USUAL_SIZE: usize = 256;
const MAX_SIZE: usize = 64 * 1024;

#[derive(Debug, Clone)]
pub(crate) struct Attributes {
    pub(crate) prefix: &'static str,
    /// By their names without the prefix.
    pub(crate) values: BTreeMap<String, String>,
}

impl Attributes {
    /// Those that can be read, through a link.
    pub(crate) fn of(path: &Path, prefix: &'static str) -> Self {
        let names = names(&|list| listxattr(path, list), prefix);
        let values = names.iter().filter_map(|name| {
            let value = whole(&|value| getxattr(path, name, value)).ok()?;
            let value = String::from_utf8_lossy(&value).into_owned();
            Some((name[prefix.len()..].to_owned(), value))
        });
        let values = values.collect();
        Self { prefix, values }
    }

    /// Gives `file` these, in place of all that it has with the prefix.
    pub(super) fn replace_on(&self, file: &File) -> io::Result<()> {
        for name in names(&|list| flistxattr(file, list), self.prefix) {
            fremovexattr(file, name)?;
        }
        for (name, value) in &self.values {
            let name = [self.prefix, name].concat();
            fsetxattr(file, name, value.as_bytes(), XattrFlags::empty())?;
        }
        Ok(())
    }
}

/// Fills a buffer, and says with how much.
type Fill<'a> = &'a dyn Fn(&mut [u8]) -> rustix::io::Result<usize>;

fn names(list: Fill, prefix: &str) -> Vec<String> {
    let list = whole(list).unwrap_or_default();
    let names = list.split(|&byte| byte == 0);
    let names = names.filter_map(|name| str::from_utf8(name).ok());
    let wanted = names.filter(|name| name.starts_with(prefix));
    wanted.map(str::to_owned).collect()
}

/// Gives `to` every attribute of `from` that this user may set, an access control list among them.
pub(super) fn copy(from: &File, to: &File) {
    for name in names(&|list| flistxattr(from, list), "") {
        if let Ok(value) = whole(&|value| rustix::fs::fgetxattr(from, &name, value)) {
            let _ = fsetxattr(to, name, &value, XattrFlags::empty());
        }
    }
}

fn whole(fill: Fill) -> rustix::io::Result<Vec<u8>> {
    let within = |size| {
        let mut bytes = vec![0; size];
        let filled = fill(&mut bytes)?;
        bytes.truncate(filled);
        Ok(bytes)
    };
    match within(USUAL_SIZE) {
        Err(Errno::RANGE) => within(MAX_SIZE),
        outcome => outcome,
    }
}

//! The directory that an archive is unpacked in, and the rule that nothing lands outside it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use super::{Error, Filter};

pub(super) struct Root {
    /// With no link in it, as is every directory that this gives out.
    real: PathBuf,
    filter: Filter,
    /// The last directory that was asked for, since entries come directory by directory.
    last: Option<(PathBuf, PathBuf)>,
}

impl Root {
    pub(super) fn create(path: &Path, filter: Filter) -> Result<Self, Error> {
        let real = fs::create_dir_all(path).and_then(|()| path.canonicalize());
        Ok(Self {
            real: real.map_err(|cause| Error::Disk(path.to_owned(), cause))?,
            filter,
            last: None,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.real
    }

    /// Where the entry `name` goes. Its own last component is not followed.
    pub(super) fn place(&mut self, name: &Path) -> Result<PathBuf, Error> {
        let relative = relative(name)?;
        let (Some(parent), Some(last)) = (relative.parent(), relative.file_name()) else {
            return Err(Error::Refused(
                name.to_owned(),
                "it would replace the target itself",
            ));
        };
        let path = self.descend(parent, name)?.join(last);
        self.admit(&path, false, name).map(|()| path)
    }

    /// The directory that the entry `name` is, created if need be.
    pub(super) fn directory(&mut self, name: &Path) -> Result<PathBuf, Error> {
        self.descend(&relative(name)?, name)
    }

    /// A name that led through a link may now lead elsewhere.
    pub(super) fn note_link(&mut self) {
        self.last = None;
    }

    /// It goes by the real place, since a link would lead around a name.
    fn admit(&self, real: &Path, is_directory: bool, entry: &Path) -> Result<(), Error> {
        let name = real.strip_prefix(&self.real).unwrap_or(real);
        match self.filter.leaves_out(name, is_directory, None) {
            true => Err(Error::Refused(entry.to_owned(), "it was to be left out")),
            false => Ok(()),
        }
    }

    fn descend(&mut self, relative: &Path, entry: &Path) -> Result<PathBuf, Error> {
        if let Some((_, real)) = self.last.as_ref().filter(|(last, _)| last == relative) {
            return Ok(real.clone());
        }
        let mut real = self.real.clone();
        for name in relative {
            real.push(name);
            self.admit(&real, true, entry)?;
            let step = match fs::symlink_metadata(&real) {
                Ok(found) if found.is_dir() => Ok(()),
                Ok(found) if found.is_symlink() => {
                    let inside = real
                        .canonicalize()
                        .ok()
                        .filter(|real| real.starts_with(&self.real) && real.is_dir());
                    real = inside.ok_or_else(|| {
                        Error::Refused(
                            entry.to_owned(),
                            "it leads through a link to no directory inside the target",
                        )
                    })?;
                    let mut passed = real.ancestors().take_while(|step| *step != self.real);
                    passed.try_for_each(|step| self.admit(step, true, entry))?;
                    Ok(())
                }
                _ => fs::create_dir(&real).or_else(|cause| match cause.kind() {
                    ErrorKind::AlreadyExists if real.symlink_metadata()?.is_dir() => Ok(()),
                    _ => Err(cause),
                }),
            };
            step.map_err(|cause| Error::Disk(real.clone(), cause))?;
        }
        self.last = Some((relative.to_owned(), real.clone()));
        Ok(real)
    }
}

fn relative(name: &Path) -> Result<PathBuf, Error> {
    let components = name
        .components()
        .filter(|component| *component != Component::CurDir);
    let checked = components.map(|component| match component {
        Component::Normal(part) if !part.as_encoded_bytes().contains(&0) => Ok(part),
        _ => Err(Error::Refused(
            name.to_owned(),
            "it would land outside the target",
        )),
    });
    checked.collect()
}

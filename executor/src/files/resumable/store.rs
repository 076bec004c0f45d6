//! Resumable uploads on disk. Everything here blocks.
//!
//! Format 1 is two files for each upload: `ID.json`, a [`Record`], and `ID.part`, the bytes so far.
//! The part is renamed into place, so after any crash the upload is either still there or done.
//!
//! The store is the executor's own. Another user's upload is copied into place with that user's
//! rights. Format 2 is a record that names a user, which an older executor must not pass over.
//!
//! The kernel reports a lost write to one sync and never again. So a part is synced before its size
//! is given out as the offset, and whatever a failed sync may have covered is dropped at once.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use towline_shared::atomic::{
    Staged, create_directories, create_directory, sync_directory, write_private,
};
use towline_shared::{ApiError, Reason};
use uuid::Uuid;

use super::metadata::Destination;
use crate::files::os_error::OnPath;
use crate::files::own_folder;
use crate::files::target::Target;
use crate::users::User;

const FORMAT: u32 = 1;
const FORMAT_WITH_USER: u32 = 2;

pub(super) struct Store {
    pub(super) directory: PathBuf,
    pub(super) lifetime: Duration,
}

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    length: u64,
    /// `Upload-Metadata` as it was given.
    metadata: String,
    /// Set just before the part is renamed, so that a part which is gone can be told from one that was lost.
    is_committing: bool,
    /// As the request named it. `None` is the default user.
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
}

pub(crate) struct Progress {
    pub(crate) length: u64,
    pub(crate) offset: u64,
    pub(crate) metadata: String,
    pub(crate) expires: SystemTime,
}

impl Store {
    pub(super) fn create(
        &self,
        length: u64,
        metadata: String,
        user: Option<String>,
    ) -> Result<Uuid, ApiError> {
        // What can be known to fail is refused before any bytes are sent.
        User::named(user.as_deref())?.run(|| {
            let Destination { path, options } = Destination::parse(&metadata)?;
            Target::resolve(&path)?.stage(&options).map(drop)
        })?;
        let id = Uuid::new_v4();
        let create = || {
            create_directories(self.directory.parent().unwrap_or(&self.directory))?;
            create_directory(&self.directory, 0o700)?;
            own_folder::hide(&self.directory);
            File::create_new(self.part(id))
        };
        create().on("keep an upload (see --data-dir) in", &self.directory)?;
        self.write_record(
            id,
            &Record {
                format: if user.is_some() {
                    FORMAT_WITH_USER
                } else {
                    FORMAT
                },
                length,
                metadata,
                is_committing: false,
                user,
            },
        )?;
        Ok(id)
    }

    /// The upload as it stands. If all of it is there, it has been committed when this returns.
    pub(super) fn settle(&self, id: Uuid) -> Result<Progress, ApiError> {
        let mut record = self.read_record(id)?;
        let part = self.part(id);
        let expires = self
            .expiry(id)
            .filter(|&expires| expires > SystemTime::now())
            .ok_or_else(|| not_found(id))?;
        let offset = match part.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound && record.is_committing => {
                record.length
            }
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(not_found(id)),
            found => {
                let size = found.on("read", &part)?.len();
                // An executor that was killed has left bytes that no sync has covered.
                let file = File::open(&part).on("read", &part)?;
                self.or_start_over(id, file.sync_data())
                    .on("write", &part)?;
                if size == record.length {
                    self.commit(id, &mut record)?;
                }
                size
            }
        };
        Ok(Progress {
            length: record.length,
            offset,
            metadata: record.metadata,
            expires,
        })
    }

    /// The part, to add to, and the user that it is for.
    pub(super) fn open(&self, id: Uuid) -> Result<(Staged, User), ApiError> {
        let user = User::named(self.read_record(id)?.user.as_deref())?;
        let part = self.part(id);
        let file = OpenOptions::new().read(true).append(true).open(&part);
        file.and_then(|file| Ok((Staged::adopt(file, part.clone())?, user)))
            .on("write", &part)
    }

    /// Drops the bytes from `offset` on, which may be damaged. Failing that, it drops the upload.
    pub(super) fn roll_back(&self, id: Uuid, offset: u64) {
        let part = self.part(id);
        let cut = || {
            // A commit that failed may have left it with a read-only mode.
            let mode = part.metadata()?.mode();
            if mode & 0o200 == 0 {
                fs::set_permissions(&part, Permissions::from_mode(mode | 0o200))?;
            }
            OpenOptions::new().write(true).open(&part)?.set_len(offset)
        };
        if cut().is_err() {
            let _ = self.remove(id);
        }
    }

    /// For a sync that could have lost any of the part.
    fn or_start_over(&self, id: Uuid, synced: io::Result<()>) -> io::Result<()> {
        synced.inspect_err(|_| self.roll_back(id, 0))
    }

    pub(super) fn remove(&self, id: Uuid) -> Result<(), ApiError> {
        // The record first: without its part it could read as done.
        let record = fs::remove_file(self.record(id));
        let _ = fs::remove_file(self.part(id));
        record.map_err(|_| not_found(id))
    }

    pub(super) fn expired(&self) -> Vec<Uuid> {
        let names = fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let ids = names.filter_map(|path| path.file_stem()?.to_str()?.parse().ok());
        ids.filter(|&id| {
            self.expiry(id)
                .is_some_and(|expires| expires <= SystemTime::now())
        })
        .collect()
    }

    fn commit(&self, id: Uuid, record: &mut Record) -> Result<(), ApiError> {
        let user = User::named(record.user.as_deref())?;
        let Destination { path, mut options } =
            user.run(|| Destination::parse(&record.metadata))?;
        let target = user.run(|| Target::resolve(&path))?;
        // Only for reading, since a commit that failed may have left it with a read-only mode.
        let mut content = File::open(self.part(id)).on("read", &self.part(id))?;
        let part = content
            .try_clone()
            .and_then(|file| Staged::adopt(file, self.part(id)))
            .on("read", &self.part(id))?;
        // The bytes cannot become right, so the upload is over.
        options
            .check_content(&path, part.file())
            .inspect_err(|error| {
                if error.reason() == Reason::DigestMismatch {
                    let _ = self.remove(id);
                }
            })?;
        options.sha256 = None;
        record.is_committing = true;
        self.write_record(id, record)?;
        let sync = |part: &File| self.or_start_over(id, part.sync_all());
        let mut copy = || {
            let copy = target.stage(&options)?;
            content
                .rewind()
                .and_then(|()| io::copy(&mut content, &mut copy.file()))
                .on("write", &path)?;
            target.commit(copy, &options)
        };
        match (!user.is_switched()).then(|| target.commit_with(part, &options, sync)) {
            None => user.run(copy),
            Some(Err(error)) if error.reason() == Reason::CrossDevice => copy(),
            Some(committed) => committed,
        }?;
        // It is still there if it was copied.
        match fs::remove_file(self.part(id)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.on("remove", &self.part(id))?,
        }
        // A part that a power cut brought back would be committed again, over any later upload.
        sync_directory(&self.directory).on("write in", &self.directory)
    }

    /// An upload lives on from its last write.
    fn expiry(&self, id: Uuid) -> Option<SystemTime> {
        let times = [self.record(id), self.part(id)]
            .into_iter()
            .filter_map(|path| path.metadata().ok()?.modified().ok());
        times.max().map(|written| written + self.lifetime)
    }

    fn read_record(&self, id: Uuid) -> Result<Record, ApiError> {
        let path = self.record(id);
        let json = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(not_found(id)),
            read => read.on("read", &path)?,
        };
        let record = serde_json::from_slice(&json)
            .ok()
            .filter(|record: &Record| matches!(record.format, FORMAT | FORMAT_WITH_USER));
        record
            .ok_or(io::Error::other("it is damaged, or from a newer executor"))
            .on("read", &path)
    }

    fn write_record(&self, id: Uuid, record: &Record) -> Result<(), ApiError> {
        let path = self.record(id);
        let json = serde_json::to_vec(record).on("write", &path)?;
        write_private(&path, &json).on("write", &path)
    }

    fn record(&self, id: Uuid) -> PathBuf {
        self.directory.join(format!("{id}.json"))
    }

    fn part(&self, id: Uuid) -> PathBuf {
        self.directory.join(format!("{id}.part"))
    }
}

pub(crate) fn not_found(id: impl std::fmt::Display) -> ApiError {
    ApiError::new(
        Reason::UploadNotFound,
        format!("upload not found, or expired: {id}"),
    )
}

//! Replacing exact text in a file, which is streamed into a new one and committed as an upload is.
//!
//! An edit holds the file's lock from its first read to its commit, so no other edit or upload comes
//! between. A program in the sandbox takes no such lock, so the commit is also conditional.

#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod matches;
mod replace;

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::OFlags;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use towline_shared::api::Mode;
use towline_shared::api::edit::{Edit, Edited};
use towline_shared::atomic::Staged;
use towline_shared::text::Encoding;
use towline_shared::{ApiError, EntityTags, Reason};

use super::commit_options::CommitOptions;
use super::item::etag;
use super::os_error::{OnPath, special_file};
use super::path::AbsolutePath;
use super::settings::Settings;
use super::target::{Target, keep_owner};
use super::upload::check_size;
use super::{attributes, in_place, open};
use matches::Source;
use replace::Replacement;

/// Each edit holds its texts outside the budget, so they take turns.
static TURNS: Semaphore = Semaphore::const_new(4);

/// How often an edit begins, if a program changes the file under it each time.
const MAX_TRIES: usize = 4;

/// `request` is called on a blocking thread, once it is this edit's turn.
pub(crate) async fn edit(
    settings: &Settings,
    path: AbsolutePath,
    request: impl FnOnce() -> Result<Edit, ApiError> + Send + 'static,
) -> Result<Edited, ApiError> {
    let (max_size, abandoned) = (settings.max_upload_size, CancellationToken::new());
    let _guard = abandoned.clone().drop_guard();
    let turn = TURNS.acquire().await.map_err(ApiError::internal)?;
    path.user()
        .spawn_blocking(move || {
            let _turn = turn;
            apply(&path, &request()?, max_size, &abandoned)
        })
        .await?
}

fn apply(
    path: &Path,
    edit: &Edit,
    max_size: u64,
    abandoned: &CancellationToken,
) -> Result<Edited, ApiError> {
    check_texts(edit)?;
    path.metadata().on_existing("edit", path)?;
    let target = Target::resolve(path)?;
    let (path, _alone) = (target.path(), target.lock());
    for _ in 0..MAX_TRIES {
        let file = open::existing(path, OFlags::RDONLY).on_existing("edit", path)?;
        let version = file.metadata().on("edit", path)?;
        let has_changed = || {
            file.metadata()
                .is_ok_and(|now| etag(&now) != etag(&version))
        };
        let (staged, options, replacements) =
            match prepare(&target, (&file, &version), edit, max_size, abandoned) {
                // What was read may be half of one version and half of another.
                Err(_) if has_changed() => continue,
                prepared => prepared?,
            };
        // After any other failure, the file may hold the edit already.
        match target.commit(staged, &options) {
            Err(error) if error.reason() == Reason::PreconditionFailed => continue,
            committed => committed?,
        };
        return Ok(Edited {
            success: true,
            path: path.to_string_lossy().into_owned(),
            replacements,
        });
    }
    let message = format!(
        "{} was not edited, since a program keeps changing it; try again once that has stopped",
        path.display()
    );
    Err(ApiError::new(Reason::PreconditionFailed, message))
}

fn check_texts(Edit { old, new, .. }: &Edit) -> Result<(), ApiError> {
    let message = if old.is_empty() {
        "old is empty; give the text to replace, or upload the whole file"
    } else if old != new && old.replace("\r\n", "\n") == new.replace("\r\n", "\n") {
        "old and new differ only in their line ends, which an edit keeps; upload the whole file"
    } else {
        return Ok(());
    };
    Err(ApiError::invalid_field(message))
}

/// The edited content, how to commit it, and how many matches were replaced.
fn prepare(
    target: &Target,
    (file, version): (&File, &Metadata),
    edit: &Edit,
    max_size: u64,
    abandoned: &CancellationToken,
) -> Result<(Staged, CommitOptions, u64), ApiError> {
    let path = target.path();
    if !version.is_file() {
        return Err(special_file(path));
    }
    check_size(version.len(), max_size)?;
    let mut start = [0; 2];
    file.read_at(&mut start, 0).on("read", path)?;
    let source = Source {
        file,
        size: version.len(),
        encoding: Encoding::of(&start),
        abandoned,
    };
    let replacement = Replacement::new(source, edit).on("read", path)?;
    let tally = replacement.check(path, edit.all)?;
    check_size(tally.size, max_size)?;
    let (staged, options) = stage(target, version)?;
    attributes::copy(file, staged.file());
    replacement.write(staged.file()).on("write", path)?;
    Ok((staged, options, tally.count))
}

/// The file is replaced, unless a new one could not stand for it: it has hard links, is a mount point,
/// has an owner that only root can give, or is in a directory that cannot be written.
fn stage(target: &Target, version: &Metadata) -> Result<(Staged, CommitOptions), ApiError> {
    // A rename would get past a file's being read-only.
    in_place::open(target.path()).on("write", target.path())?;
    let mut options = CommitOptions {
        mode: Some(Mode::of(version.mode())),
        ..CommitOptions::default()
    };
    let staged = target
        .stage(&options)
        .or_else(|error| match error.reason() {
            Reason::Busy | Reason::PermissionDenied | Reason::ReadOnly => {
                options.in_place = true;
                target.stage(&options)
            }
            _ => Err(error),
        })?;
    keep_owner(staged.file(), version);
    let owner = |file: &Metadata| (file.uid(), file.gid());
    if owner(&staged.file().metadata().on("write", target.path())?) != owner(version) {
        (options.in_place, options.mode) = (true, None);
    }
    options.in_place |= version.nlink() > 1;
    options.if_match = Some(EntityTags::one(&etag(version)));
    Ok((staged, options))
}

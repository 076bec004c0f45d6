//! One file out of a sandbox.

use std::fs::{self, File, OpenOptions};
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, ensure};
use reqwest::StatusCode;
use reqwest::header::{IF_RANGE, RANGE};
use rustix::fs::OFlags;
use towline_shared::api::files::{self, AtPath, Item};
use towline_shared::atomic::{Staged, create_directories};

use super::LARGE;
use super::bookmark::{Bookmark, digest};
use super::progress::{Progress, set_total};
use crate::client::{Received, field, header, next_chunk};
use crate::remote::Remote;

/// `target` is absolute, and `item` describes `source` if the token may ask for that. `content` is
/// all of the file, if that has been fetched already.
pub(super) async fn file(
    source: &Remote,
    item: Option<&Received<Item>>,
    content: Option<&[u8]>,
    target: &Path,
    progress: &Progress,
) -> anyhow::Result<()> {
    let cannot_write = || format!("cannot write {}", target.display());
    let existing = fs::metadata(target).ok();
    if existing.as_ref().is_some_and(|it| !it.is_file()) {
        return stream(
            source,
            &OpenOptions::new()
                .write(true)
                .open(target)
                .with_context(cannot_write)?,
            progress,
        )
        .await;
    }
    // A link is written through.
    let target = &fs::canonicalize(target).unwrap_or_else(|_| target.to_owned());
    let directory = target.parent().unwrap_or(target);
    let source_mode = item.and_then(|item| item.get(field!(Item.mode)).ok());
    let size = item.and_then(|item| item.get(field!(Item.size)).ok());
    let mode = match existing {
        Some(_) => 0o600,
        None => source_mode.map_or(0o666, |mode| mode.bits()) & 0o777 | 0o600,
    };
    let bookmark = (size >= Some(LARGE)).then(|| Bookmark::of((source.identity(), target)));
    let staged = match bookmark {
        Some(_) => open_part(source, target, mode),
        None => Staged::new(directory, mode).map_err(Into::into),
    };
    let staged = staged.with_context(cannot_write)?;
    let etag = bookmark.as_ref().and_then(Bookmark::read);
    // One byte short, so that there is a range to ask for even if all of it had arrived.
    let offset = staged.file().metadata()?.len().saturating_sub(1);
    let mut download = Download {
        source,
        out: staged.file(),
        can_rewind: true,
        offset,
        etag,
        bookmark,
    };
    match content {
        Some(content) => download.write(content, progress)?,
        None => {
            let attempt = async || download.attempt(progress).await;
            progress.with_retries(attempt).await?
        }
    }
    let bookmark = download.bookmark;
    if let Some(bookmark) = &bookmark {
        // A lost write is reported to one sync only, so the next run must not resume these bytes.
        let synced = staged.file().sync_data().inspect_err(|_| {
            bookmark.remove();
            let _ = staged.file().set_len(0);
        });
        synced.with_context(cannot_write)?;
    }
    if let Some(old) = existing {
        let _ = fchown(staged.file(), Some(old.uid()), Some(old.gid()));
        staged
            .file()
            .set_permissions(fs::Permissions::from_mode(old.mode() & 0o777))
            .with_context(cannot_write)?;
    }
    staged.replace(target).with_context(cannot_write)?;
    bookmark.inspect(Bookmark::remove);
    Ok(())
}

/// Into a pipe or a device, where nothing can be taken back.
pub(super) async fn stream(source: &Remote, out: &File, progress: &Progress) -> anyhow::Result<()> {
    let mut download = Download {
        source,
        out,
        can_rewind: false,
        offset: 0,
        etag: None,
        bookmark: None,
    };
    progress
        .with_retries(async || download.attempt(progress).await)
        .await
}

/// A hidden file beside the target, which outlasts this run unless it is finished.
fn open_part(source: &Remote, target: &Path, mode: u32) -> anyhow::Result<Staged> {
    let path = target.with_file_name(format!(
        ".towline-{}.part",
        digest((source.identity(), target))
    ));
    create_directories(target.parent().unwrap_or(target))?;
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(mode)
        .custom_flags(OFlags::NOFOLLOW.bits() as i32)
        .open(&path)?;
    let (metadata, user) = (file.metadata()?, rustix::process::geteuid().as_raw());
    // Its name can be foreseen, so in a directory such as /tmp it could have been planted.
    let is_shared = target.parent().unwrap_or(target).metadata()?.mode() & 0o1000 != 0;
    ensure!(
        metadata.is_file() && metadata.nlink() == 1 && (metadata.uid() == user || !is_shared),
        "{} is in the way",
        path.display()
    );
    let is_free = !matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
    ensure!(
        is_free && path.metadata().is_ok_and(|now| now.ino() == metadata.ino()),
        "another `towline cp` is writing it"
    );
    Ok(Staged::adopt(file, path)?)
}

struct Download<'a> {
    source: &'a Remote,
    out: &'a File,
    can_rewind: bool,
    /// How much `out` has, and of which version of the file.
    offset: u64,
    etag: Option<String>,
    bookmark: Option<Bookmark>,
}

impl Download<'_> {
    async fn attempt(&mut self, progress: &Progress) -> anyhow::Result<()> {
        let mut request = self.source.instance.call(files::DOWNLOAD).query(&AtPath {
            path: self.source.path_text(),
        });
        if let Some(etag) = self.etag.as_ref().filter(|_| self.offset > 0) {
            request = request
                .header(RANGE, format!("bytes={}-", self.offset))
                .header(IF_RANGE, etag);
        }
        let mut response = request.send().await?;
        if response.status() == StatusCode::PARTIAL_CONTENT {
            let start = format!("bytes {}-", self.offset);
            ensure!(
                header(&response, "content-range").is_some_and(|range| range.starts_with(&start)),
                "the sandbox sent the wrong part of the file"
            );
        } else {
            self.start_over(header(&response, "etag"))?;
        }
        if self.can_rewind {
            self.out.seek(SeekFrom::Start(self.offset))?;
        }
        if let Some(rest) = response.content_length() {
            set_total(&progress.bar, self.offset.saturating_add(rest));
        }
        progress.start_at(self.offset);
        while let Some(piece) = next_chunk(&mut response).await? {
            self.write(&piece, progress)?;
        }
        Ok(())
    }

    fn write(&mut self, piece: &[u8], progress: &Progress) -> anyhow::Result<()> {
        self.out.write_all(piece).context("cannot write it here")?;
        self.offset += piece.len() as u64;
        progress.bar.set_position(self.offset);
        Ok(())
    }

    fn start_over(&mut self, etag: Option<&str>) -> anyhow::Result<()> {
        ensure!(
            self.can_rewind || self.offset == 0,
            "the file changed during a cut, so the output is incomplete; copy it again"
        );
        if self.can_rewind {
            self.out.set_len(0)?;
        }
        (self.offset, self.etag) = (0, etag.map(str::to_owned));
        if let Some(bookmark) = &self.bookmark {
            // The old bytes must be gone before the bookmark holds the new ETag.
            self.out.sync_all()?;
            etag.map_or_else(|| bookmark.remove(), |etag| bookmark.write(etag));
        }
        Ok(())
    }
}

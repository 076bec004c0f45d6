//! One file into a sandbox.

use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use towline_shared::api::files::{self, Upload, Written};
use towline_shared::api::tus::{self, UploadProgress};
use towline_shared::api::{Endpoint, ModeText, Reason, query_pairs};
use uuid::Uuid;

use super::bookmark::Bookmark;
use super::progress::{Progress, set_total};
use super::{LARGE, body};
use crate::client::{Call, field, has_reason, header, read_json};
use crate::remote::Remote;

pub(super) async fn file(
    source: &Path,
    target: &Remote,
    is_new: bool,
    in_place: bool,
    progress: &Progress,
) -> anyhow::Result<()> {
    let open = || File::open(source).with_context(|| format!("cannot read {}", source.display()));
    let file = open()?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return stream(file, call(target, None, in_place), progress).await;
    }
    let mode = is_new.then(|| mode_if_new(&metadata));
    set_total(&progress.bar, metadata.len());
    if metadata.len() < LARGE {
        return progress
            .with_retries(async || {
                stream(open()?, call(target, mode.as_deref(), in_place), progress).await
            })
            .await;
    }
    // `in_place` is fixed when an upload is created, so a run with the other choice must not resume it.
    let bookmark = match in_place {
        true => Bookmark::of((target.identity(), version(&metadata), "in place")),
        false => Bookmark::of((target.identity(), version(&metadata))),
    };
    let mut upload = TusUpload {
        id: bookmark.read().and_then(|id| id.parse().ok()),
        bookmark,
        source,
        metadata,
        target,
        mode,
        in_place,
        has_sent: false,
    };
    progress
        .with_retries(async || upload.attempt(open()?, progress).await)
        .await?;
    upload.bookmark.remove();
    Ok(())
}

/// As with scp, a file that is replaced keeps its mode.
pub(super) fn mode_if_new(source: &Metadata) -> String {
    format!("{:03o}", source.mode() & 0o755)
}

/// An upload in one piece.
pub(super) fn call(
    target: &Remote,
    mode: Option<&str>,
    in_place: bool,
) -> Call<Upload, (), Written> {
    target
        .instance
        .call(files::UPLOAD)
        .query(&options(target, mode, in_place))
}

fn options(target: &Remote, mode: Option<&str>, in_place: bool) -> Upload {
    Upload {
        path: target.path_text(),
        mode: mode.map(|mode| ModeText(mode.to_owned())),
        in_place,
        ..Default::default()
    }
}

/// One request, with all that `source` gives.
pub(super) async fn stream<Q, B, A>(
    source: impl Read + Send + 'static,
    call: Call<Q, B, A>,
    progress: &Progress,
) -> anyhow::Result<()> {
    progress.start_at(0);
    let response = body::send(call, &progress.bar, |body| {
        body.copy_from(source).map(drop).context("cannot read it")
    })
    .await?;
    read_json(response).await.map(drop)
}

/// An upload by tus.
struct TusUpload<'a> {
    id: Option<Uuid>,
    bookmark: Bookmark,
    source: &'a Path,
    metadata: Metadata,
    target: &'a Remote,
    mode: Option<String>,
    in_place: bool,
    /// Whether this run has sent any of it.
    has_sent: bool,
}

impl TusUpload<'_> {
    async fn attempt(&mut self, mut file: File, progress: &Progress) -> anyhow::Result<()> {
        let (id, offset) = match self.find().await? {
            // One that an earlier run finished says nothing of what is at the target now.
            Some((id, offset)) if self.has_sent || offset != self.metadata.len() => (id, offset),
            _ => (self.create().await?, 0),
        };
        progress.start_at(offset);
        let rest = self
            .metadata
            .len()
            .checked_sub(offset)
            .context("the sandbox has more of the file than there is")?;
        if rest == 0 {
            return Ok(());
        }
        let call = self
            .call(tus::CONTINUE, &[&id.to_string()])
            .header(tus::header::OFFSET, offset)
            .header(CONTENT_TYPE, tus::PART_TYPE)
            .header(CONTENT_LENGTH, rest);
        let (expected, name) = (version(&self.metadata), self.source.display().to_string());
        let produce = move |body: &mut body::Outgoing| {
            file.seek(SeekFrom::Start(offset))?;
            let sent = body
                .copy_from((&file).take(rest - 1))
                .with_context(|| format!("cannot read {name}"))?;
            // The last byte commits the upload, so it is held back if that would mix two versions.
            let mut last = [0];
            let is_whole = sent == rest - 1 && file.read(&mut last)? == 1;
            ensure!(
                is_whole && version(&file.metadata()?) == expected,
                "{name} changed while it was being sent; copy it again once it is at rest"
            );
            Ok(body.copy_from(&last[..]).map(drop)?)
        };
        self.has_sent = true;
        let response = body::send(call, &progress.bar, produce).await?;
        ensure!(
            header(&response, tus::header::OFFSET) == Some(&self.metadata.len().to_string()),
            "the sandbox did not take the whole file"
        );
        Ok(())
    }

    /// The upload that was begun earlier and how far it got, if the sandbox still has it.
    async fn find(&self) -> anyhow::Result<Option<(Uuid, u64)>> {
        let Some(id) = self.id else { return Ok(None) };
        // Unlike HEAD, this says why it fails. It may have to wait for the file to be synced.
        let call = self.call(tus::GET, &[&id.to_string()]);
        match call.slow().answer().await {
            Err(error) if has_reason(&error, Reason::UploadNotFound) => Ok(None),
            answer => Ok(Some((id, answer?.get(field!(UploadProgress.offset))?))),
        }
    }

    async fn create(&mut self) -> anyhow::Result<Uuid> {
        let options = options(self.target, self.mode.as_deref(), self.in_place);
        let pairs: Vec<_> = query_pairs(&options)
            .into_iter()
            .map(|(key, value)| format!("{key} {}", STANDARD.encode(value)))
            .collect();
        let response = self
            .call(tus::CREATE, &[])
            .header(tus::header::LENGTH, self.metadata.len())
            .header(tus::header::METADATA, pairs.join(","))
            .send()
            .await?;
        // Only the ID is taken from `Location`, so a sandbox cannot have the token sent to another URL.
        let id = header(&response, "location")
            .and_then(|location| location.rsplit('/').next()?.parse::<Uuid>().ok());
        let id = id.context("the sandbox did not say where to upload")?;
        self.bookmark.write(&id.to_string());
        Ok(*self.id.insert(id))
    }

    fn call<Q, B, A>(&self, endpoint: Endpoint<Q, B, A>, values: &[&str]) -> Call<Q, B, A> {
        self.target
            .instance
            .call_at(endpoint, values)
            .header(tus::header::RESUMABLE, tus::VERSION)
    }
}

/// Changes whenever the content does, even if the modification time is put back.
fn version(file: &Metadata) -> (u64, u64, u64, i64, i64) {
    (
        file.dev(),
        file.ino(),
        file.len(),
        file.ctime(),
        file.ctime_nsec(),
    )
}

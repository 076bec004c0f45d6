//! One file into a sandbox.

use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder};
use uuid::Uuid;

use super::bookmark::Bookmark;
use super::progress::{Progress, set_total};
use super::{LARGE, body};
use crate::client::{Request, has_reason, header, read_json};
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
        return stream(file, request(target, in_place), progress).await;
    }
    // As with scp, a file that is replaced keeps its mode.
    let mode = is_new.then(|| format!("{:03o}", metadata.mode() & 0o755));
    set_total(&progress.bar, metadata.len());
    if metadata.len() < LARGE {
        return progress
            .persist(async || {
                stream(
                    open()?,
                    request(target, in_place).query(&[("mode", &mode)]),
                    progress,
                )
                .await
            })
            .await;
    }
    // An upload is committed on the terms that it was begun with.
    let bookmark = match in_place {
        true => Bookmark::of((target.identity(), version(&metadata), "in place")),
        false => Bookmark::of((target.identity(), version(&metadata))),
    };
    let mut upload = Resumable {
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
        .persist(async || upload.attempt(open()?, progress).await)
        .await?;
    upload.bookmark.remove();
    Ok(())
}

/// An upload in one piece.
pub(super) fn request(target: &Remote, in_place: bool) -> RequestBuilder {
    target
        .request(Method::PUT, "upload")
        .query(&[("in_place", in_place.then_some(true))])
}

/// One request, with all that `source` gives.
pub(super) async fn stream(
    source: impl Read + Send + 'static,
    request: RequestBuilder,
    progress: &Progress,
) -> anyhow::Result<()> {
    progress.start_at(0);
    let response = body::send(request, &progress.bar, |body| {
        body.pour(source).map(drop).context("cannot read it")
    })
    .await?;
    read_json(response).await.map(drop)
}

/// An upload by tus.
struct Resumable<'a> {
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

impl Resumable<'_> {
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
        let request = self
            .request(Method::PATCH, &format!("/{id}"))
            .header("upload-offset", offset);
        let request = request
            .header(CONTENT_TYPE, "application/offset+octet-stream")
            .header(CONTENT_LENGTH, rest);
        let (expected, name) = (version(&self.metadata), self.source.display().to_string());
        let produce = move |body: &mut body::Outgoing| {
            file.seek(SeekFrom::Start(offset))?;
            let sent = body
                .pour((&file).take(rest - 1))
                .with_context(|| format!("cannot read {name}"))?;
            // The last byte commits the upload, so it is held back if that would mix two versions.
            let mut last = [0];
            let is_whole = sent == rest - 1 && file.read(&mut last)? == 1;
            ensure!(
                is_whole && version(&file.metadata()?) == expected,
                "{name} changed while it was being sent; copy it again once it is at rest"
            );
            Ok(body.pour(&last[..]).map(drop)?)
        };
        self.has_sent = true;
        let response = body::send(request, &progress.bar, produce).await?;
        ensure!(
            header(&response, "upload-offset") == Some(&self.metadata.len().to_string()),
            "the sandbox did not take the whole file"
        );
        Ok(())
    }

    /// The upload that was begun earlier and how far it got, if the sandbox still has it.
    async fn find(&self) -> anyhow::Result<Option<(Uuid, u64)>> {
        let Some(id) = self.id else { return Ok(None) };
        // Unlike HEAD, this says why it fails. It may have to wait for the file to be synced.
        let request = self.request(Method::GET, &format!("/{id}"));
        match request.begin_patiently().await {
            Err(error) if has_reason(&error, "upload_not_found") => Ok(None),
            response => Ok(Some((
                id,
                read_json(response?).await?["offset"]
                    .as_u64()
                    .context("the sandbox gave no offset")?,
            ))),
        }
    }

    async fn create(&mut self) -> anyhow::Result<Uuid> {
        let metadata = [
            ("path", Some(&*self.target.path)),
            ("mode", self.mode.as_deref()),
            ("in_place", self.in_place.then_some("true")),
        ];
        let pairs: Vec<_> = metadata
            .into_iter()
            .filter_map(|(key, value)| Some(format!("{key} {}", STANDARD.encode(value?))))
            .collect();
        let response = self
            .request(Method::POST, "")
            .header("upload-length", self.metadata.len())
            .header("upload-metadata", pairs.join(","))
            .begin()
            .await?;
        // Only the ID is taken from it, so the token cannot be led elsewhere.
        let id = header(&response, "location")
            .and_then(|location| location.rsplit('/').next()?.parse::<Uuid>().ok());
        let id = id.context("the sandbox did not say where to upload")?;
        self.bookmark.write(&id.to_string());
        Ok(*self.id.insert(id))
    }

    fn request(&self, method: Method, rest: &str) -> RequestBuilder {
        self.target
            .instance
            .request(method, &format!("/files/uploads{rest}"))
            .header("tus-resumable", "1.0.0")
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

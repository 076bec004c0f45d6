//! `POST` and `PUT /files/upload`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::StreamExt;
use http::HeaderMap;
use http::header::ETAG;
use http_body::Body as _;
use serde_json::json;
use tokio::task::spawn_blocking;
use towline_shared::limits::{MAX_HEAD_SIZE, UPLOAD_FRAMING};
use towline_shared::units::show_size;
use towline_shared::{ApiError, Query, Reason, body, parse_flag};

use super::digest::Digest;
use super::item::etag;
use super::mode::Mode;
use super::path::AbsolutePath;
use super::target::Target;
use super::terms::Terms;
use super::{OnPath, Settings, Writer};
use crate::multipart::{self, Form};

/// The bytes are the body.
pub(super) async fn raw(
    State(settings): State<Arc<Settings>>,
    query: Query,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    let (path, terms) = (
        AbsolutePath::from_query(&query)?,
        Terms::of(&query, &headers)?,
    );
    check_size(body.size_hint().lower(), settings.max_upload_size)?;
    let mut upload = Upload::begin(path, terms.clone(), settings.max_upload_size).await?;
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        upload.write(chunk.map_err(body::incomplete)?).await?;
    }
    upload.commit(terms).await
}

/// The fields `path`, `mode`, `sha256`, `in_place` and `file`. Nothing is committed before the
/// closing boundary.
pub(super) async fn form(
    State(settings): State<Arc<Settings>>,
    query: Query,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    const MAX_FIELD: u64 = MAX_HEAD_SIZE as u64;
    let limit = settings.max_upload_size;
    let mut terms = Terms::of(&query, &headers)?;
    if !terms.body_digests.is_empty() {
        return Err(ApiError::invalid_parameter(
            "a digest header would cover the form's framing; give the file's digest as sha256",
        ));
    }
    let mut form = Form::new(&headers, body, limit.saturating_add(UPLOAD_FRAMING))?;
    let (mut path, mut received) = (
        query.get("path").map(AbsolutePath::parse).transpose()?,
        None,
    );
    while let Some(mut part) = form.next().await? {
        match part.name() {
            name @ ("path" | "file") if received.is_some() => {
                return Err(multipart::invalid(format_args!(
                    "the field {name} follows a file; send one path and then one file"
                )));
            }
            "path" => path = Some(AbsolutePath::parse(&part.text(MAX_FIELD).await?)?),
            "mode" => terms.mode = Mode::parse(&part.text(MAX_FIELD).await?)?.or(terms.mode),
            "sha256" => {
                terms.sha256 = Digest::parse_sha256(&part.text(MAX_FIELD).await?)?.or(terms.sha256)
            }
            "in_place" => match &*part.text(MAX_FIELD).await? {
                "" => {}
                text => terms.in_place = parse_flag("in_place", text)?,
            },
            "file" => {
                let path = path.take().ok_or_else(|| {
                    ApiError::new(Reason::InvalidPath, "the field path must come before file")
                })?;
                let upload = received.insert(Upload::begin(path, terms.clone(), limit).await?);
                while let Some(chunk) = part.chunk().await? {
                    upload.write(chunk).await?;
                }
            }
            _ => drop(part.skip().await?),
        }
    }
    let upload = received
        .ok_or_else(|| ApiError::new(Reason::MissingFile, "the form has no field named file"))?;
    upload.commit(terms).await
}

/// An upload under way. Dropping it leaves the target as it was.
struct Upload {
    target: Target,
    writer: Writer,
    limit: u64,
}

impl Upload {
    async fn begin(path: AbsolutePath, terms: Terms, limit: u64) -> Result<Self, ApiError> {
        let begin = move || {
            let target = Target::resolve(&path)?;
            let writer = Writer::new(target.stage(&terms)?).syncing();
            Ok(Self {
                target,
                writer,
                limit,
            })
        };
        spawn_blocking(begin).await?
    }

    async fn write(&mut self, chunk: Bytes) -> Result<(), ApiError> {
        check_size(self.writer.size() + chunk.len() as u64, self.limit)?;
        self.writer
            .write(chunk)
            .await
            .on("write", self.target.path())
    }

    async fn commit(self, terms: Terms) -> Result<Response, ApiError> {
        let Self { target, writer, .. } = self;
        let staged = writer.finish().await.on("write", target.path())?;
        let path = target.path().to_string_lossy().into_owned();
        let written = spawn_blocking(move || target.commit(staged, &terms)).await??;
        let answer = json!({"code": 200, "success": true, "path": path, "size": written.len()});
        Ok(([(ETAG, etag(&written))], Json(answer)).into_response())
    }
}

pub(super) fn check_size(size: u64, limit: u64) -> Result<(), ApiError> {
    if size > limit {
        let limit = show_size(limit);
        return Err(ApiError::too_large(format!(
            "the file is over the limit of {limit}"
        )));
    }
    Ok(())
}

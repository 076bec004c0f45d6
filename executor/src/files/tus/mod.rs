//! Resumable uploads by tus 1.0, with its extensions for creation, termination and expiration.

#[cfg(fuzzing)]
pub(super) mod fuzzing;
mod metadata;
mod store;

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, post};
use axum::{Json, Router};
use futures_util::StreamExt;
use http::header::{CONTENT_TYPE, IF_MATCH, IF_NONE_MATCH, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use http_body::Body as _;
use jiff::fmt::rfc2822::DateTimePrinter;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OwnedMutexGuard;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use towline_shared::units::show_size;
use towline_shared::{ApiError, body};
use uuid::Uuid;

use super::{OnPath, Settings, Writer};
use crate::request::Segment;
use store::{Store, Upload};

const VERSION: &str = "1.0.0";

pub(crate) struct Uploads {
    store: Store,
    max_size: u64,
    busy: Mutex<HashMap<Uuid, Claim>>,
}

/// The lock of an upload that a request is working on, and the way to ask that request to stop.
type Claim = (Weak<tokio::sync::Mutex<()>>, CancellationToken);

pub(super) fn routes(uploads: Arc<Uploads>) -> Router {
    Router::new()
        .route("/files/uploads", post(create).options(describe))
        .route("/files/uploads/{id}", any(on_upload))
        .layer(axum::middleware::map_response(
            async |response: Response| ([("tus-resumable", VERSION)], response),
        ))
        .with_state(uploads)
}

async fn describe(State(uploads): State<Arc<Uploads>>) -> Response {
    let max_size = uploads.max_size.to_string();
    let headers = [
        ("tus-version", VERSION),
        ("tus-extension", "creation,termination,expiration"),
        ("tus-max-size", &max_size),
    ];
    (StatusCode::NO_CONTENT, headers).into_response()
}

async fn create(
    State(uploads): State<Arc<Uploads>>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    check_version(&headers)?;
    if headers.contains_key(IF_MATCH) || headers.contains_key(IF_NONE_MATCH) {
        return Err(ApiError::invalid_parameter(
            "a resumable upload cannot take If-Match or If-None-Match; use files/upload",
        ));
    }
    let length = number(&headers, "Upload-Length")?;
    if length > uploads.max_size {
        return Err(ApiError::too_large(format!(
            "the file is over the limit of {}",
            show_size(uploads.max_size)
        )));
    }
    let metadata = text(&headers, "upload-metadata").to_owned();
    let create = move || {
        let id = uploads.store.create(length, metadata)?;
        Ok::<_, ApiError>((id, uploads.store.settle(id)?))
    };
    let (id, upload) = spawn_blocking(create).await??;
    // The frontend makes a path of the ID.
    Ok((
        StatusCode::CREATED,
        progress(&upload),
        [(LOCATION, id.to_string())],
        Json(json!({"code": 201, "upload_id": id})),
    )
        .into_response())
}

async fn on_upload(
    State(uploads): State<Arc<Uploads>>,
    Segment(id): Segment,
    method: Method,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    check_version(&headers)?;
    let id = id.parse().map_err(|_| store::not_found(id))?;
    let method = text(&headers, "x-http-method-override")
        .to_ascii_uppercase()
        .parse()
        .unwrap_or(method);
    // In a task of its own, which holds the upload until the last of its writes is done.
    let work = async move {
        let (_only_one, superseded) = uploads.take_over(id).await;
        match method {
            Method::HEAD | Method::GET => {
                let upload = uploads.on_disk(move |store| store.settle(id)).await?;
                let answer = json!({"code": 200, "upload_id": id, "offset": upload.offset, "length": upload.length});
                Ok((
                    progress(&upload),
                    [("upload-metadata", &*upload.metadata)],
                    Json(answer),
                )
                    .into_response())
            }
            Method::PATCH => Ok((
                StatusCode::NO_CONTENT,
                progress(&uploads.append(id, &headers, body, &superseded).await?),
            )
                .into_response()),
            Method::DELETE => uploads
                .on_disk(move |store| store.remove(id))
                .await
                .map(|()| StatusCode::NO_CONTENT.into_response()),
            _ => Err(ApiError::invalid_parameter(
                "X-HTTP-Method-Override must be HEAD, PATCH or DELETE",
            )),
        }
    };
    tokio::spawn(work).await?
}

impl Uploads {
    pub(crate) fn new(settings: &Settings, directory: PathBuf) -> Self {
        Self {
            store: Store {
                directory,
                lifetime: settings.resumable_ttl,
            },
            max_size: settings.max_resumable_size,
            busy: Mutex::default(),
        }
    }

    pub(crate) async fn expire(self: &Arc<Self>) -> Infallible {
        loop {
            tokio::time::sleep(
                (self.store.lifetime / 2)
                    .clamp(Duration::from_millis(100), Duration::from_secs(600)),
            )
            .await;
            for id in self
                .on_disk(|store| Ok(store.expired()))
                .await
                .unwrap_or_default()
            {
                let _only_one = self.take_over(id).await;
                let _ = self.on_disk(move |store| store.remove(id)).await;
            }
        }
    }

    /// The request before is told to stop. It is most likely on a connection that has died.
    async fn take_over(&self, id: Uuid) -> (OwnedMutexGuard<()>, CancellationToken) {
        let superseded = CancellationToken::new();
        let lock = {
            let mut busy = self.busy.lock();
            busy.retain(|_, (lock, _)| lock.strong_count() > 0);
            let before = busy.get(&id).inspect(|(_, before)| before.cancel());
            let lock = before
                .and_then(|(lock, _)| lock.upgrade())
                .unwrap_or_default();
            busy.insert(id, (Arc::downgrade(&lock), superseded.clone()));
            lock
        };
        (lock.lock_owned().await, superseded)
    }

    /// Keeps whatever arrives, even if the body then breaks off.
    async fn append(
        self: &Arc<Self>,
        id: Uuid,
        headers: &HeaderMap,
        body: Body,
        superseded: &CancellationToken,
    ) -> Result<Upload, ApiError> {
        const TYPE: &str = "application/offset+octet-stream";
        if !text(headers, CONTENT_TYPE.as_str()).eq_ignore_ascii_case(TYPE) {
            return Err(ApiError::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "wrong_content_type",
                format!("Content-Type must be {TYPE}"),
            ));
        }
        let offset = number(headers, "Upload-Offset")?;
        let upload = self.on_disk(move |store| store.settle(id)).await?;
        let conflict = |message| ApiError::new(StatusCode::CONFLICT, "offset_mismatch", message);
        if offset != upload.offset {
            return Err(conflict(format!(
                "the upload is at offset {}, not {offset}",
                upload.offset
            )));
        }
        let room = upload.length - upload.offset;
        let too_long = || {
            ApiError::too_large(format!(
                "the body goes past the upload's length of {} bytes",
                upload.length
            ))
        };
        if body.size_hint().lower() > room {
            return Err(too_long());
        }
        if room == 0 {
            return Ok(upload);
        }
        let directory = &self.store.directory;
        let mut writer = Writer::after(self.on_disk(move |store| store.open(id)).await?, offset);
        let mut chunks = body.into_data_stream();
        let received = loop {
            match superseded.run_until_cancelled(chunks.next()).await {
                None => break Err(conflict("another request took the upload over".to_owned())),
                Some(None) => break Ok(()),
                Some(Some(Err(cause))) => break Err(body::incomplete(cause)),
                Some(Some(Ok(chunk))) if writer.size() + chunk.len() as u64 > upload.length => {
                    break Err(too_long());
                }
                Some(Some(Ok(chunk))) => writer.write(chunk).await.on("write in", directory)?,
            }
        };
        let part = writer.finish().await.on("write in", directory)?;
        self.on_disk(move |store| {
            // A body that is too long is not this file's, so none of it may be committed later.
            if received
                .as_ref()
                .is_err_and(|error| error.status() == StatusCode::PAYLOAD_TOO_LARGE)
            {
                part.file()
                    .set_len(offset)
                    .on("write in", &store.directory)?;
            }
            part.file().sync_all().on("write in", &store.directory)?;
            received.and_then(|()| store.settle(id))
        })
        .await
    }

    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Store) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let uploads = self.clone();
        spawn_blocking(move || work(&uploads.store)).await?
    }
}

fn progress(upload: &Upload) -> [(&'static str, String); 3] {
    let expires = jiff::Timestamp::try_from(upload.expires)
        .and_then(|time| DateTimePrinter::new().timestamp_to_rfc9110_string(&time));
    [
        ("upload-offset", upload.offset.to_string()),
        ("upload-length", upload.length.to_string()),
        ("upload-expires", expires.unwrap_or_default()),
    ]
}

fn check_version(headers: &HeaderMap) -> Result<(), ApiError> {
    if text(headers, "tus-resumable") == VERSION {
        return Ok(());
    }
    let error = ApiError::new(
        StatusCode::PRECONDITION_FAILED,
        "wrong_tus_version",
        format!("Tus-Resumable must be {VERSION}"),
    );
    Err(error.with_header(
        HeaderName::from_static("tus-version"),
        HeaderValue::from_static(VERSION),
    ))
}

fn number(headers: &HeaderMap, name: &str) -> Result<u64, ApiError> {
    text(headers, name)
        .parse()
        .map_err(|_| ApiError::invalid_parameter(format!("{name} must be a number of bytes")))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

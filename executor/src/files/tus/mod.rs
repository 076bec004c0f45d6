//! Resumable uploads by tus 1.0, with its extensions for creation, termination and expiration.

#[cfg(fuzzing)]
pub(super) mod fuzzing;
mod metadata;
mod store;
mod uploads;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, post};
use axum::{Json, Router};
use http::header::{CONTENT_TYPE, IF_MATCH, IF_NONE_MATCH, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use jiff::fmt::rfc2822::DateTimePrinter;
use serde_json::json;
use towline_shared::{ApiError, Reason};

use super::upload::check_size;
use crate::request::Segment;
use store::{Store, Upload};
pub(crate) use uploads::Uploads;

const VERSION: &str = "1.0.0";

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
    check_size(length, uploads.max_size)?;
    let metadata = text(&headers, "upload-metadata").to_owned();
    let create = move |store: &Store| {
        let id = store.create(length, metadata)?;
        Ok((id, store.settle(id)?))
    };
    let (id, upload) = uploads.on_disk(create).await?;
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
    let wrong_override =
        || ApiError::invalid_parameter("X-HTTP-Method-Override must be HEAD, PATCH or DELETE");
    let meant = headers.get("x-http-method-override");
    let method = match meant.filter(|meant| !meant.is_empty()) {
        Some(meant) => Method::from_bytes(&meant.as_bytes().to_ascii_uppercase())
            .map_err(|_| wrong_override())?,
        None => method,
    };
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
                progress(
                    &uploads
                        .append(id, offset_of_patch(&headers)?, body, &superseded)
                        .await?,
                ),
            )
                .into_response()),
            Method::DELETE => uploads
                .on_disk(move |store| store.remove(id))
                .await
                .map(|()| StatusCode::NO_CONTENT.into_response()),
            _ => Err(wrong_override()),
        }
    };
    tokio::spawn(work).await?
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

fn offset_of_patch(headers: &HeaderMap) -> Result<u64, ApiError> {
    const TYPE: &str = "application/offset+octet-stream";
    if !text(headers, CONTENT_TYPE.as_str()).eq_ignore_ascii_case(TYPE) {
        return Err(ApiError::new(
            Reason::WrongContentType,
            format!("Content-Type must be {TYPE}"),
        ));
    }
    number(headers, "Upload-Offset")
}

fn check_version(headers: &HeaderMap) -> Result<(), ApiError> {
    if text(headers, "tus-resumable") == VERSION {
        return Ok(());
    }
    let error = ApiError::new(
        Reason::WrongTusVersion,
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

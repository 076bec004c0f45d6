//! Resumable uploads by tus 1.0, with its extensions for creation, termination and expiration.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, IF_MATCH, IF_NONE_MATCH, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use jiff::fmt::rfc2822::DateTimePrinter;
use towline_shared::api::Query;
use towline_shared::api::files::AsUser;
use towline_shared::api::tus::{self, CreatedUpload, PART_TYPE, UploadProgress, VERSION, header};
use towline_shared::{ApiError, Reason};

use super::content;
use crate::files::resumable::{self, Progress, ResumableUploads};
use crate::request::Segment;
use crate::serve::Handlers;

pub(super) fn routes(uploads: Arc<ResumableUploads>) -> Router {
    Handlers::with(uploads)
        .serve(&tus::DESCRIBE, describe)
        .serve(&tus::CREATE, create)
        .serve(&tus::GET, on_upload)
        .serve(&tus::CONTINUE, on_upload)
        .serve(&tus::OVERRIDE, on_upload)
        .serve(&tus::DELETE, on_upload)
        .finish()
        .layer(axum::middleware::map_response(
            async |response: Response| ([(header::RESUMABLE, VERSION)], response),
        ))
}

async fn describe(State(uploads): State<Arc<ResumableUploads>>) -> Response {
    let max_size = uploads.max_size().to_string();
    let headers = [
        (header::VERSION, VERSION),
        (header::EXTENSION, "creation,termination,expiration"),
        (header::MAX_SIZE, &max_size),
    ];
    (StatusCode::NO_CONTENT, headers).into_response()
}

async fn create(
    State(uploads): State<Arc<ResumableUploads>>,
    query: Query,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    check_version(&headers)?;
    // An older frontend passes these on.
    if headers.contains_key(IF_MATCH) || headers.contains_key(IF_NONE_MATCH) {
        return Err(ApiError::invalid_parameter(
            "a resumable upload cannot take If-Match or If-None-Match; use files/upload",
        ));
    }
    let length = number(&headers, header::LENGTH)?;
    let metadata = text(&headers, header::METADATA).to_owned();
    let AsUser { user } = query.deserialize()?;
    let (upload_id, upload) = uploads.create(length, metadata, user).await?;
    // The frontend makes a path of the ID.
    let location = [(LOCATION, upload_id.to_string())];
    let answer = tus::CREATE.respond(CreatedUpload { upload_id });
    Ok((progress(&upload), location, answer).into_response())
}

/// One handler for every method, since an override can turn any into any other.
async fn on_upload(
    State(uploads): State<Arc<ResumableUploads>>,
    Segment(id): Segment,
    method: Method,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    check_version(&headers)?;
    let id = id.parse().map_err(|_| resumable::not_found(id))?;
    let wrong_override = || {
        let name = header::METHOD_OVERRIDE;
        ApiError::invalid_parameter(format!("{name} must be HEAD, PATCH or DELETE"))
    };
    let meant = headers.get(header::METHOD_OVERRIDE);
    let method = match meant.filter(|meant| !meant.is_empty()) {
        Some(meant) => Method::from_bytes(&meant.as_bytes().to_ascii_uppercase())
            .map_err(|_| wrong_override())?,
        None => method,
    };
    match method {
        Method::HEAD | Method::GET => {
            let upload = uploads.progress(id).await?;
            let answer = tus::GET.respond(UploadProgress {
                upload_id: id,
                offset: upload.offset,
                length: upload.length,
            });
            let metadata = [(header::METADATA, &*upload.metadata)];
            Ok((progress(&upload), metadata, answer).into_response())
        }
        Method::PATCH => {
            let offset = offset_of_patch(&headers)?;
            let upload = uploads.append(id, offset, content::of(body)).await?;
            Ok((StatusCode::NO_CONTENT, progress(&upload)).into_response())
        }
        Method::DELETE => {
            uploads.remove(id).await?;
            Ok(StatusCode::NO_CONTENT.into_response())
        }
        _ => Err(wrong_override()),
    }
}

fn progress(upload: &Progress) -> [(&'static str, String); 3] {
    let expires = jiff::Timestamp::try_from(upload.expires)
        .and_then(|time| DateTimePrinter::new().timestamp_to_rfc9110_string(&time));
    [
        (header::OFFSET, upload.offset.to_string()),
        (header::LENGTH, upload.length.to_string()),
        (header::EXPIRES, expires.unwrap_or_default()),
    ]
}

fn offset_of_patch(headers: &HeaderMap) -> Result<u64, ApiError> {
    if !text(headers, CONTENT_TYPE.as_str()).eq_ignore_ascii_case(PART_TYPE) {
        return Err(ApiError::new(
            Reason::WrongContentType,
            format!("Content-Type must be {PART_TYPE}"),
        ));
    }
    number(headers, header::OFFSET)
}

fn check_version(headers: &HeaderMap) -> Result<(), ApiError> {
    if text(headers, header::RESUMABLE) == VERSION {
        return Ok(());
    }
    let error = ApiError::new(
        Reason::WrongTusVersion,
        format!("{} must be {VERSION}", header::RESUMABLE),
    );
    Err(error.with_header(
        HeaderName::try_from(header::VERSION).map_err(ApiError::internal)?,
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

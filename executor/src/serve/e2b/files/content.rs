//! `GET` and `POST /files`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::Stream;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::{Value, json};
use towline_shared::api::e2b::{DOWNLOAD, UPLOAD};
use towline_shared::{ApiError, Reason};

use super::entry::{METADATA, add_metadata};
use super::{Door, given, gzip, locate};
use crate::files::upload::{self, Content};
use crate::files::{Attributes, CommitOptions, is_mount_point};
use crate::memory::JsonArray;
use crate::multipart::{self, Form};
use crate::serve::rest::files as rest;
use crate::task::spawn_blocking;
use crate::users::User;

const METADATA_HEADER: &str = "x-metadata-";
const JSON: [(http::HeaderName, &str); 1] = [(CONTENT_TYPE, "application/json")];

/// An error, with the status that E2B's clients know it by.
pub(super) struct Refusal(ApiError);

pub(super) async fn download(
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let query = DOWNLOAD.query(&uri)?;
    let user = User::resolve(query.user.as_deref()).await?;
    let path = user.spawn_blocking(|| locate(&query.path.unwrap_or_default()));
    let path = path.await.map_err(ApiError::from)??;
    Ok(rest::send_file(path, method, headers).await?)
}

pub(super) async fn upload(
    State(door): State<Arc<Door>>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let written = write_all(&door, &uri, &headers, body).await?;
    let written = spawn_blocking(|| written.finish()).await;
    let chunks = written.map_err(ApiError::from)??.chunks();
    Ok((JSON, Body::from_stream(chunks)).into_response())
}

/// Each file of a form is committed as it ends.
async fn write_all(
    door: &Door,
    uri: &Uri,
    headers: &HeaderMap,
    body: Body,
) -> Result<JsonArray, ApiError> {
    let query = UPLOAD.query(uri)?;
    let user = User::resolve(query.user.as_deref()).await?;
    let (metadata, body) = (metadata(headers)?, decode(headers, body)?);
    let mut written = JsonArray::new();
    if !multipart::is_form(headers) {
        let path = query.path.unwrap_or_default();
        let file = write(door, &user, path, &metadata, rest::content_of(body)).await?;
        return note(written, file).await;
    }
    let mut form = Form::new(headers, body, u64::MAX)?;
    while let Some(part) = form.next().await? {
        if part.name() != "file" {
            part.skip().await?;
            continue;
        }
        if query.path.is_some() && !written.is_empty() {
            return Err(multipart::invalid(
                "with a path in the query, send one file",
            ));
        }
        // Python's client doubles each backslash, as a quoted string requires.
        let named = || part.file_name().map(|name| name.replace(r"\\", r"\"));
        let path = query.path.clone().or_else(named).unwrap_or_default();
        let content = Content {
            chunks: part,
            declared_size: 0,
        };
        written = note(written, write(door, &user, path, &metadata, content).await?).await?;
    }
    match written.is_empty() {
        true => Err(multipart::missing_file()),
        false => Ok(written),
    }
}

async fn write(
    door: &Door,
    user: &User,
    path: String,
    metadata: &Attributes,
    content: Content<impl Stream<Item = Result<Bytes, ApiError>> + Unpin>,
) -> Result<Value, ApiError> {
    let find = move || locate(given(&path, "path")?).map(|path| (is_mount_point(&path), path));
    let (in_place, path) = user.spawn_blocking(find).await??;
    let mut file = json!({
        "name": path.file_name().unwrap_or_default().to_string_lossy(),
        "path": path.to_string_lossy(),
        "type": "file",
    });
    add_metadata(&mut file, metadata);
    let options = CommitOptions {
        in_place,
        attributes: Some(metadata.clone()),
        shows_as_write: true,
        ..CommitOptions::default()
    };
    upload::upload(&door.settings, path, options, content).await?;
    Ok(file)
}

async fn note(mut written: JsonArray, file: Value) -> Result<JsonArray, ApiError> {
    let add = move || {
        written.push(&file);
        written
    };
    Ok(spawn_blocking(add).await?)
}

fn metadata(headers: &HeaderMap) -> Result<Attributes, ApiError> {
    let pairs = headers.iter().filter_map(|(name, value)| {
        let key = name.as_str().strip_prefix(METADATA_HEADER)?;
        Some(match str::from_utf8(value.as_bytes()) {
            Ok(value) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
            _ => Err(ApiError::invalid_parameter(format!(
                "the header {name} needs a key, and a value in UTF-8"
            ))),
        })
    });
    Ok(Attributes {
        prefix: METADATA,
        values: pairs.collect::<Result<_, _>>()?,
    })
}

fn decode(headers: &HeaderMap, body: Body) -> Result<Body, ApiError> {
    let coding = headers.get(CONTENT_ENCODING);
    match coding
        .map(|it| it.as_bytes().to_ascii_lowercase())
        .as_deref()
    {
        None | Some(b"identity") => Ok(body),
        Some(b"gzip") => Ok(gzip::inflate(body)),
        Some(_) => Err(ApiError::invalid_parameter(
            "Content-Encoding must be gzip or identity",
        )),
    }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(error) = self;
        let status = match error.reason() {
            Reason::UnknownUser => StatusCode::UNAUTHORIZED,
            Reason::PermissionDenied => StatusCode::FORBIDDEN,
            Reason::NoSpace => StatusCode::INSUFFICIENT_STORAGE,
            Reason::IsDirectory | Reason::NotDirectory | Reason::NameTooLong => {
                StatusCode::BAD_REQUEST
            }
            _ => error.status(),
        };
        let body = json!({"code": status.as_u16(), "message": error.message()});
        (status, JSON, body.to_string()).into_response()
    }
}

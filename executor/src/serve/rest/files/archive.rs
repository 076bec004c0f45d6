//! `/files/archive` and `/files/manifest`.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http::Uri;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use towline_shared::ApiError;
use towline_shared::api::files::{COMPARE, MANIFEST, PACK, PACK_LISTED, UNPACK};
use towline_shared::api::header::FILTERED;
use towline_shared::body::flushing_before_error;

use super::content::attachment;
use crate::files::Settings;
use crate::files::archive::{self, Archive, manifest};
use crate::users::User;

pub(super) async fn pack(user: User, uri: Uri) -> Result<Response, ApiError> {
    let query = PACK.query(&uri)?;
    let filtered = (query.gitignore || query.exclude.is_some()).then_some([(FILTERED, "true")]);
    Ok((filtered, respond(archive::pack(query, user).await?)).into_response())
}

pub(super) async fn list(user: User, uri: Uri) -> Result<Response, ApiError> {
    manifest::list(MANIFEST.query(&uri)?, user)
        .await
        .map(respond)
}

pub(super) async fn compare(user: User, uri: Uri, body: Body) -> Result<Response, ApiError> {
    let differing = manifest::compare(COMPARE.query(&uri)?, user, chunks(body));
    differing.await.map(respond)
}

pub(super) async fn pack_listed(user: User, uri: Uri, body: Body) -> Result<Response, ApiError> {
    let archive = manifest::pack_listed(PACK_LISTED.query(&uri)?, user, chunks(body));
    archive.await.map(respond)
}

pub(super) async fn unpack(
    State(settings): State<Arc<Settings>>,
    user: User,
    uri: Uri,
    body: Body,
) -> Result<Response, ApiError> {
    let unpacked = archive::unpack(&settings, UNPACK.query(&uri)?, user, chunks(body)).await?;
    Ok(UNPACK.respond(unpacked))
}

fn chunks(body: Body) -> impl Stream<Item = io::Result<Bytes>> + Send + Unpin {
    body.into_data_stream().map_err(io::Error::other)
}

fn respond(archive: Archive) -> Response {
    let disposition = attachment(&archive.name);
    let headers = [
        (CONTENT_TYPE, archive.media_type),
        (CONTENT_DISPOSITION, &disposition),
    ];
    let body = flushing_before_error(Body::from_stream(archive.chunks));
    (headers, body).into_response()
}

//! `GET` and `PUT /files/archive`.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use http::Uri;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use towline_shared::ApiError;
use towline_shared::api::files::{PACK, UNPACK};
use towline_shared::body::flushing_before_error;

use super::content::attachment;
use crate::files::{Settings, archive};
use crate::users::User;

pub(super) async fn pack(user: User, uri: Uri) -> Result<Response, ApiError> {
    let query = PACK.query(&uri)?;
    let content_type = match query.gzip {
        true => "application/gzip",
        false => "application/x-tar",
    };
    let archive = archive::pack(query, user).await?;
    let disposition = attachment(&archive.name);
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_DISPOSITION, &disposition),
    ];
    let body = flushing_before_error(Body::from_stream(archive.chunks));
    Ok((headers, body).into_response())
}

pub(super) async fn unpack(
    State(settings): State<Arc<Settings>>,
    user: User,
    uri: Uri,
    body: Body,
) -> Result<Response, ApiError> {
    let chunks = body.into_data_stream().map_err(io::Error::other);
    let unpacked = archive::unpack(&settings, UNPACK.query(&uri)?, user, chunks).await?;
    Ok(UNPACK.respond(unpacked))
}

//! `POST /files/edit`.

use std::io::Read;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use futures_util::TryStreamExt;
use http::Uri;
use towline_shared::api::edit::EDIT;
use towline_shared::limits::MB;
use towline_shared::text::one_line;
use towline_shared::{ApiError, body};

use crate::files::{self, AbsolutePath, Settings};
use crate::memory::Spool;
use crate::users::User;

/// An edit holds a few times this while it has its turn.
const MAX_BODY: u64 = 2 * MB;

/// An error may quote what it was given.
const MAX_MESSAGE: usize = 500;

pub(super) async fn edit(
    State(settings): State<Arc<Settings>>,
    user: User,
    uri: Uri,
    body: Body,
) -> Result<Response, ApiError> {
    let path = AbsolutePath::resolve(&EDIT.query(&uri)?.path.0, &user).await?;
    let (mut chunks, mut spool) = (body::chunks(body, MAX_BODY)?, Spool::new());
    while let Some(chunk) = chunks.try_next().await? {
        spool.push(chunk).await.map_err(Spool::failure)?;
    }
    let parse = move || {
        let mut json = Vec::with_capacity(spool.len() as usize);
        let read = spool.finish().read_to_end(&mut json);
        read.map_err(Spool::failure)?;
        body::parse_json(&json)
            .map_err(|error| ApiError::new(error.reason(), one_line(error.message(), MAX_MESSAGE)))
    };
    let edited = files::edit::edit(&settings, path, parse).await?;
    Ok(EDIT.respond(edited))
}

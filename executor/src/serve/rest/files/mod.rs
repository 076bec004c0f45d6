//! The file routes: HTTP in and out of the operations in [`crate::files`].

mod archive;
mod content;
mod download;
mod edit;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod range;
mod tus;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::response::sse::Event;
use futures_util::StreamExt;
use http::Uri;
use towline_shared::ApiError;
use towline_shared::api::edit::EDIT;
use towline_shared::api::files as api;
use towline_shared::api::search::SEARCH;

pub(crate) use self::content::of as content_of;
pub(crate) use self::download::send_file;
use crate::answer::{self, Value};
use crate::files::resumable::ResumableUploads;
use crate::files::{self, Settings, manage, mkdir};
use crate::serve::Handlers;
use crate::sse;
use crate::users::User;

pub(crate) fn routes(
    settings: Settings,
    uploads: Arc<ResumableUploads>,
    ping_interval: Duration,
) -> Router {
    Handlers::with(Arc::new(settings))
        .serve(&api::UPLOAD_FORM, upload::form)
        .serve(&api::UPLOAD, upload::raw)
        .serve(&api::DOWNLOAD, download::download)
        .serve(&api::LIST, list)
        .serve(&SEARCH, search)
        .serve(&EDIT, edit::edit)
        .serve_blocking(&api::MKDIR, mkdir::mkdir)
        .serve_blocking(&api::STAT, manage::stat)
        .serve_blocking(&api::REMOVE, manage::remove)
        .serve_blocking(&api::MOVE, manage::rename)
        .serve_blocking(&api::CHMOD, manage::chmod)
        .serve(&api::PACK, archive::pack)
        .serve(&api::UNPACK, archive::unpack)
        .serve(&api::WATCH, move |user, uri| {
            watch(user, uri, ping_interval)
        })
        .serve(&api::MANIFEST, archive::list)
        .serve(&api::COMPARE, archive::compare)
        .serve(&api::PACK_LISTED, archive::pack_listed)
        .finish()
        .merge(tus::routes(uploads))
}

async fn list(
    State(settings): State<Arc<Settings>>,
    user: User,
    uri: Uri,
) -> Result<Response, ApiError> {
    let query = api::LIST.query(&uri)?;
    let listed = files::list::list(&settings, query, &user).await?;
    let items = vec![("items", Value::Json(listed.items))];
    answer::fill(api::LIST.respond(listed.outline), items).await
}

async fn search(
    State(settings): State<Arc<Settings>>,
    user: User,
    uri: Uri,
) -> Result<Response, ApiError> {
    let searched = files::search::search(&settings, SEARCH.query(&uri)?, &user).await?;
    let matches = vec![("matches", Value::Json(searched.matches))];
    answer::fill(SEARCH.respond(searched.outline), matches).await
}

async fn watch(user: User, uri: Uri, ping_interval: Duration) -> Result<Response, ApiError> {
    let changes = files::watch::watch(api::WATCH.query(&uri)?, user).await?;
    let events = changes.map(|change| {
        Event::default().data(serde_json::to_string(&change).expect("a change has only text"))
    });
    Ok(sse::respond(events, ping_interval / 2))
}

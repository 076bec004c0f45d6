//! E2B's `Filesystem` service, and its route for a file's content.

mod content;
mod entry;
mod gzip;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_shared::api::PathText;
use towline_shared::api::e2b::{DOWNLOAD, FILESYSTEM, UPLOAD};
use towline_shared::api::files::{Mkdir, Move, Remove};
use towline_shared::{ApiError, Reason};

use self::entry::Entries;
use self::watch::Watchers;
use super::connect::{Call, Code, Error};
use crate::answer;
use crate::files::list::{self, Extent};
use crate::files::{AbsolutePath, OnPath, Settings, manage, mkdir};
use crate::memory::Spooled;
use crate::serve::Handlers;
use crate::users::User;

struct Door {
    settings: Settings,
    watchers: Arc<Watchers>,
    ping_interval: Duration,
}

/// The fields of every method's request.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    path: String,
    source: String,
    destination: String,
    depth: usize,
    recursive: bool,
    #[serde(alias = "include_entry")]
    include_entry: bool,
    #[serde(alias = "watcher_id")]
    watcher_id: String,
}

pub(crate) fn routes(settings: Settings, ping_interval: Duration) -> Router {
    let door = Door {
        watchers: Watchers::new(settings.watcher_ttl),
        settings,
        ping_interval,
    };
    Handlers::with(Arc::new(door))
        .serve(&FILESYSTEM, serve)
        .serve(&DOWNLOAD, content::download)
        .serve(&UPLOAD, content::upload)
        .finish()
}

async fn serve(State(door): State<Arc<Door>>, mut call: Call) -> Response {
    let outcome = dispatch(&door, &mut call).await;
    call.answer(outcome)
}

async fn dispatch(door: &Door, call: &mut Call) -> Result<Response, Error> {
    call.expect_stream(call.method == "WatchDir")?;
    let request: Request = call.message().await?;
    let user = User::resolve(call.user.as_deref()).await?;
    let method = match &*call.method {
        "Stat" => stat,
        "MakeDir" => make_directory,
        "Move" => rename,
        "Remove" => remove,
        "ListDir" => {
            let root = directory(request.path, &user).await?;
            let entries = user.spawn_blocking(Entries::new).await;
            let entries = entries.map_err(ApiError::from)?;
            let listed = list::list_as(
                &door.settings,
                root,
                request.depth.max(1),
                Extent::Whole,
                Arc::new(move |found, path, items| items.push(&entries.describe(found, path))),
            );
            let listed = listed.await?;
            return with_array(call.reply(&json!({"entries": []})), "entries", listed.items).await;
        }
        "WatchDir" => {
            let messages = watch::start(request, &user).await?.messages();
            let keepalive = json!({"keepalive": {}});
            return Ok(call.stream(messages, &keepalive, door.ping_interval / 2));
        }
        "CreateWatcher" => {
            let id = door.watchers.add(watch::start(request, &user).await?)?;
            return Ok(call.reply(&json!({"watcherId": id})));
        }
        "GetWatcherEvents" => {
            let events = door.watchers.events(&request.watcher_id).await?;
            return with_array(call.reply(&json!({"events": []})), "events", events).await;
        }
        "RemoveWatcher" => {
            door.watchers.remove(&request.watcher_id)?;
            return Ok(call.reply(&json!({})));
        }
        _ => return Err(call.unknown_method()),
    };
    let answer = user.spawn_blocking(move || method(request)).await;
    Ok(call.reply(&answer.map_err(ApiError::from)??))
}

async fn with_array(
    outline: Response,
    name: &'static str,
    items: Spooled,
) -> Result<Response, Error> {
    Ok(answer::fill(outline, vec![(name, answer::Value::Json(items))]).await?)
}

fn stat(request: Request) -> Result<Value, Error> {
    entry_at(&locate(&request.path)?)
}

fn make_directory(request: Request) -> Result<Value, Error> {
    let path = locate(&request.path)?;
    let made = mkdir::mkdir(Mkdir {
        path: text(&path),
        mode: None,
        recursive: true,
    });
    match made {
        Ok(made) if made.created => entry_at(&path),
        Ok(made) => {
            let message = format!("the directory {} exists", made.path);
            Err(Error::new(Code::AlreadyExists, message))
        }
        Err(error) if matches!(error.reason(), Reason::FileExists | Reason::NotDirectory) => {
            Err(Error::invalid(error.message()))
        }
        Err(error) => Err(error.into()),
    }
}

fn rename(request: Request) -> Result<Value, Error> {
    let from = locate(given(&request.source, "source")?)?;
    let to = locate(given(&request.destination, "destination")?)?;
    manage::rename(Move {
        path: text(&from),
        to: text(&to),
        overwrite: true,
    })?;
    entry_at(&to)
}

fn remove(request: Request) -> Result<Value, Error> {
    let removed = manage::remove(Remove {
        path: text(&locate(given(&request.path, "path")?)?),
        recursive: true,
    });
    match removed {
        Err(error) if error.reason() != Reason::PathNotFound => Err(error.into()),
        _ => Ok(json!({})),
    }
}

fn entry_at(path: &AbsolutePath) -> Result<Value, Error> {
    Ok(json!({"entry": Entries::new().at(path)?}))
}

/// A path that must lead to a directory.
async fn directory(path: String, user: &User) -> Result<AbsolutePath, ApiError> {
    let check = move || {
        let path = locate(&path)?;
        if path.metadata().on_existing("read", &path)?.is_dir() {
            return Ok(path);
        }
        let message = format!("{} is not a directory", path.display());
        Err(ApiError::new(Reason::InvalidPath, message))
    };
    user.spawn_blocking(check).await?
}

/// A relative path starts at the home of the thread's user, and `..` drops the name before it. It blocks.
fn locate(path: &str) -> Result<AbsolutePath, ApiError> {
    let home = if path.starts_with(['/', '~']) {
        ""
    } else {
        "~/"
    };
    AbsolutePath::parse(&[home, path].concat()).map(AbsolutePath::normalized)
}

/// An empty path is the home, which a caller who forgot one does not mean to lose.
fn given<'a>(path: &'a str, field: &str) -> Result<&'a str, ApiError> {
    match path {
        "" => Err(ApiError::new(
            Reason::InvalidPath,
            format!("{field} is missing or empty"),
        )),
        path => Ok(path),
    }
}

fn text(path: &AbsolutePath) -> PathText {
    PathText(path.to_string_lossy().into_owned())
}

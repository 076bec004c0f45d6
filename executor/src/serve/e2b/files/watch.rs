//! Watching a directory, on a stream or by polling.
//!
//! Nothing is read for a polled watcher between its polls. Its changes wait in the kernel's queue,
//! which bounds them, and so a poll has every change that was made before it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use towline_shared::ApiError;

use super::entry::Entries;
use super::{Code, Error, Request, directory};
use crate::files::AbsolutePath;
use crate::files::watch::{Change, Detail, Kind, Watcher};
use crate::memory::{JsonArray, Spooled};
use crate::task::{self, OwnedTask};
use crate::users::User;

/// A quarter of the inotify instances that Linux allows a user by default.
const MAX_POLLED: usize = 32;

/// The changes that are described in one trip to a thread.
const AT_ONCE: usize = 64;

pub(super) struct Watch {
    watcher: Watcher,
    events: Events,
    /// Whether the next poll is to say that changes were lost.
    has_overflowed: bool,
}

/// How a watch's changes are put to its caller.
#[derive(Clone)]
struct Events {
    root: AbsolutePath,
    include_entry: bool,
}

/// Those that are polled, by their IDs.
pub(super) struct Watchers {
    all: Mutex<HashMap<String, Polled>>,
    ttl: Duration,
}

struct Polled {
    watch: Arc<Mutex<Watch>>,
    user: User,
    expiry: OwnedTask,
}

pub(super) async fn start(request: Request, user: &User) -> Result<Watch, ApiError> {
    let root = directory(request.path, user).await?;
    Ok(Watch {
        watcher: Watcher::start(root.clone(), request.recursive, Detail::Fine).await?,
        events: Events {
            root,
            include_entry: request.include_entry,
        },
        has_overflowed: false,
    })
}

impl Watch {
    pub(super) fn messages(self) -> BoxStream<'static, Result<Value, Error>> {
        let (events, changes) = (self.events, self.watcher.changes());
        let messages = changes.ready_chunks(AT_ONCE).then(move |changes| {
            let events = events.clone();
            events.root.user().spawn_blocking(move || {
                let entries = events.entries();
                let event = |change| events.of(change, &entries).ok_or_else(overflow);
                let message = |change| event(change).map(|event| json!({"filesystem": event}));
                Vec::from_iter(changes.iter().map(message))
            })
        });
        let messages = messages.flat_map(|batch| {
            stream::iter(batch.unwrap_or_else(|cause| vec![Err(ApiError::from(cause).into())]))
        });
        stream::iter([Ok(json!({"start": {}}))])
            .chain(messages)
            .boxed()
    }

    /// It blocks.
    fn poll(&mut self) -> Result<Spooled, Error> {
        let (mut events, entries) = (JsonArray::new(), self.events.entries());
        if !self.has_overflowed {
            self.watcher
                .take_pending(&mut |change| match self.events.of(&change, &entries) {
                    Some(event) => events.push(&event),
                    None => self.has_overflowed = true,
                });
        }
        match events.is_empty() && std::mem::take(&mut self.has_overflowed) {
            true => Err(overflow()),
            false => Ok(events.finish()?),
        }
    }
}

impl Events {
    /// It blocks.
    fn entries(&self) -> Option<Entries> {
        self.include_entry.then(Entries::new)
    }

    /// `None` for an overflow, which E2B has no event for. It blocks.
    fn of(&self, Change { kind, path }: &Change, entries: &Option<Entries>) -> Option<Value> {
        let (kind, is_there) = match kind {
            Kind::Created => ("EVENT_TYPE_CREATE", true),
            Kind::Written => ("EVENT_TYPE_WRITE", true),
            Kind::Touched => ("EVENT_TYPE_CHMOD", true),
            Kind::Removed => ("EVENT_TYPE_REMOVE", false),
            Kind::MovedAway => ("EVENT_TYPE_RENAME", false),
            Kind::Overflow => return None,
        };
        let name = path
            .strip_prefix(&*self.root)
            .unwrap_or(path)
            .to_string_lossy();
        let mut event = json!({"name": if name.is_empty() { "." } else { &name }, "type": kind});
        if is_there && let Some(Ok(entry)) = entries.as_ref().map(|entries| entries.at(path)) {
            event["entry"] = entry;
        }
        Some(event)
    }
}

impl Watchers {
    pub(super) fn new(ttl: Duration) -> Arc<Self> {
        let all = Mutex::default();
        Arc::new(Self { all, ttl })
    }

    pub(super) fn add(self: &Arc<Self>, watch: Watch) -> Result<String, Error> {
        let mut all = self.all.lock();
        if all.len() >= MAX_POLLED {
            let message = format!("the sandbox is at its limit of {MAX_POLLED} watchers; stop one");
            return Err(Error::new(Code::ResourceExhausted, message));
        }
        let id = uuid::Uuid::new_v4().to_string();
        let polled = Polled {
            user: watch.events.root.user(),
            watch: Arc::new(Mutex::new(watch)),
            expiry: self.expire(&id),
        };
        all.insert(id.clone(), polled);
        Ok(id)
    }

    /// They are found with the rights of the user who made the watcher.
    pub(super) async fn events(self: &Arc<Self>, id: &str) -> Result<Spooled, Error> {
        let polling = {
            let mut all = self.all.lock();
            let polled = all.get_mut(id).ok_or_else(|| not_found(id))?;
            polled.expiry = self.expire(id);
            let watch = polled.watch.clone();
            polled.user.spawn_blocking(move || watch.lock().poll())
        };
        polling.await.map_err(ApiError::from)?
    }

    pub(super) fn remove(&self, id: &str) -> Result<(), Error> {
        let polled = self.all.lock().remove(id).ok_or_else(|| not_found(id))?;
        // Closing an inotify instance waits for the kernel.
        polled.user.spawn_blocking(move || drop(polled.watch));
        Ok(())
    }

    fn expire(self: &Arc<Self>, id: &str) -> OwnedTask {
        let (watchers, id) = (self.clone(), id.to_owned());
        task::after(self.ttl, move || drop(watchers.remove(&id))).owned()
    }
}

fn not_found(id: &str) -> Error {
    Error::new(
        Code::NotFound,
        format!("watcher not found, or expired: {id}"),
    )
}

fn overflow() -> Error {
    let message =
        "changes came faster than they were read, and some were lost; list the directory again";
    Error::new(Code::DataLoss, message)
}

//! Sessions on disk, one file each. Everything here blocks.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use towline_shared::api::agent::SessionId;
use towline_shared::{ApiError, Fingerprint};

use super::keys::Keys;
use super::log::Log;
use super::name::{Cursor, Name};
use super::stored::{Ended, Stored};
use super::{History, Record, Session};
use crate::agent::text::Json;
use crate::files::{OnPath, own_folder};
use crate::memory::{Spool, Spooled};

const EXTENSION: &str = ".session";
const SAVE: &str = "save the session (see --data-dir) in";

pub(in crate::agent) struct Store {
    directory: PathBuf,
    capacity: usize,
    /// Read from the files when it is first needed.
    keys: Mutex<Option<Keys>>,
    /// Whether there may be more files than the capacity.
    may_be_over: AtomicBool,
    /// Held while all the names are in memory.
    sorting: Mutex<()>,
}

/// The sessions that are still to be listed, newest first.
pub(in crate::agent) struct Page {
    names: Spooled,
    /// Where the next page begins, if there is one.
    pub(in crate::agent) next: Option<Cursor>,
}

impl Store {
    pub(in crate::agent) fn new(directory: PathBuf, capacity: usize) -> Self {
        Self {
            directory,
            capacity,
            keys: Mutex::default(),
            may_be_over: AtomicBool::new(true),
            sorting: Mutex::default(),
        }
    }

    /// For the session's next turn.
    pub(in crate::agent) fn load(&self, id: &SessionId) -> Result<Option<Session>, ApiError> {
        self.read(Name::of(id), Stored::into_session)
    }

    pub(in crate::agent) fn latest(&self, id: &SessionId) -> Result<Option<Record>, ApiError> {
        self.read(Name::of(id), |stored| stored.latest())
    }

    pub(in crate::agent) fn history(&self, id: &SessionId) -> Result<Option<Json>, ApiError> {
        self.read(Name::of(id), |stored| stored.history())
    }

    /// The latest turn of a session that has none running.
    pub(in crate::agent) fn ended(&self, id: &SessionId) -> Result<Option<Ended>, ApiError> {
        let ended = self.read(Name::of(id), |stored| stored.ended(None))?;
        Ok(ended.flatten())
    }

    /// The turn that had `key`, which no running one has.
    pub(in crate::agent) fn find(&self, key: &Fingerprint) -> Result<Option<Ended>, ApiError> {
        for name in self.candidates(key) {
            if let Some(Some(ended)) = self.read(name, |stored| stored.ended(Some(key)))? {
                return Ok(Some(ended));
            }
        }
        Ok(None)
    }

    /// Makes `turn` the session's latest, with the `history` that its caller sent, and returns once
    /// that is on disk.
    pub(in crate::agent) fn begin(
        &self,
        id: SessionId,
        stored: Option<Session>,
        turn: Record,
        history: History,
    ) -> Result<Session, ApiError> {
        Session::begin(id, stored, turn, history)
            .and_then(|session| self.save(&session))
            .on(SAVE, &self.directory)
    }

    /// Saves the end of the latest turn, and the `messages` that it adds to the history. `session`
    /// has them even if that fails, and then has no others unless those can still be read.
    pub(in crate::agent) fn end(
        &self,
        session: &mut Session,
        messages: impl IntoIterator<Item = Json>,
    ) -> Result<(), ApiError> {
        let messages: Vec<_> = messages.into_iter().collect();
        let saved = session
            .end(messages.clone())
            .and_then(|()| self.save(session));
        if saved.is_err() && !session.past.history.is_readable() {
            session.past.history = History::default();
            session.past.history.extend(messages);
        }
        *session = saved.on(SAVE, &self.directory)?;
        Ok(())
    }

    /// Up to `limit` of the sessions that are older than `after`.
    pub(in crate::agent) fn page(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Page, ApiError> {
        let _sorting = self.sorting.lock();
        let mut places = self.newest_first();
        places.truncate(self.capacity);
        places.retain(|place| after.is_none_or(|after| *place < after));
        let (page, rest) = places.split_at(limit.min(places.len()));
        let mut names = Spool::new();
        let write = |place: &Cursor| names.write_all(&place.name.0);
        page.iter()
            .try_for_each(write)
            .on("list", &self.directory)?;
        Ok(Page {
            names: names.finish(),
            next: page.last().copied().filter(|_| !rest.is_empty()),
        })
    }

    /// The page's next session with its latest turn. One that has gone or cannot be read is passed over.
    pub(in crate::agent) fn next_in(
        &self,
        page: &mut Page,
    ) -> Result<Option<(SessionId, Record)>, ApiError> {
        while page.names.len() > 0 {
            let mut name = Name([0; 32]);
            page.names
                .read_exact(&mut name.0)
                .on("list", &self.directory)?;
            let latest = |stored: Stored| Ok((stored.id().clone(), stored.latest()?));
            if let Some(found) = self.read_or_warn(name, latest) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Removes the oldest sessions beyond the capacity, but none that is `running`.
    pub(in crate::agent) fn prune(&self, running: &[SessionId]) {
        if !self.may_be_over.swap(false, Relaxed) || self.names().count() <= self.capacity {
            return;
        }
        let running: Vec<_> = running.iter().map(Name::of).collect();
        let _sorting = self.sorting.lock();
        for &Cursor { name, .. } in self.newest_first().iter().skip(self.capacity) {
            if running.contains(&name) || fs::remove_file(self.path(name)).is_err() {
                self.may_be_over.store(true, Relaxed);
            } else {
                self.note_keys(name, &[]);
            }
        }
    }

    /// What it returns reads its large parts from the file.
    fn save(&self, session: &Session) -> io::Result<Session> {
        let name = Name::of(&session.id);
        let log = self.write(name, session)?;
        self.note_keys(name, &log.keys());
        log.into_session()
    }

    fn write(&self, name: Name, session: &Session) -> io::Result<Log> {
        own_folder::create(&self.directory)?;
        let path = self.path(name);
        if let Some(log) = &session.log {
            // A disk without room for a copy may still have room for a turn.
            if log.is_wasteful_for(session)
                && let Ok(compact) = Log::create(&path, session)
            {
                return Ok(compact);
            }
            if let Some(longer) = log.append(&path, session)? {
                return Ok(longer);
            }
        }
        Log::create(&path, session).inspect(|_| self.may_be_over.store(true, Relaxed))
    }

    fn note_keys(&self, name: Name, keys: &[Fingerprint]) {
        let mut index = self.keys.lock();
        // Reading them again forgets those of files that something else has removed.
        let is_fresh = |index: &Keys| index.len() <= self.capacity.saturating_mul(2);
        *index = (index.take().filter(is_fresh)).and_then(|index| index.with(name, keys));
    }

    /// The sessions that may have `key`. While the budget has no room for an index, it reads them all.
    fn candidates(&self, key: &Fingerprint) -> Vec<Name> {
        let mut index = self.keys.lock();
        if let Some(index) = &*index {
            return index.candidates(key);
        }
        *index = Some(Keys::new());
        let has_key = |&name: &Name| {
            let keys = self.read_or_warn(name, |stored| Ok(stored.keys()));
            let keys = keys.unwrap_or_default();
            *index = index.take().and_then(|index| index.with(name, &keys));
            keys.contains(key)
        };
        self.names().filter(has_key).collect()
    }

    fn read<T>(
        &self,
        name: Name,
        part: impl FnOnce(Stored) -> io::Result<T>,
    ) -> Result<Option<T>, ApiError> {
        let path = self.path(name);
        let read = Stored::open(&path).and_then(|stored| stored.map(part).transpose());
        read.on("read the session", &path)
    }

    fn read_or_warn<T>(&self, name: Name, part: impl FnOnce(Stored) -> io::Result<T>) -> Option<T> {
        let read = self.read(name, part);
        read.inspect_err(|error| tracing::warn!("{error}")).ok()?
    }

    fn newest_first(&self) -> Vec<Cursor> {
        let place = |name| {
            let file = self.path(name).metadata().ok()?;
            let seconds = file.mtime().saturating_mul(1_000_000_000);
            let modified = seconds.saturating_add(file.mtime_nsec());
            Some(Cursor { modified, name })
        };
        let mut places: Vec<_> = self.names().filter_map(place).collect();
        places.sort_unstable_by(|a, b| b.cmp(a));
        places
    }

    fn names(&self) -> impl Iterator<Item = Name> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten();
        entries
            .flatten()
            .filter_map(|entry| Name::parse(entry.file_name().to_str()?.strip_suffix(EXTENSION)?))
    }

    fn path(&self, name: Name) -> PathBuf {
        self.directory.join(format!("{name}{EXTENSION}"))
    }
}

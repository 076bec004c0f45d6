//! Sessions on disk, one file each, replaced whole. Everything here blocks.
//!
//! Format 1 is two lines of JSON: a [`Head`], which is all that a listing reads, and a [`Past`]. A
//! file is named by the SHA-256 of its session's ID, since an ID may be any text.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towline_shared::api::agent::SessionId;
use towline_shared::{ApiError, Fingerprint};

use super::{Past, Record, Session};
use crate::files::{OnPath, Staged, is_missing, own_folder};

const FORMAT: u32 = 1;
const EXTENSION: &str = "session";

#[derive(Clone)]
pub(in crate::agent) struct Store {
    directory: PathBuf,
    capacity: usize,
}

#[derive(Serialize, Deserialize)]
struct Head<R> {
    format: u32,
    session_id: SessionId,
    /// Of every turn in the file that has one.
    keys: Vec<Fingerprint>,
    latest: R,
}

impl Store {
    pub(in crate::agent) fn new(directory: PathBuf, capacity: usize) -> Self {
        Self {
            directory,
            capacity,
        }
    }

    pub(in crate::agent) fn load(&self, id: &SessionId) -> Result<Option<Session>, ApiError> {
        let path = self.path(id);
        let load = || {
            let mut file = BufReader::new(File::open(&path)?);
            let (head, past): (_, Past) = (read_head(&mut file)?, parse(&read_line(&mut file)?)?);
            io::Result::Ok(Session {
                id: head.session_id,
                latest: head.latest,
                past,
            })
        };
        match load() {
            Err(error) if is_missing(&error) => Ok(None),
            loaded => loaded.map(Some).on("read the session", &path),
        }
    }

    pub(in crate::agent) fn save(&self, session: &Session) -> Result<(), ApiError> {
        let head = Head {
            format: FORMAT,
            session_id: session.id.clone(),
            keys: session
                .keyed()
                .filter_map(|turn| turn.key.clone())
                .collect(),
            latest: &session.latest,
        };
        let save = || {
            own_folder::create(&self.directory)?;
            let staged = Staged::new(&self.directory, 0o600)?;
            let mut file = BufWriter::new(staged.file());
            serde_json::to_writer(&mut file, &head)?;
            file.write_all(b"\n")?;
            serde_json::to_writer(&mut file, &session.past)?;
            file.write_all(b"\n")?;
            file.into_inner()?;
            staged.replace(&self.path(&session.id))
        };
        save().on("save the session (see --data-dir) in", &self.directory)
    }

    /// The sessions' files, the one with the newest turn first.
    pub(in crate::agent) fn files(&self) -> Vec<PathBuf> {
        let dated = self
            .names()
            .filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)));
        let mut dated: Vec<_> = dated.collect();
        dated.sort_unstable_by(|a, b| b.cmp(a));
        dated.into_iter().map(|(_, path)| path).collect()
    }

    /// A file's session and its latest turn, unless it has gone or cannot be read.
    pub(in crate::agent) fn summary(file: &Path) -> Option<(SessionId, Record)> {
        Self::head(file).map(|head| (head.session_id, head.latest))
    }

    /// The session of every stored `Idempotency-Key`.
    pub(in crate::agent) fn keys(&self) -> HashMap<Fingerprint, SessionId> {
        let heads = self.names().filter_map(|file| Self::head(&file));
        heads
            .flat_map(|head| {
                head.keys
                    .into_iter()
                    .map(move |key| (key, head.session_id.clone()))
            })
            .collect()
    }

    /// Removes the oldest sessions beyond the capacity, but none that is `running`.
    pub(in crate::agent) fn prune(&self, running: &[SessionId]) {
        if self.names().count() <= self.capacity {
            return;
        }
        let running: Vec<_> = running.iter().map(|id| self.path(id)).collect();
        for file in self
            .files()
            .iter()
            .skip(self.capacity)
            .filter(|file| !running.contains(file))
        {
            let _ = fs::remove_file(file);
        }
    }

    pub(in crate::agent) fn capacity(&self) -> usize {
        self.capacity
    }

    fn head(file: &Path) -> Option<Head<Record>> {
        let head = read_head(&mut BufReader::new(File::open(file).ok()?));
        head.inspect_err(
            |error| tracing::warn!(file = %file.display(), %error, "cannot read a session"),
        )
        .ok()
    }

    fn names(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten();
        entries
            .map(|entry| entry.path())
            .filter(|path| path.extension() == Some(EXTENSION.as_ref()))
    }

    fn path(&self, id: &SessionId) -> PathBuf {
        self.directory.join(format!(
            "{}.{EXTENSION}",
            Fingerprint::of(id.as_str().as_bytes())
        ))
    }
}

fn read_head(file: &mut impl BufRead) -> io::Result<Head<Record>> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }

    let line = read_line(file)?;
    match parse(&line)? {
        Version { format: FORMAT } => parse(&line),
        Version { format } => Err(io::Error::other(format!(
            "it has format {format}, from a newer executor"
        ))),
    }
}

fn read_line(file: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    file.read_until(b'\n', &mut line).map(|_| line)
}

fn parse<T: DeserializeOwned>(line: &[u8]) -> io::Result<T> {
    Ok(serde_json::from_slice(line)?)
}

#[cfg(test)]
mod tests {
    use towline_shared::api::agent::TurnStatus;

    use super::*;

    #[test]
    fn format_1_stays_readable() {
        let directory = tempfile::tempdir().unwrap();
        let name = "ypeBEsobvcr6wjGzmiPcTaeG7_gUfE5yuYB3ha_uSLs.session";
        let stored = concat!(
            r#"{"format":1,"session_id":"a","keys":["k"],"latest":{"status":"failed","prompt":"p","#,
            r#""files":[{"name":"n","path":"/n","size":1,"mime_type":"text/plain"}],"created":1.5,"#,
            r#""key":"k","first_event":3,"last_event":4,"duration_ms":5,"result":null,"#,
            r#""failure":{"kind":"agent","message":"m"}}}"#,
            "\n",
            r#"{"messages":[{"role":"user","content":"hi"}],"keyed_turns":[],"agent_session":"s"}"#,
            "\n"
        );
        fs::write(directory.path().join(name), stored).unwrap();
        let store = Store::new(directory.path().to_owned(), 10);
        let session = store
            .load(&"a".to_owned().try_into().unwrap())
            .unwrap()
            .unwrap();
        assert_eq!(
            (session.latest.status, session.past.messages[0].as_text()),
            (TurnStatus::Failed, "user: hi".to_owned())
        );
        store.save(&session).unwrap();
        let lines = |text: &str| {
            text.lines()
                .map(|line| line.parse().unwrap())
                .collect::<Vec<serde_json::Value>>()
        };
        assert_eq!(
            lines(&fs::read_to_string(directory.path().join(name)).unwrap()),
            lines(stored)
        );
    }
}

//! What the threads of a search have found, and how that comes back into order. Everything here blocks.

use std::io::{self, BufRead, BufReader, Write};
use std::ops::Range;
use std::path::Path;

use towline_shared::api::search::{Found, Match};

use super::Searched;
use crate::memory::Spool;

/// The paths that an answer names as unreadable.
const MAX_UNREADABLE: usize = 100;

/// One thread's, from batches whose numbers rise.
pub(super) struct Results {
    /// A match on each line, as JSON.
    matches: Spool,
    json: Vec<u8>,
    /// The lines of each batch that has any.
    batches: Vec<(usize, Range<u64>)>,
    unreadable: Vec<(usize, String)>,
}

impl Results {
    pub(super) fn new() -> Self {
        Self {
            matches: Spool::new(),
            json: Vec::new(),
            batches: Vec::new(),
            unreadable: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, batch: usize, found: &Match) -> io::Result<()> {
        let start = self.matches.len();
        self.json.clear();
        serde_json::to_writer(&mut self.json, found)?;
        self.json.push(b'\n');
        self.matches.write_all(&self.json)?;
        match self.batches.last_mut() {
            Some((last, lines)) if *last == batch => lines.end = self.matches.len(),
            _ => self.batches.push((batch, start..self.matches.len())),
        }
        Ok(())
    }

    pub(super) fn add_unreadable(&mut self, batch: usize, path: &Path) {
        if self.unreadable.len() < MAX_UNREADABLE {
            let path = path.to_string_lossy().into_owned();
            self.unreadable.push((batch, path));
        }
    }
}

/// The first `limit` matches, whichever threads found them.
pub(super) fn merge(all: Vec<Results>, limit: usize) -> io::Result<Searched> {
    let (mut batches, mut unreadable) = (Vec::new(), Vec::new());
    for results in all {
        let matches = results.matches.finish();
        let slice = move |(batch, lines)| (batch, matches.slice(lines));
        batches.push(Vec::from_iter(results.batches.into_iter().rev().map(slice)));
        unreadable.push(Vec::from_iter(results.unreadable.into_iter().rev()));
    }
    let (mut matches, mut count, mut cut_in) = (Spool::new(), 0, None);
    matches.write_all(b"[")?;
    while let (None, Some((batch, lines))) = (cut_in, take_first(&mut batches)) {
        for line in BufReader::new(lines).split(b'\n') {
            if count == limit {
                cut_in = Some(batch);
                break;
            }
            matches.write_all(if count == 0 { b"" } else { b"," })?;
            matches.write_all(&line?)?;
            count += 1;
        }
    }
    matches.write_all(b"]")?;
    // How far the search went past that batch is a matter of chance.
    let unreadable = std::iter::from_fn(|| take_first(&mut unreadable))
        .take_while(|(batch, _)| cut_in.is_none_or(|last| *batch <= last))
        .take(MAX_UNREADABLE);
    Ok(Searched {
        outline: Found {
            truncated: cut_in.is_some(),
            unreadable: unreadable.map(|(_, path)| path).collect(),
            matches: Vec::new(),
        },
        matches: matches.finish(),
    })
}

/// Each list has its first item last.
fn take_first<T>(lists: &mut [Vec<(usize, T)>]) -> Option<(usize, T)> {
    let first = |list: &&mut Vec<(usize, T)>| list.last().map_or(usize::MAX, |(batch, _)| *batch);
    lists.iter_mut().min_by_key(first)?.pop()
}

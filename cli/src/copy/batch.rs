//! Small files, many in one round trip.
//!
//! A batch only saves time. A file for which it fails in any way is copied alone in its turn, and
//! that attempt has the retries and gives the errors.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use futures_util::future::{join, join_all};
use reqwest::header::{CONTENT_RANGE, IF_MATCH, IF_NONE_MATCH, RANGE};
use towline_shared::Reason;
use towline_shared::api::files::{self, AtPath, Item, Written};

use super::{Place, upload};
use crate::client::{Received, field, has_reason, header, next_chunk};
use crate::remote::{Remote, last_name};

pub(super) const MAX_FILES: usize = 32;

/// A file up to this size costs less to send in vain than a round trip does.
const SMALL: usize = 32 * 1024;

pub(super) struct Batch<T> {
    latest: RefCell<Outcomes<T>>,
    /// Whether one has met the tenant's quota of streams, after which none is made.
    is_over_quota: Cell<bool>,
}

/// What came of the sources from `first` on.
struct Outcomes<T> {
    first: usize,
    each: Vec<Option<T>>,
}

struct SmallFile {
    name: String,
    mode: String,
    content: Bytes,
}

impl<T> Batch<T> {
    /// The outcome for the source at `index`. If no batch has covered it, `run` makes one that
    /// begins with it.
    pub(super) async fn take(
        &self,
        index: usize,
        run: impl AsyncFnOnce() -> Vec<Option<T>>,
    ) -> Option<T> {
        if !self.has_tried(index) && !self.is_over_quota.get() {
            let each = run().await;
            self.latest.replace(Outcomes { first: index, each });
        }
        let Outcomes { first, each } = &mut *self.latest.borrow_mut();
        each.get_mut(index - *first)?.take()
    }

    pub(super) fn has_tried(&self, index: usize) -> bool {
        let Outcomes { first, each } = &*self.latest.borrow();
        index < first + each.len()
    }

    /// What one of a batch's requests gave.
    fn heed<A>(&self, answer: anyhow::Result<A>) -> Option<A> {
        if matches!(&answer, Err(error) if has_reason(error, Reason::StreamQuota)) {
            self.is_over_quota.set(true);
        }
        answer.ok()
    }
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        let each = Vec::new();
        Self {
            latest: RefCell::new(Outcomes { first: 0, each }),
            is_over_quota: Cell::new(false),
        }
    }
}

/// How many a batch makes at once.
pub(super) fn requests_for(sources: usize) -> usize {
    2 * sources.min(MAX_FILES)
}

impl Batch<u64> {
    /// Sends the small files with which `sources` begins into `directory`, and gives their sizes.
    pub(super) async fn send(&self, sources: &[Place], directory: &Remote) -> Vec<Option<u64>> {
        let mut names = HashSet::new();
        let small = sources.iter().map_while(|source| match source {
            Place::Local(path) => {
                SmallFile::read(path).filter(|file| names.insert(file.name.clone()))
            }
            _ => None,
        });
        let files: Vec<_> = small.take(MAX_FILES).collect();
        let written = join_all(files.iter().map(|file| self.send_one(file, directory))).await;
        // Links can lead two names to one file, where the later source must win. So from the first
        // such name or failure on, each is sent again in its turn. A path has many spellings, so only
        // last names are compared.
        let (mut seen, mut is_settled) = (HashSet::new(), true);
        let outcomes = files.iter().zip(&written).map(|(file, path)| {
            let name = path.as_deref().and_then(last_name);
            is_settled &= name.is_some_and(|name| seen.insert(name));
            is_settled.then_some(file.content.len() as u64)
        });
        outcomes.collect()
    }

    /// Only a new file is given a mode, and to ask which it is would take a round trip. So it is
    /// offered both ways, each on its condition. Gives the path that was written.
    async fn send_one(&self, file: &SmallFile, directory: &Remote) -> Option<String> {
        let target = directory.join(&file.name);
        let offer = async |mode, condition| {
            let call = upload::call(&target, mode, false).header(condition, "*");
            self.heed(call.body(file.content.clone().into()).answer().await)
        };
        let as_new = offer(Some(&*file.mode), IF_NONE_MATCH);
        let (created, replaced) = join(as_new, offer(None, IF_MATCH)).await;
        created.or(replaced)?.get(field!(Written.path)).ok()
    }
}

impl<T> Batch<T> {
    /// Describes `source`, with all of its content if it is a small file.
    pub(super) async fn fetch(&self, source: &Remote) -> Option<(Received<Item>, Option<Vec<u8>>)> {
        let (item, content) = join(source.stat(), self.fetch_content(source)).await;
        let item = self.heed(item)?;
        let is_small = item.get(field!(Item.size)).ok()? <= SMALL as u64;
        Some((item, content.filter(|_| is_small)))
    }

    /// It asks for a range, so that a large file sends no more than a small one.
    async fn fetch_content(&self, source: &Remote) -> Option<Vec<u8>> {
        let path = source.path_text();
        let call = source
            .instance
            .call(files::DOWNLOAD)
            .query(&AtPath { path });
        let mut response = match call
            .header(RANGE, format!("bytes=0-{}", SMALL - 1))
            .send()
            .await
        {
            Err(error) if has_reason(&error, Reason::RangeNotSatisfiable) => {
                return Some(Vec::new());
            }
            response => self.heed(response)?,
        };
        let mut content = Vec::new();
        while let Some(piece) = next_chunk(&mut response).await.ok()? {
            content.extend_from_slice(&piece);
            (content.len() <= SMALL).then_some(())?;
        }
        let of_all = format!("/{}", content.len());
        let range = header(&response, CONTENT_RANGE.as_str());
        range
            .is_none_or(|range| range.ends_with(&of_all))
            .then_some(content)
    }
}

impl SmallFile {
    fn read(path: &Path) -> Option<Self> {
        // Before it is opened, since opening a FIFO has effects.
        let metadata = path.metadata().ok()?;
        (metadata.is_file() && metadata.len() <= SMALL as u64).then_some(())?;
        let (mut content, file) = (Vec::new(), File::open(path).ok()?);
        file.take(SMALL as u64 + 1).read_to_end(&mut content).ok()?;
        (content.len() <= SMALL).then_some(Self {
            name: last_name(path.to_str()?)?.to_owned(),
            mode: upload::mode_if_new(&metadata),
            content: content.into(),
        })
    }
}

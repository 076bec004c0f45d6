//! Small files, many in one round trip.
//!
//! A batch only saves time. A file for which it fails in any way is copied alone in its turn, and
//! that attempt has the retries and gives the errors.

use std::cell::RefCell;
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

/// What came of the sources from `first` on.
pub(super) struct Batch<T>(RefCell<Outcomes<T>>);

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
        if !self.has_tried(index) {
            let each = run().await;
            self.0.replace(Outcomes { first: index, each });
        }
        let Outcomes { first, each } = &mut *self.0.borrow_mut();
        each.get_mut(index - *first)?.take()
    }

    pub(super) fn has_tried(&self, index: usize) -> bool {
        let Outcomes { first, each } = &*self.0.borrow();
        index < first + each.len()
    }
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        let each = Vec::new();
        Self(RefCell::new(Outcomes { first: 0, each }))
    }
}

/// How many a batch makes at once.
pub(super) fn requests_for(sources: usize) -> usize {
    2 * sources.min(MAX_FILES)
}

/// Sends the small files with which `sources` begins into `directory`, and gives their sizes.
pub(super) async fn send(
    sources: &[Place],
    directory: &Remote,
    in_place: bool,
) -> Vec<Option<u64>> {
    let mut names = HashSet::new();
    let small = sources.iter().map_while(|source| match source {
        Place::Local(path) => SmallFile::read(path).filter(|file| names.insert(file.name.clone())),
        _ => None,
    });
    let files: Vec<_> = small.take(MAX_FILES).collect();
    let paths = join_all(files.iter().map(|file| file.send(directory, in_place))).await;
    // Links can lead two names to one file, where the later source must win. So from the first
    // such name or failure on, each is sent again in its turn.
    let (mut written, mut is_settled) = (HashSet::new(), true);
    let outcomes = files.iter().zip(paths).map(|(file, path)| {
        is_settled &= path.is_some_and(|path| written.insert(path));
        is_settled.then_some(file.content.len() as u64)
    });
    outcomes.collect()
}

/// Describes `source`, with all of its content if it is a small file.
pub(super) async fn fetch(source: &Remote) -> Option<(Received<Item>, Option<Vec<u8>>)> {
    let (item, content) = join(source.stat(), fetch_content(source)).await;
    let item = item.ok()?;
    let is_small = item.get(field!(Item.size)).ok()? <= SMALL as u64;
    Some((item, content.filter(|_| is_small)))
}

/// It asks for a range, so that a large file sends no more than a small one.
async fn fetch_content(source: &Remote) -> Option<Vec<u8>> {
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
        Err(error) if has_reason(&error, Reason::RangeNotSatisfiable) => return Some(Vec::new()),
        response => response.ok()?,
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

    /// Only a new file is given a mode, and to ask which it is would take a round trip. So it is
    /// offered both ways, each on its condition. Gives the path that was written.
    async fn send(&self, directory: &Remote, in_place: bool) -> Option<String> {
        let target = directory.join(&self.name);
        let offer = |mode, condition| {
            let call = upload::call(&target, mode, in_place).header(condition, "*");
            call.body(self.content.clone().into()).answer()
        };
        let as_new = offer(Some(&*self.mode), IF_NONE_MATCH);
        let (created, replaced) = join(as_new, offer(None, IF_MATCH)).await;
        created.or(replaced).ok()?.get(field!(Written.path)).ok()
    }
}

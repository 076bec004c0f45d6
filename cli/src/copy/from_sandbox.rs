//! Where a sandbox's source goes here.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{bail, ensure};
use futures_util::future::{join, join_all};
use reqwest::Response;
use serde_json::Value;
use towline_shared::Reason;
use towline_shared::api::files::Item;

use super::bookmark::Bookmark;
use super::progress::Progress;
use super::{Arguments, Place, batch, download, finish, settle_bookmark};
use crate::client::{Client, Received, field, has_reason};
use crate::remote::{Address, Remote};

/// What is known of a source before its copy begins.
#[derive(Default)]
pub(super) struct Found {
    /// `None` if the token may not ask.
    item: Option<Received<Item>>,
    /// All of a small file.
    content: Option<Vec<u8>>,
    /// The beginning of a directory's archive, or of its manifest.
    archive: Option<Response>,
}

impl Arguments {
    pub(super) async fn download(
        &self,
        client: &Client,
        index: usize,
        address: &Address,
        given: &Path,
    ) -> anyhow::Result<Value> {
        let (source, known) = self.find(client, Some(index), address).await?;
        let (is_tree, mut target) = (known.is_directory(), std::path::absolute(given)?);
        let bookmark = is_tree.then(|| Bookmark::of((source.identity(), &target)));
        let found = target.metadata().ok().map(|it| it.is_dir());
        // The name is the one that was typed. A sandbox has no say in it.
        if self.goes_inside(
            found,
            given.to_string_lossy().ends_with('/'),
            bookmark.as_ref(),
        )? {
            target.extend(address.name());
        }
        let progress = self.progress(&address.to_string());
        let copied = match is_tree {
            true => {
                self.tree
                    .download(&source, known.archive, &target, &progress)
                    .await
            }
            false => {
                let (item, content) = (known.item.as_ref(), known.content.as_deref());
                download::file(&source, item, content, &target, &progress).await
            }
        };
        settle_bookmark(copied, bookmark, async || !given.exists()).await?;
        Ok(finish(progress, &source.path, &target.to_string_lossy()))
    }

    pub(super) async fn download_to_stdout(
        &self,
        client: &Client,
        address: &Address,
    ) -> anyhow::Result<Value> {
        let (source, known) = self.find(client, None, address).await?;
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        // Whatever reads a pipe may be writing to the terminal that the bar would be on.
        let progress = Progress::new(
            &address.to_string(),
            self.quiet || !out.metadata()?.is_file(),
            self.retry_policy,
        );
        if known.is_directory() {
            ensure!(
                !out.is_terminal(),
                "a tar is not for a terminal; send it to a file or a pipe"
            );
            self.tree.stream(&source, out, &progress).await?;
        } else {
            download::stream(&source, &out, &progress).await?;
        }
        Ok(finish(progress, &source.path, "-"))
    }

    /// With an `index` among the sources, content may be fetched in the same round trip.
    async fn find(
        &self,
        client: &Client,
        index: Option<usize>,
        address: &Address,
    ) -> anyhow::Result<(Remote, Found)> {
        let find = async || {
            let source = self.finder.find(client, address).await?;
            // A sandbox that is out of reach is waited for once, by a plain request.
            if let Some(index) = index.filter(|_| source.instance.round_trip().is_some())
                && let Some(found) = self.find_with_content(index, &source).await
            {
                return Ok((source, found));
            }
            let item = describe(&source, address).await?;
            let batched = match index.filter(|_| self.sources.len() > 1) {
                Some(index) => self.find_with_content(index, &source).await,
                None => None,
            };
            Ok((source, batched.unwrap_or(Found::of(item))))
        };
        let (source, found) = self.look_up(find).await?;
        ensure!(
            self.recursive || !found.is_directory(),
            "it is a directory; add -r"
        );
        self.tree.check_source(found.is_directory())?;
        Ok((source, found))
    }

    /// `None` for any failure, which the plain way then meets and reports.
    async fn find_with_content(&self, index: usize, source: &Remote) -> Option<Found> {
        if self.sources.len() > 1 {
            let fetch = async || self.fetch_small(&self.sources[index..]).await;
            return self.fetched.take(index, fetch).await;
        }
        self.recursive.then_some(())?;
        let archive = self.tree.begin_download(source);
        let (item, archive) = join(source.stat(), archive).await;
        (item.is_ok() || archive.is_ok()).then(|| Found {
            archive: archive.ok(),
            ..Found::of(item.ok())
        })
    }

    async fn fetch_small(&self, sources: &[Place]) -> Vec<Option<Found>> {
        let known = sources.iter().map_while(|source| match source {
            Place::Sandbox(address) => self.finder.known(address),
            _ => None,
        });
        let fetch = async |source: Remote| {
            let (item, content) = self.fetched.fetch(&source).await?;
            Some(Found {
                content,
                ..Found::of(Some(item))
            })
        };
        join_all(known.take(batch::MAX_FILES).map(fetch)).await
    }
}

impl Found {
    fn of(item: Option<Received<Item>>) -> Self {
        Self {
            item,
            ..Self::default()
        }
    }

    fn is_directory(&self) -> bool {
        let item = self.item.as_ref();
        self.archive.is_some()
            || item.is_some_and(|item| item.get(field!(Item.is_directory)).unwrap_or(false))
    }
}

async fn describe(source: &Remote, typed: &Address) -> anyhow::Result<Option<Received<Item>>> {
    match source.stat().await {
        // A token for one file may download it, and nothing else.
        Err(error) if has_reason(&error, Reason::InsufficientScope) => Ok(None),
        Err(error)
            if has_reason(&error, Reason::PathNotFound) && typed.path.contains(['*', '?']) =>
        {
            bail!(
                "{error}. Wildcards are not expanded in a sandbox; copy the directory with -r, or name each file"
            )
        }
        item => item.map(Some),
    }
}

//! Where a local source goes in a sandbox.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::ensure;
use serde_json::Value;

use super::bookmark::Bookmark;
use super::progress::Progress;
use super::{Arguments, finish, settle_bookmark, tree, upload};
use crate::client::is_transient;
use crate::remote::{Remote, last_name};

const NO_TREE_IN_PLACE: &str = "--in-place is for files, and not for a directory or a tar";

impl Arguments {
    pub(super) async fn upload(
        &self,
        index: usize,
        source: &Path,
        given: &Remote,
    ) -> anyhow::Result<Value> {
        let is_tree = source.metadata()?.is_dir();
        ensure!(self.recursive || !is_tree, "it is a directory; add -r");
        ensure!(!(is_tree && self.in_place), NO_TREE_IN_PLACE);
        self.tree.check_source(is_tree)?;
        let typed = source.to_string_lossy();
        let found = self.look_at_target(given).await?;
        let bookmark =
            is_tree.then(|| Bookmark::of((std::path::absolute(source).ok(), given.identity())));
        let goes_inside = self.goes_inside(found, given.path.ends_with('/'), bookmark.as_ref())?;
        let name = last_name(&typed).filter(|_| goes_inside);
        ensure!(
            name.is_none_or(|name| source.file_name().is_some_and(|own| own == name)),
            "its name is not UTF-8; give the name that it should have in the sandbox"
        );
        let target = name.map_or_else(|| given.clone(), |name| given.join(name));
        let progress = self.progress(&typed);
        let send_small = async || self.sent.send(&self.sources[index..], given).await;
        let copy = async {
            if is_tree {
                return self.tree.upload(source, &target, &progress).await;
            }
            // In place, two names may be hard links to one file, which no answer would show.
            if self.sources.len() > 1
                && !self.in_place
                && let Some(size) = self.sent.take(index, send_small).await
            {
                progress.bar.set_position(size);
                return Ok(());
            }
            let found = match (name, found) {
                (Some(_), Some(_)) => self.look_up(async || target.is_directory().await).await?,
                _ => found,
            };
            upload::file(source, &target, found.is_none(), self.in_place, &progress).await
        };
        let copied = match copy.await {
            Err(error) if goes_inside => Err(explain(error, [given, &target]).await),
            copied => copied,
        };
        let is_absent = async || matches!(given.is_directory().await, Ok(None));
        settle_bookmark(copied, bookmark, is_absent).await?;
        Ok(finish(progress, &typed, &target.path))
    }

    pub(super) async fn upload_stdin(&self, target: &Remote) -> anyhow::Result<Value> {
        ensure!(
            self.recursive || !target.path.ends_with('/'),
            "it has no name, so end the target with one"
        );
        ensure!(!(self.recursive && self.in_place), NO_TREE_IN_PLACE);
        let progress = Progress::new(
            "standard input",
            self.quiet || io::stdin().is_terminal(),
            self.retry_policy,
        );
        if self.recursive {
            upload::stream(io::stdin(), tree::unpack_call(target), &progress).await?;
        } else {
            let call = upload::call(target, None, self.in_place);
            upload::stream(io::stdin(), call, &progress).await?;
        }
        Ok(finish(progress, "-", &target.path))
    }

    /// As [`Remote::is_directory`]. One with a final `/` is made if need be, so it is asked about
    /// only to learn whether the sandbox is there.
    async fn look_at_target(&self, given: &Remote) -> anyhow::Result<Option<bool>> {
        let has_answered = given.instance.round_trip().is_some();
        if self.is_target_a_directory.get() || (has_answered && given.path.ends_with('/')) {
            self.has_reached_sandbox.set(true);
            return Ok(Some(true));
        }
        let found = self.look_up(async || given.is_directory().await).await?;
        self.is_target_a_directory.set(found == Some(true));
        Ok(found)
    }
}

/// A copy that was refused may have a plainer cause in a path that was not looked at beforehand.
async fn explain(error: anyhow::Error, paths: [&Remote; 2]) -> anyhow::Error {
    if !is_transient(&error) {
        for path in paths {
            match path.is_directory().await {
                Err(cause) if !is_transient(&cause) => return cause,
                _ => {}
            }
        }
    }
    error
}

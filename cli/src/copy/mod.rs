//! `cp`: what goes where, by the habits of `scp`.

mod batch;
mod body;
mod bookmark;
mod compress;
mod download;
mod from_sandbox;
mod into_sandbox;
mod place;
mod progress;
mod tree;
mod update;
mod upload;

use std::cell::Cell;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use towline_shared::limits::MB;

use self::batch::Batch;
use self::bookmark::Bookmark;
use self::from_sandbox::Found;
use self::place::{Finder, Place, place};
use self::progress::Progress;
use crate::client::{Client, RetryPolicy, is_transient};
use crate::output::{self, Format};
use crate::remote::last_name;

/// From this size on, a file is worth the extra steps that let it resume.
const LARGE: u64 = 8 * MB;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Copy directories, with their modes, times and links. With -, the stream is a tar
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
    /// Write over a sandbox's file, which keeps its mounts and hard links, instead of replacing it
    #[arg(long)]
    in_place: bool,
    #[command(flatten)]
    tree: tree::Options,
    #[command(flatten)]
    retry_policy: RetryPolicy,
    /// Local paths, NAME:PATH in a sandbox, or - for standard input
    #[arg(required = true, value_parser = place(), value_name = "SOURCE", value_hint = clap::ValueHint::AnyPath)]
    sources: Vec<Place>,
    /// A path on the other side, or - for standard output. With a final /, a directory, made if need be
    #[arg(value_parser = place(), value_hint = clap::ValueHint::AnyPath)]
    target: Place,
    #[arg(skip)]
    has_reached_sandbox: Cell<bool>,
    #[arg(skip)]
    is_target_a_directory: Cell<bool>,
    #[arg(skip)]
    finder: Box<Finder>,
    /// The sizes of the files that have been sent before their turn.
    #[arg(skip)]
    sent: Box<Batch<u64>>,
    #[arg(skip)]
    fetched: Box<Batch<Found>>,
}

impl Arguments {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<ExitCode> {
        let is_upload = matches!(self.target, Place::Sandbox(_));
        if self
            .sources
            .iter()
            .any(|source| matches!(source, Place::Sandbox(_)) == is_upload)
        {
            bail!(match is_upload {
                true =>
                    "both sides are in sandboxes; use `towline cp A:FILE - | towline cp - B:FILE`, or ./ before a local name that has a colon",
                false =>
                    "one side must be in a sandbox, as NAME:PATH. For an instance's workspace, write NAME: with the colon",
            });
        }
        ensure!(
            is_upload || !self.in_place,
            "--in-place is only for copying into a sandbox"
        );
        let is_standard = |place: &Place| matches!(place, Place::Standard);
        self.tree.check(
            self.sources.iter().any(is_standard),
            is_standard(&self.target),
        )?;
        client.open_connections(self.connections_wanted());
        let remote = match &self.target {
            Place::Sandbox(address) => Some(address.find(client).await?),
            _ => None,
        };
        let mut code = ExitCode::SUCCESS;
        for (index, source) in self.sources.iter().enumerate() {
            let copied = match (source, &remote, &self.target) {
                (Place::Sandbox(source), _, Place::Local(target)) => {
                    self.download(client, index, source, target).await
                }
                (Place::Sandbox(source), ..) => self.download_to_stdout(client, source).await,
                (Place::Local(source), Some(target), _) => self.upload(index, source, target).await,
                (_, target, _) => {
                    self.upload_stdin(target.as_ref().context("the target is not in a sandbox")?)
                        .await
                }
            };
            match copied {
                Ok(report) if format == Format::Json && !matches!(self.target, Place::Standard) => {
                    output::json(&report)?
                }
                Ok(_) => {}
                Err(error) if output::is_closed_pipe(&error) => return Err(error),
                Err(error) => {
                    let is_unreachable = is_transient(&error);
                    output::failure(&error.context(format!("cannot copy {}", source.name())));
                    code = ExitCode::FAILURE;
                    if is_unreachable {
                        if self.sent.has_tried(index + 1) {
                            output::note("The sources after it may not have been copied.");
                        } else if index + 1 < self.sources.len() {
                            output::note("The sources after it were not tried.");
                        }
                        break;
                    }
                }
            }
        }
        Ok(code)
    }

    /// Beside the one that finds the instance. Their handshakes pass while it does.
    fn connections_wanted(&self) -> usize {
        match (&self.target, self.sources.len()) {
            (Place::Local(_), 1) => self.recursive.into(),
            (Place::Standard, _) | (_, 1) => 0,
            (_, sources) => batch::requests_for(sources),
        }
    }

    /// Makes a call between transfers, with retries. The first is not retried, so that a wrong URL is
    /// reported at once.
    async fn look_up<T>(
        &self,
        mut call: impl AsyncFnMut() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (mut retry, is_later) = (
            self.retry_policy.start(),
            self.has_reached_sandbox.replace(true),
        );
        loop {
            match call().await {
                Err(error) if is_later => retry.wait_after(error, 0).await?,
                outcome => return outcome,
            }
        }
    }

    /// Whether the target is a directory to copy into, and not the copy's own name. A tree that was
    /// interrupted has made its target a directory, which must not change the answer for its next run.
    fn goes_inside(
        &self,
        is_directory: Option<bool>,
        has_slash: bool,
        tree: Option<&Bookmark>,
    ) -> anyhow::Result<bool> {
        let is_inside = has_slash || is_directory == Some(true);
        ensure!(
            is_inside || self.sources.len() == 1,
            "with several sources, the target must be a directory; end it with / to make one"
        );
        match tree.filter(|_| !has_slash && self.sources.len() == 1) {
            Some(bookmark) if is_directory.is_none() => bookmark.write("begun"),
            Some(bookmark) if bookmark.read().is_some() => return Ok(false),
            _ => {}
        }
        Ok(is_inside)
    }

    fn progress(&self, path: &str) -> Progress {
        Progress::new(
            last_name(path).unwrap_or(path),
            self.quiet,
            self.retry_policy,
        )
    }
}

/// Keeps a tree's bookmark only if the copy may have made its target, and has not filled it. A directory
/// that another makes there later is one to copy into.
async fn settle_bookmark(
    copied: anyhow::Result<()>,
    tree: Option<Bookmark>,
    is_absent: impl AsyncFnOnce() -> bool,
) -> anyhow::Result<()> {
    if let Some(bookmark) = tree {
        match &copied {
            Err(error) if is_transient(error) || !is_absent().await => {}
            _ => bookmark.remove(),
        }
    }
    copied
}

fn finish(progress: Progress, source: &str, target: &str) -> Value {
    progress.finish();
    json!({"source": source, "target": target, "bytes": progress.bar.position()})
}

//! `cp`: what goes where, by the habits of `scp`.

mod body;
mod bookmark;
mod download;
mod progress;
mod tree;
mod upload;

use std::cell::Cell;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use serde_json::{Value, json};
use towline_shared::Reason;
use towline_shared::api::files::Item;
use towline_shared::limits::MB;
use towline_shared::units::parse_size;

use self::bookmark::Bookmark;
use self::progress::Progress;
use crate::client::{Client, Received, RetryPolicy, field, has_reason, is_transient};
use crate::output::{self, Format};
use crate::remote::{Address, Remote, last_name, local_path};

/// From this size on, a file is worth the extra steps that let it resume.
const LARGE: u64 = 8 * MB;

const NO_TREE_IN_PLACE: &str = "--in-place is for files, and not for a directory or a tar";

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
    /// The most that a directory from a sandbox may unpack to
    #[arg(long, default_value = "64GB", value_parser = parse_size, value_name = "SIZE")]
    max_size: u64,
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
}

#[derive(Clone)]
enum Place {
    Standard,
    Local(PathBuf),
    Sandbox(Address),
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
        let remote = match &self.target {
            Place::Sandbox(address) => Some(address.find(client).await?),
            _ => None,
        };
        let mut code = ExitCode::SUCCESS;
        for (index, source) in self.sources.iter().enumerate() {
            let copied = match (source, &remote, &self.target) {
                (Place::Sandbox(source), _, Place::Local(target)) => {
                    self.download(client, source, target).await
                }
                (Place::Sandbox(source), ..) => self.download_to_stdout(client, source).await,
                (Place::Local(source), Some(target), _) => self.upload(source, target).await,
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
                        if index + 1 < self.sources.len() {
                            output::note("The sources after it were not tried.");
                        }
                        break;
                    }
                }
            }
        }
        Ok(code)
    }

    async fn upload(&self, source: &Path, given: &Remote) -> anyhow::Result<Value> {
        let is_tree = source.metadata()?.is_dir();
        ensure!(self.recursive || !is_tree, "it is a directory; add -r");
        ensure!(!(is_tree && self.in_place), NO_TREE_IN_PLACE);
        let typed = source.to_string_lossy();
        let found = self.look_up(async || given.is_directory().await).await?;
        let bookmark =
            is_tree.then(|| Bookmark::of((std::path::absolute(source).ok(), given.identity())));
        let goes_inside = self.goes_inside(found, given.path.ends_with('/'), bookmark.as_ref())?;
        let (target, found) = match last_name(&typed).filter(|_| goes_inside) {
            Some(name) => {
                ensure!(
                    source.file_name().is_some_and(|own| own == name),
                    "its name is not UTF-8; give the name that it should have in the sandbox"
                );
                let target = given.join(name);
                let found = if found.is_some() {
                    self.look_up(async || target.is_directory().await).await?
                } else {
                    None
                };
                (target, found)
            }
            None => (given.clone(), found),
        };
        let progress = self.progress(&typed);
        let copied = match is_tree {
            true => tree::upload(source, &target, &progress).await,
            false => upload::file(source, &target, found.is_none(), self.in_place, &progress).await,
        };
        let is_absent = async || matches!(given.is_directory().await, Ok(None));
        settle_bookmark(copied, bookmark, is_absent).await?;
        Ok(finish(progress, &typed, &target.path))
    }

    async fn download(
        &self,
        client: &Client,
        address: &Address,
        given: &Path,
    ) -> anyhow::Result<Value> {
        let (source, item) = self.find(client, address).await?;
        let (is_tree, mut target) = (is_directory(item.as_ref()), std::path::absolute(given)?);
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
            true => tree::download(&source, &target, self.max_size, &progress).await,
            false => download::file(&source, item.as_ref(), &target, &progress).await,
        };
        settle_bookmark(copied, bookmark, async || !given.exists()).await?;
        Ok(finish(progress, &source.path, &target.to_string_lossy()))
    }

    async fn upload_stdin(&self, target: &Remote) -> anyhow::Result<Value> {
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

    async fn download_to_stdout(
        &self,
        client: &Client,
        address: &Address,
    ) -> anyhow::Result<Value> {
        let (source, item) = self.find(client, address).await?;
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        // Whatever reads a pipe may be writing to the terminal that the bar would be on.
        let progress = Progress::new(
            &address.to_string(),
            self.quiet || !out.metadata()?.is_file(),
            self.retry_policy,
        );
        if is_directory(item.as_ref()) {
            ensure!(
                !out.is_terminal(),
                "a tar is not for a terminal; send it to a file or a pipe"
            );
            tree::stream(&source, out, &progress).await?;
        } else {
            download::stream(&source, &out, &progress).await?;
        }
        Ok(finish(progress, &source.path, "-"))
    }

    async fn find(
        &self,
        client: &Client,
        address: &Address,
    ) -> anyhow::Result<(Remote, Option<Received<Item>>)> {
        let find = async || {
            let source = address.find(client).await?;
            match source.stat().await {
                // A token for one file may download it, and nothing else.
                Err(error) if has_reason(&error, Reason::InsufficientScope) => Ok((source, None)),
                Err(error)
                    if has_reason(&error, Reason::PathNotFound)
                        && address.path.contains(['*', '?']) =>
                {
                    bail!(
                        "{error}. Wildcards are not expanded in a sandbox; copy the directory with -r, or name each file"
                    )
                }
                item => Ok((source, Some(item?))),
            }
        };
        let (source, item) = self.look_up(find).await?;
        ensure!(
            self.recursive || !is_directory(item.as_ref()),
            "it is a directory; add -r"
        );
        Ok((source, item))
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

fn is_directory(item: Option<&Received<Item>>) -> bool {
    item.is_some_and(|item| item.get(field!(Item.is_directory)).unwrap_or(false))
}

fn finish(progress: Progress, source: &str, target: &str) -> Value {
    progress.finish();
    json!({"source": source, "target": target, "bytes": progress.bar.position()})
}

impl Place {
    fn name(&self) -> String {
        output::clean(&match self {
            Self::Standard => "standard input".to_owned(),
            Self::Local(path) => path.display().to_string(),
            Self::Sandbox(address) => address.to_string(),
        })
    }
}

/// As in `scp`, a colon before any slash marks the other side.
fn place() -> impl TypedValueParser<Value = Place> {
    OsStringValueParser::new().try_map(|word| {
        let text = word.to_string_lossy();
        match text.split_once(':') {
            _ if text == "-" => Ok(Place::Standard),
            _ if text.is_empty() => Err("the path is empty"),
            Some((name, _)) if !name.is_empty() && !name.contains('/') => word
                .to_str()
                .ok_or("a path in a sandbox must be UTF-8")?
                .parse()
                .map(Place::Sandbox),
            _ => local_path(word.into()).map(Place::Local),
        }
    })
}

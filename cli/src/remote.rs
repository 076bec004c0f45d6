//! `NAME:PATH`, a path in a sandbox, and `~` on either side.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Context;
use towline_shared::Reason;
use towline_shared::api::PathText;
use towline_shared::api::agent::{self, Info};
use towline_shared::api::files::{self, AtPath, Item, Mkdir, OneItem};
use towline_shared::settings::expand_home;
use towline_shared::text::is_in_a_home;

use crate::client::{Client, InstanceClient, Received, field, has_reason};

/// As it was typed.
#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) instance: String,
    pub(crate) path: String,
}

/// With its instance found, and its path absolute or in a home directory.
#[derive(Clone)]
pub(crate) struct Remote {
    pub(crate) instance: InstanceClient,
    pub(crate) path: String,
}

impl Address {
    pub(crate) async fn find(&self, client: &Client) -> anyhow::Result<Remote> {
        let instance = client.instance(&self.instance).await?;
        if self.path.starts_with('/') || is_in_a_home(&self.path) {
            return Ok(Remote {
                instance,
                path: self.path.clone(),
            });
        }
        let info = instance.call(agent::INFO).answer().await?;
        let workspace = info
            .get(field!(Info.workspace))
            .ok()
            .context("the sandbox names no workspace; give an absolute path")?;
        Ok(Remote {
            instance,
            path: workspace.to_string_lossy().into_owned(),
        }
        .join(&self.path))
    }

    /// `~` is no name: it stands for what is in the home directory.
    pub(crate) fn name(&self) -> Option<&str> {
        let is_a_home = is_in_a_home(&self.path) && !self.path.trim_end_matches('/').contains('/');
        last_name(&self.path).filter(|_| !is_a_home)
    }
}

/// With a leading `~` expanded. The rest stays as it was typed, since a final `/` or `/.` has meaning.
pub(crate) fn local_path(path: PathBuf) -> Result<PathBuf, &'static str> {
    // `*` gives the name of a file called `~` too.
    if !is_in_a_home(&path.to_string_lossy()) || path.symlink_metadata().is_ok() {
        return Ok(path);
    }
    let typed = path.as_os_str().as_bytes();
    let slash = typed.iter().position(|&byte| byte == b'/');
    let (home, rest) = typed.split_at(slash.unwrap_or(typed.len()));
    let mut expanded = expand_home(OsStr::from_bytes(home).into())?.into_os_string();
    expanded.push(OsStr::from_bytes(rest));
    Ok(expanded.into())
}

/// The last component, unless that is no name: `a/.` stands for what is in `a`.
pub(crate) fn last_name(path: &str) -> Option<&str> {
    path.trim_end_matches('/')
        .rsplit('/')
        .next()
        .filter(|name| !matches!(*name, "" | "." | ".."))
}

impl Remote {
    pub(crate) fn join(&self, name: &str) -> Self {
        Self {
            instance: self.instance.clone(),
            path: format!("{}/{name}", self.path.trim_end_matches('/')),
        }
    }

    pub(crate) fn path_text(&self) -> PathText {
        self.path.as_str().into()
    }

    pub(crate) async fn stat(&self) -> anyhow::Result<Received<Item>> {
        let call = self.instance.call(files::STAT).query(&AtPath {
            path: self.path_text(),
        });
        Ok(call.answer().await?.part(field!(OneItem.item)))
    }

    /// `None` if nothing is there.
    pub(crate) async fn is_directory(&self) -> anyhow::Result<Option<bool>> {
        match self.stat().await {
            Err(error) if has_reason(&error, Reason::PathNotFound) => Ok(None),
            Err(error) if has_reason(&error, Reason::InsufficientScope) => {
                self.probe_by_mkdir().await
            }
            item => item?.get(field!(Item.is_directory)).map(Some),
        }
    }

    /// The same for a token that may only write. Making `PATH/..` changes nothing, and fails
    /// in one way if the path is a file and in another if it is missing.
    async fn probe_by_mkdir(&self) -> anyhow::Result<Option<bool>> {
        let parent = Mkdir {
            path: self.join("..").path_text(),
            ..Default::default()
        };
        match self
            .instance
            .call(files::MKDIR)
            .query(&parent)
            .answer()
            .await
        {
            Ok(_) => Ok(Some(true)),
            Err(error) if has_reason(&error, Reason::NotDirectory) => Ok(Some(false)),
            // Without that scope either, the copy itself will be refused.
            Err(error)
                if has_reason(&error, Reason::ParentNotFound)
                    || has_reason(&error, Reason::InsufficientScope) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Tells this path from any in another sandbox.
    pub(crate) fn identity(&self) -> String {
        format!(
            "{} {} {}",
            self.instance.client.server.url, self.instance.id, self.path
        )
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            Some((instance, path)) if !instance.is_empty() => Ok(Self {
                instance: instance.to_owned(),
                path: path.to_owned(),
            }),
            _ => Err("expected NAME:PATH, such as dev:notes.txt, or dev: for the workspace"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.instance, self.path)
    }
}

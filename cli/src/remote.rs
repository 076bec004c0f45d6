//! `NAME:PATH`, a path in a sandbox, and `~` on either side.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Context;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use towline_shared::settings::expand_home;

use crate::client::{Client, Instance, Request, has_reason};

/// As it was typed.
#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) instance: String,
    pub(crate) path: String,
}

/// With its instance found, and its path absolute or in a home directory.
#[derive(Clone)]
pub(crate) struct Remote {
    pub(crate) instance: Instance,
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
        let info = instance.request(Method::GET, "/info").answer().await?;
        let workspace = info["workspace"]
            .as_str()
            .context("the sandbox names no workspace; give an absolute path")?;
        Ok(Remote {
            instance,
            path: workspace.to_owned(),
        }
        .join(&self.path))
    }

    /// `~` is no name: it stands for what is in the home directory.
    pub(crate) fn name(&self) -> Option<&str> {
        let is_a_home = is_in_a_home(&self.path) && !self.path.trim_end_matches('/').contains('/');
        last_name(&self.path).filter(|_| !is_a_home)
    }
}

/// Whether it begins with `~` or `~USER`, and not with a file's name such as `~$report.docx`.
fn is_in_a_home(path: &str) -> bool {
    let Some(rest) = path.strip_prefix('~') else {
        return false;
    };
    let (user, marks) = match rest.split_once('/') {
        Some((user, _)) => (user, "_-."),
        None => (rest, "_-"),
    };
    user.chars()
        .all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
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

    /// A call to `…/files/{action}` about this path.
    pub(crate) fn request(&self, method: Method, action: &str) -> RequestBuilder {
        self.instance
            .request(method, &format!("/files/{action}"))
            .query(&[("path", &self.path)])
    }

    pub(crate) async fn stat(&self) -> anyhow::Result<Value> {
        Ok(self.request(Method::GET, "stat").answer().await?["item"].take())
    }

    /// `None` if nothing is there.
    pub(crate) async fn is_directory(&self) -> anyhow::Result<Option<bool>> {
        match self.stat().await {
            Err(error) if has_reason(&error, "path_not_found") => Ok(None),
            Err(error) if has_reason(&error, "insufficient_scope") => self.feel().await,
            item => Ok(item?["is_directory"].as_bool()),
        }
    }

    /// The same for a token that may only write. Making `PATH/..` changes nothing, and its answer tells.
    async fn feel(&self) -> anyhow::Result<Option<bool>> {
        match self
            .join("..")
            .request(Method::POST, "mkdir")
            .answer()
            .await
        {
            Ok(_) => Ok(Some(true)),
            Err(error) if has_reason(&error, "not_directory") => Ok(Some(false)),
            // Without that scope either, the copy itself will be refused.
            Err(error)
                if has_reason(&error, "parent_not_found")
                    || has_reason(&error, "insufficient_scope") =>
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

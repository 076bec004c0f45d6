//! The files of a container that need not be running, through the engine's archive routes.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use reqwest::{Body, Method};
use serde::Deserialize;
use towline_shared::limits::MB;

use super::Docker;
use super::client::{Call, unanswered};

/// The image is the caller's, so its `/etc/passwd` may be of any size.
const MAX_TEXT: usize = MB as usize;
/// In Go's `FileMode`.
const SYMBOLIC_LINK: u32 = 1 << 27;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stat {
    mode: u32,
    link_target: PathBuf,
}

/// Something to make in a container.
pub(super) struct Item<'a> {
    /// Relative to the folder that it is put in.
    pub(super) path: &'a Path,
    /// `None` for a folder.
    pub(super) content: Option<&'a [u8]>,
    pub(super) owner: (u32, u32),
    pub(super) mode: u32,
}

impl Docker {
    fn archive(&self, method: Method, container: &str, path: &str) -> Call {
        let route = format!("/containers/{container}/archive");
        self.client.call(method, &route).query("path", path)
    }

    /// Where `path` leads, if it is a symbolic link. Docker's archives hold the link itself.
    pub(super) async fn follow(&self, container: &str, path: &Path) -> anyhow::Result<PathBuf> {
        let call = self.archive(Method::HEAD, container, &path.to_string_lossy());
        // For a link that leads nowhere, Podman sends this with a 404.
        let answer = call.answer().await?;
        let Some(stat) = answer.headers().get("x-docker-container-path-stat") else {
            return Ok(path.to_owned());
        };
        // Podman uses the alphabet for URLs.
        let stat = stat.to_str()?.replace('-', "+").replace('_', "/");
        let stat: Stat = serde_json::from_slice(&STANDARD.decode(stat)?)?;
        Ok(match stat.mode & SYMBOLIC_LINK {
            0 => path.to_owned(),
            _ => stat.link_target,
        })
    }

    /// Empty if there is no such file.
    pub(super) async fn read_text(&self, container: &str, path: &str) -> anyhow::Result<String> {
        let path = self.follow(container, Path::new(path)).await?;
        let call = self.archive(Method::GET, container, &path.to_string_lossy());
        let Some(mut answer) = call.send_if_found().await? else {
            return Ok(String::new());
        };
        let mut archive = Vec::new();
        while let Some(piece) = answer.chunk().await.map_err(unanswered)? {
            archive.extend(piece);
            anyhow::ensure!(archive.len() <= MAX_TEXT, "it is too large");
        }
        let mut archive = tar::Archive::new(archive.as_slice());
        let file = archive.entries()?.next().context("it is missing")??;
        let mut text = Vec::new();
        file.take(MAX_TEXT as u64).read_to_end(&mut text)?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// The image may have no `chown`, but the engine unpacks an archive with its own rights.
    pub(super) async fn put(
        &self,
        container: &str,
        folder: &str,
        items: &[Item<'_>],
    ) -> anyhow::Result<()> {
        let mut archive = tar::Builder::new(Vec::new());
        for item in items {
            let kind = match item.content {
                Some(_) => tar::EntryType::Regular,
                None => tar::EntryType::Directory,
            };
            let (mut header, content) = (tar::Header::new_gnu(), item.content.unwrap_or_default());
            header.set_entry_type(kind);
            header.set_size(content.len() as u64);
            header.set_mode(item.mode);
            header.set_uid(item.owner.0.into());
            header.set_gid(item.owner.1.into());
            header.set_mtime(std::time::UNIX_EPOCH.elapsed()?.as_secs());
            archive.append_data(&mut header, item.path, content)?;
        }
        let archive = archive.into_inner()?;
        let call = self.archive(Method::PUT, container, folder);
        let call = call.query("noOverwriteDirNonDir", "true");
        call.with(|request| request.body(archive)).send().await?;
        Ok(())
    }

    /// Streams what is in `folder` from one container to the same place in another.
    pub(super) async fn copy(&self, from: &str, to: &str, folder: &str) -> anyhow::Result<()> {
        let limit = self.settings.launcher_pull_timeout;
        // Podman names a volume's files from inside it, and Docker from its parent.
        let into = match folder.trim_end_matches('/').rsplit_once('/') {
            Some((parent, _)) if !self.is_podman => format!("{parent}/"),
            _ => folder.to_owned(),
        };
        let source = format!("{folder}{}", if self.is_podman { "/." } else { "" });
        let read = self.archive(Method::GET, from, &source);
        let bytes = read.timeout(limit).send().await?.bytes_stream();
        let write = self.archive(Method::PUT, to, &into).timeout(limit);
        let write = write.with(|request| request.body(Body::wrap_stream(bytes)));
        write.send().await?;
        Ok(())
    }
}

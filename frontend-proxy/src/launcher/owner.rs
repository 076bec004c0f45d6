//! Giving directories to a container's user before it starts. The image may have no `chown`, so
//! they arrive as an archive, which the engine unpacks with its own rights.

use std::io::Read;
use std::path::Path;

use anyhow::Context;
use bollard::Docker;
use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use futures_util::TryStreamExt;
use towline_shared::limits::MB;

/// The image is the caller's, so its `/etc/passwd` may be of any size.
const MAX_PASSWD: usize = MB as usize;

pub(super) async fn hand_over(
    docker: &Docker,
    container: &str,
    directories: &[&Path],
) -> anyhow::Result<()> {
    // The caller's choice, or else the image's.
    let config = docker.inspect_container(container, None).await?.config;
    let user = config.and_then(|config| config.user).unwrap_or_default();
    let (user, group) = user.split_once(':').unwrap_or((&user, ""));
    let (uid, gid) = match (user, user.parse()) {
        ("" | "root", _) | (_, Ok(0)) => return Ok(()),
        (_, Ok(uid)) => (uid, 0),
        (name, Err(_)) => {
            let users = passwd(docker, container)
                .await
                .context("cannot read the image's /etc/passwd")?;
            find(&users, name).with_context(|| format!("the image has no user {name:?}"))?
        }
    };
    let mut archive = tar::Builder::new(Vec::new());
    for directory in directories {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Directory);
        header.set_size(0);
        header.set_mode(0o755);
        header.set_uid(uid.into());
        header.set_gid(group.parse().unwrap_or(gid).into());
        header.set_mtime(std::time::UNIX_EPOCH.elapsed()?.as_secs());
        archive.append_data(&mut header, directory.strip_prefix("/")?, std::io::empty())?;
    }
    let options = UploadToContainerOptions {
        path: "/".to_owned(),
        no_overwrite_dir_non_dir: Some("true".to_owned()),
        ..Default::default()
    };
    let archive = bollard::body_full(archive.into_inner()?.into());
    Ok(docker
        .upload_to_container(container, Some(options), archive)
        .await?)
}

async fn passwd(docker: &Docker, container: &str) -> anyhow::Result<String> {
    let options = DownloadFromContainerOptions {
        path: "/etc/passwd".to_owned(),
    };
    let mut pieces = std::pin::pin!(docker.download_from_container(container, Some(options)));
    let mut archive = Vec::new();
    while let Some(piece) = pieces.try_next().await? {
        archive.extend(piece);
        anyhow::ensure!(archive.len() <= MAX_PASSWD, "it is too large");
    }
    let mut archive = tar::Archive::new(archive.as_slice());
    let file = archive.entries()?.next().context("it is missing")??;
    let mut users = Vec::new();
    file.take(MAX_PASSWD as u64).read_to_end(&mut users)?;
    Ok(String::from_utf8_lossy(&users).into_owned())
}

fn find(users: &str, name: &str) -> Option<(u32, u32)> {
    users
        .lines()
        .find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
            [user, _, uid, gid, ..] if user == name => uid.parse().ok().zip(gid.parse().ok()),
            _ => None,
        })
}

//! Giving the workspace and the executor's data to a container's user before it starts.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use parking_lot::Mutex;

use super::Docker;
use super::files::Item;
use crate::launcher::engine::DATA;

/// When this fills up, it starts afresh.
const MAX_REMEMBERED: usize = 256;

/// What was read from images, by image ID, user and workspace. Each reading costs a mount.
#[derive(Default)]
pub(super) struct Owners(Mutex<HashMap<(String, String, PathBuf), Owner>>);

#[derive(Clone)]
struct Owner {
    ids: (u32, u32),
    /// Past any symbolic link.
    workspace: PathBuf,
}

impl Docker {
    /// `user` is the caller's choice, or else the image's.
    pub(super) async fn hand_over(
        &self,
        container: &str,
        image_id: &str,
        user: &str,
        workspace: &Path,
    ) -> anyhow::Result<()> {
        if matches!(user, "root" | "0") {
            return Ok(());
        }
        let key = (image_id.to_owned(), user.to_owned(), workspace.to_owned());
        let known = self.owners.0.lock().get(&key).cloned();
        let owner = match known {
            Some(owner) => owner,
            None => Owner {
                ids: self.ids(container, user).await?,
                workspace: self.follow(container, workspace).await?,
            },
        };
        let mut folders = Vec::new();
        for path in [&*owner.workspace, Path::new(DATA)] {
            folders.push(Item {
                path: path.strip_prefix("/")?,
                content: None,
                owner: owner.ids,
                mode: 0o755,
            });
        }
        self.put(container, "/", &folders).await?;
        let mut owners = self.owners.0.lock();
        if owners.len() >= MAX_REMEMBERED {
            owners.clear();
        }
        owners.insert(key, owner.clone());
        Ok(())
    }

    /// The user and the group that the engine will run it as.
    async fn ids(&self, container: &str, user: &str) -> anyhow::Result<(u32, u32)> {
        let read = async |file| {
            let text = self.read_text(container, file).await;
            text.with_context(|| format!("cannot read the image's {file}"))
        };
        let (user, group) = user.split_once(':').unwrap_or((user, ""));
        let users = read("/etc/passwd").await?;
        let (uid, own_gid) = match find(&users, user) {
            Some((uid, gid)) => (uid, gid.parse().unwrap_or(0)),
            None if user == "root" => (0, 0),
            None => {
                let uid = user.parse().ok();
                (
                    uid.with_context(|| format!("the image has no user {user:?}"))?,
                    0,
                )
            }
        };
        let gid = match (group, group.parse()) {
            ("", _) => own_gid,
            (_, Ok(gid)) => gid,
            (name, Err(_)) => find(&read("/etc/group").await?, name)
                .map(|(gid, _)| gid)
                .with_context(|| format!("the image has no group {name:?}"))?,
        };
        Ok((uid, gid))
    }
}

/// In `/etc/passwd` or `/etc/group`, the number of the line with that name or number, and the field
/// after it.
fn find<'a>(lines: &'a str, wanted: &str) -> Option<(u32, &'a str)> {
    lines
        .lines()
        .find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
            [name, _, id, next, ..] if name == wanted || id == wanted => {
                Some((id.parse().ok()?, next))
            }
            _ => None,
        })
}

//! A snapshot is an image. An image leaves out volumes, so where its parent had any, a container that
//! never runs holds their copies.

use std::collections::BTreeMap;

use anyhow::Context;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;
use towline_shared::InstanceId;

use super::Docker;
use super::container::empty_mounts;
use super::inspect::Inspected;
use crate::launcher::engine::{INSTANCE_LABEL, REGISTRY_LABEL, REMOVED, name_of};

pub(super) const SNAPSHOT_LABEL: &str = "towline.snapshot";
/// How many volumes its holder has.
pub(super) const VOLUMES_LABEL: &str = "towline.volumes";
const REPOSITORY: &str = "localhost/towline-snapshot";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedImage {
    id: String,
    repo_tags: Option<Vec<String>>,
    labels: Option<BTreeMap<String, String>>,
}

pub(super) fn image_of(snapshot: InstanceId) -> String {
    format!("{REPOSITORY}:{snapshot}")
}

pub(super) fn holder_of(snapshot: InstanceId) -> String {
    format!("towline-snapshot-{snapshot}")
}

impl Docker {
    /// The container is paused meanwhile, so that the snapshot is of one moment.
    pub(super) async fn save(&self, of: InstanceId, snapshot: InstanceId) -> anyhow::Result<()> {
        let parent = name_of(of);
        let found = self.inspect(&parent).await?;
        let found = found.context(REMOVED)?;
        let save = async {
            // An earlier try may have left some of it, and the container paused.
            self.discard(snapshot).await?;
            if found.status() == "running" {
                self.act(&parent, "pause").send().await?;
            }
            self.commit(&parent, &found, snapshot).await
        };
        let saved = save.await;
        while let Err(error) = self.unpause(&parent).await {
            tracing::warn!(instance = %of, error = format!("{error:#}"), "cannot unpause a container yet");
            sleep(self.settings.launcher_interval).await;
        }
        saved
    }

    async fn commit(
        &self,
        parent: &str,
        found: &Inspected,
        snapshot: InstanceId,
    ) -> anyhow::Result<()> {
        // Containers from before the join string had a volume hold it in their environment.
        let volumes = found.volumes();
        let changes = format!(
            "LABEL {SNAPSHOT_LABEL}={snapshot}\nLABEL {VOLUMES_LABEL}={}\nENV TOWLINE_JOIN=\"\"",
            volumes.len()
        );
        let commit = self.client.call(Method::POST, "/commit");
        commit
            .query("container", parent)
            .query("repo", REPOSITORY)
            .query("tag", &snapshot.to_string())
            .query("pause", "false")
            .query("changes", &changes)
            .with(|request| request.json(&json!({})))
            .timeout(self.settings.launcher_pull_timeout)
            .send()
            .await?;
        if volumes.is_empty() {
            return Ok(());
        }
        let holder = holder_of(snapshot);
        let body = json!({
            "Image": image_of(snapshot),
            "Labels": {INSTANCE_LABEL: ""},
            "HostConfig": {"NetworkMode": "none", "Mounts": empty_mounts(&volumes)},
        });
        self.create(&holder, &body).await?;
        self.copy_volumes(parent, &holder, &volumes).await
    }

    pub(super) async fn copy_volumes(
        &self,
        from: &str,
        to: &str,
        volumes: &[&str],
    ) -> anyhow::Result<()> {
        for path in volumes {
            let copied = self.copy(from, to, path).await;
            copied.with_context(|| format!("cannot copy the volume {path}"))?;
        }
        Ok(())
    }

    /// Each with the name by which to remove its image. One that is only the parent of another is not
    /// listed, and goes with its last child.
    pub(super) async fn saved(&self) -> anyhow::Result<Vec<(InstanceId, String)>> {
        let call = self.client.call(Method::GET, "/images/json");
        let call = call.with_label(&format!("{REGISTRY_LABEL}={}", self.mark));
        let images: Vec<ListedImage> = call.json().await?;
        let ours = images.into_iter().filter_map(|image| {
            let snapshot = image.labels?.get(SNAPSHOT_LABEL)?.parse().ok()?;
            let mut tags = image.repo_tags.unwrap_or_default();
            tags.retain(|tag| tag != "<none>:<none>");
            // An image that someone built on a snapshot has its labels, and a name of their own.
            let name = match tags.is_empty() {
                true => image.id,
                false => tags.into_iter().find(|tag| *tag == image_of(snapshot))?,
            };
            Some((snapshot, name))
        });
        Ok(ours.collect())
    }

    pub(super) async fn discard(&self, snapshot: InstanceId) -> anyhow::Result<()> {
        self.remove_container(&holder_of(snapshot)).await?;
        for (_, name) in self.saved().await?.iter().filter(|it| it.0 == snapshot) {
            let remove = self.client.call(Method::DELETE, &format!("/images/{name}"));
            remove.send_if_found().await?;
        }
        Ok(())
    }
}

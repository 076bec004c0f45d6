//! The container engine, through Docker's API.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use bollard::errors::Error;
use bollard::models::{ContainerStateStatusEnum, ContainerSummaryStateEnum};
use bollard::query_parameters::{
    CreateContainerOptions, CreateImageOptions, ListContainersOptions, LogsOptions,
    RemoveContainerOptions,
};
use bollard::{API_DEFAULT_VERSION, Docker};
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::timeout;
use towline_shared::units::show_duration;
use towline_shared::{InstanceId, JoinString};

use super::image::Image;
use super::settings::Settings;
use super::spec::Spec;
use super::{container, owner};

const REGISTRY_LABEL: &str = "towline.registry";
const INSTANCE_LABEL: &str = "towline.instance";

/// How long the engine may take over any request but a pull.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The bytes of a container's log that are quoted when it fails.
const MAX_LAST_WORDS: usize = 1000;

pub(super) struct Engine {
    docker: Docker,
    /// The engine's host and socket.
    pub(super) name: String,
    /// Marks this registry's containers among all of the engine's.
    registry: String,
}

/// A container with this registry's label.
pub(super) struct Listed {
    pub(super) container: String,
    pub(super) instance: InstanceId,
    pub(super) is_running: bool,
}

impl Engine {
    pub(super) async fn connect(socket: &str, registry: String) -> anyhow::Result<Self> {
        let docker = Docker::connect_with_unix(socket, TIMEOUT.as_secs(), API_DEFAULT_VERSION)?;
        let docker = docker.negotiate_version().await?;
        let host = docker.info().await?.name.unwrap_or_default();
        Ok(Self {
            docker,
            name: format!("{host} {socket}"),
            registry,
        })
    }

    /// Pulls the image unless the engine has it.
    pub(super) async fn provide(&self, image: &Image, limit: Duration) -> anyhow::Result<()> {
        let found = unless_missing(self.docker.inspect_image(&image.to_string()).await);
        if found
            .with_context(|| format!("cannot look for the image {image}"))?
            .is_some()
        {
            return Ok(());
        }
        let options = CreateImageOptions {
            from_image: Some(image.to_string()),
            tag: image.implied_tag().map(str::to_owned),
            ..Default::default()
        };
        let docker = self.docker.clone().with_timeout(limit);
        let pull = docker
            .create_image(Some(options), None, None)
            .try_for_each(|_| async { Ok(()) });
        let pulled = match timeout(limit, pull).await {
            Ok(pulled) => pulled.map_err(plain),
            Err(_) => Err(anyhow!("it took more than {}", show_duration(limit))),
        };
        pulled.with_context(|| format!("cannot pull the image {image}"))
    }

    pub(super) async fn start(
        &self,
        spec: &Spec,
        join: &JoinString,
        settings: &Settings,
    ) -> anyhow::Result<()> {
        let name = name_of(join.instance);
        let labels = HashMap::from([
            (REGISTRY_LABEL.to_owned(), self.registry.clone()),
            (INSTANCE_LABEL.to_owned(), join.instance.to_string()),
        ]);
        let options = CreateContainerOptions {
            name: Some(name.clone()),
            ..Default::default()
        };
        let body = container::describe(spec, join, labels, settings);
        let created = self.docker.create_container(Some(options), body).await;
        for warning in created
            .map_err(plain)
            .context("cannot create the container")?
            .warnings
        {
            // Such as a limit that the host cannot enforce.
            tracing::warn!(instance = %join.instance, warning, "the container engine warns");
        }
        owner::hand_over(
            &self.docker,
            &name,
            &[&spec.workspace, Path::new(container::DATA)],
        )
        .await
        .context("cannot give the workspace to the container's user")?;
        let started = self.docker.start_container(&name, None).await;
        started.map_err(plain).context("cannot start the container")
    }

    pub(super) async fn list(&self) -> anyhow::Result<Vec<Listed>> {
        let label = format!("{REGISTRY_LABEL}={}", self.registry);
        let options = ListContainersOptions {
            all: true,
            filters: Some(HashMap::from([("label".to_owned(), vec![label])])),
            ..Default::default()
        };
        let all = self
            .docker
            .list_containers(Some(options))
            .await
            .map_err(plain)?;
        let ours = all.into_iter().filter_map(|summary| {
            Some(Listed {
                container: summary.id?,
                instance: summary.labels?.get(INSTANCE_LABEL)?.parse().ok()?,
                is_running: summary.state == Some(ContainerSummaryStateEnum::RUNNING),
            })
        });
        Ok(ours.collect())
    }

    /// How a container that was started has ended, if it has.
    pub(super) async fn death(&self, id: InstanceId) -> anyhow::Result<Option<String>> {
        use ContainerStateStatusEnum::{CREATED, DEAD, EXITED};

        let Some(found) = unless_missing(self.docker.inspect_container(&name_of(id), None).await)?
        else {
            return Ok(Some("its container was removed".to_owned()));
        };
        let state = found.state.unwrap_or_default();
        let cause = match (
            state.status,
            state.oom_killed,
            state.exit_code.unwrap_or_default(),
        ) {
            (Some(EXITED | DEAD), Some(true), _) => "its container ran out of memory".to_owned(),
            (Some(EXITED | DEAD), _, code) => format!("its container exited with code {code}"),
            // Podman's word for one that ran until the host went down.
            (Some(CREATED), ..) => "its container was stopped".to_owned(),
            _ => return Ok(None),
        };
        Ok(Some(self.with_last_words(id, cause).await))
    }

    /// `cause`, and the end of the container's log if that can be had.
    pub(super) async fn with_last_words(&self, id: InstanceId, cause: String) -> String {
        let options = LogsOptions {
            stderr: true,
            tail: "3".to_owned(),
            ..Default::default()
        };
        let mut pieces = std::pin::pin!(self.docker.logs(&name_of(id), Some(options)));
        let mut log = Vec::new();
        let read = async {
            while log.len() < MAX_LAST_WORDS
                && let Some(Ok(piece)) = pieces.next().await
            {
                log.extend(piece.into_bytes());
            }
        };
        let _ = timeout(TIMEOUT, read).await;
        log.truncate(MAX_LAST_WORDS);
        match String::from_utf8_lossy(&log).trim() {
            "" => cause,
            log => format!("{cause}; its log ends: {log}"),
        }
    }

    /// Takes a name or an ID. One that is already gone counts as removed.
    pub(super) async fn remove(&self, container: &str) -> anyhow::Result<()> {
        // Podman's forced removal would wait for a clean exit. This fails if it is not running.
        let _ = self.docker.kill_container(container, None).await;
        let options = RemoveContainerOptions {
            force: true,
            v: true,
            link: false,
        };
        unless_missing(self.docker.remove_container(container, Some(options)).await).map(drop)
    }
}

pub(super) fn name_of(id: InstanceId) -> String {
    format!("towline-{id}")
}

fn unless_missing<T>(result: Result<T, Error>) -> anyhow::Result<Option<T>> {
    match result {
        Err(Error::DockerResponseServerError {
            status_code: 404, ..
        }) => Ok(None),
        result => result.map(Some).map_err(plain),
    }
}

/// The engine's own words, without the client's around them.
fn plain(error: Error) -> anyhow::Error {
    match error {
        Error::DockerResponseServerError { message, .. }
        | Error::DockerStreamError { error: message } => anyhow!(message),
        other => other.into(),
    }
}

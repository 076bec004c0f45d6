//! Docker and Podman, through Docker's API.

mod client;
mod container;
mod executable;
mod files;
mod inspect;
mod owner;
mod pull;
mod snapshots;
mod uptime;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use towline_shared::{InstanceId, JoinString};

use self::client::{Call, Client, Refusal, TIMEOUT};
use self::container::{JOIN_FILE, JOIN_FOLDER, SETUP_LABEL, user_of};
use self::files::Item;
use self::inspect::{Inspected, InspectedImage, is_running};
use self::snapshots::{SNAPSHOT_LABEL, VOLUMES_LABEL, holder_of, image_of};
use self::uptime::Uptime;
use super::engine::{
    Container, Engine, INSTANCE_LABEL, Listed, MAX_LAST_WORDS, REGISTRY_LABEL, REMOVED, Run, State,
    name_of,
};
use super::settings::Settings;
use super::spec::Spec;

pub(super) struct Docker {
    client: Client,
    /// The engine's host and socket.
    name: String,
    /// Marks this registry's containers and images among all of the engine's.
    mark: String,
    is_podman: bool,
    /// For containers with no network, or why there is none.
    socket: Result<PathBuf, String>,
    settings: Settings,
    uptime: Uptime,
    owners: owner::Owners,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Info {
    name: String,
    runtimes: Option<BTreeMap<String, Value>>,
    default_runtime: Option<String>,
    /// Only Podman has this.
    buildah_version: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedContainer {
    state: String,
    labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Created {
    warnings: Option<Vec<String>>,
}

impl Docker {
    pub(super) async fn connect(
        socket: &str,
        settings: &Settings,
        mark: String,
    ) -> anyhow::Result<Self> {
        let mut settings = settings.clone();
        settings.launcher_executor = std::path::absolute(&settings.launcher_executor)?;
        executable::check(&settings.launcher_executor).with_context(|| {
            let file = settings.launcher_executor.display();
            format!("cannot mount {file} into containers; name a static executor with --launcher-executor")
        })?;
        if let Some(file) = &settings.launcher_credentials {
            let checked = pull::check_credentials(file);
            checked
                .with_context(|| format!("cannot use --launcher-credentials {}", file.display()))?;
        }
        let reach = async {
            let client = Client::connect(Path::new(socket.trim_start_matches("unix://"))).await?;
            let info: Info = client.call(Method::GET, "/info").json().await?;
            anyhow::Ok((client, info))
        };
        let (client, info) = reach.await.with_context(|| {
            format!("cannot reach the container engine at {socket}; check --launcher")
        })?;
        if let Some(runtime) = &settings.launcher_runtime {
            info.check_runtime(runtime)?;
        }
        let name = format!("{} {socket}", info.name);
        let socket = container::prepare_socket(&settings, &format!("{mark} {name}"));
        Ok(Self {
            socket: socket.map_err(|cause| format!("{cause:#}")),
            uptime: Uptime::watch(client.clone()),
            client,
            name,
            mark,
            is_podman: info.buildah_version.is_some(),
            settings,
            owners: owner::Owners::default(),
        })
    }

    async fn make(&self, name: &str, container: &Container<'_>) -> anyhow::Result<()> {
        let spec = container.spec;
        let (image, holder) = match container.snapshot {
            Some(snapshot) => (image_of(snapshot), Some(holder_of(snapshot))),
            None => (spec.image.to_string(), None),
        };
        let found = self.inspect_image(&image).await?;
        let found = found.with_context(|| format!("the engine no longer has the image {image}"))?;
        let config = found.config.unwrap_or_default();
        // By its labels, since an image answers to its ID and to any start of that, too.
        ensure!(
            container.snapshot.is_some() || config.label(SNAPSHOT_LABEL).is_none(),
            "the image {image} is a snapshot; only its own tenant can start it, with `snapshot`"
        );
        let held = match &holder {
            Some(holder) => self.inspect(holder).await?,
            None => None,
        };
        let volumes = held.as_ref().map(Inspected::volumes).unwrap_or_default();
        ensure!(
            holder.is_none() || config.label(VOLUMES_LABEL) == Some(&volumes.len().to_string()),
            "the container that held its snapshot's volumes has been removed"
        );
        let body = self.describe_container(container, (&image, &config), &volumes)?;
        let created = self.create(name, &body).await;
        created.context("cannot create the container")?;

        let join = container.join.encode();
        let join = Item {
            path: Path::new(JOIN_FILE),
            content: Some(join.as_bytes()),
            owner: (0, 0),
            mode: if spec.switches_users { 0o400 } else { 0o444 },
        };
        let given = self.put(name, JOIN_FOLDER, &[join]).await;
        given.context("cannot give the container its join string")?;
        if let Some(holder) = holder {
            return self.copy_volumes(&holder, name, &volumes).await;
        }
        let user = user_of(container, &config);
        let handed = self.hand_over(name, &found.id, user, &spec.workspace).await;
        handed.context("cannot give the workspace to the container's user")
    }

    async fn create(&self, name: &str, body: &Value) -> anyhow::Result<()> {
        let call = self.client.call(Method::POST, "/containers/create");
        let call = call.query("name", name).with(|request| request.json(body));
        let created: Created = call.json().await?;
        for warning in created.warnings.into_iter().flatten() {
            // Such as a limit that the host cannot enforce.
            tracing::warn!(container = name, warning, "the container engine warns");
        }
        Ok(())
    }

    async fn inspect(&self, container: &str) -> anyhow::Result<Option<Inspected>> {
        let path = format!("/containers/{container}/json");
        self.client.call(Method::GET, &path).json_if_found().await
    }

    async fn inspect_image(&self, image: &str) -> anyhow::Result<Option<InspectedImage>> {
        let call = self
            .client
            .call(Method::GET, &format!("/images/{image}/json"));
        let found = call.json_if_found().await;
        found.with_context(|| format!("cannot look for the image {image}"))
    }

    fn act(&self, container: &str, verb: &str) -> Call {
        let path = format!("/containers/{container}/{verb}");
        self.client.call(Method::POST, &path)
    }

    async fn unpause(&self, container: &str) -> anyhow::Result<()> {
        let found = self.inspect(container).await?;
        if found.is_some_and(|found| found.status() == "paused") {
            self.act(container, "unpause").send().await?;
        }
        Ok(())
    }

    /// With its volumes. It also waits out a removal that someone else has begun.
    async fn remove_container(&self, container: &str) -> anyhow::Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        while let Some(found) = self.inspect(container).await? {
            if is_running(found.status()) {
                // Podman's forced removal would wait for a clean exit.
                let _ = self.act(container, "kill").send().await;
            }
            let path = format!("/containers/{container}");
            let remove = self.client.call(Method::DELETE, &path);
            match remove
                .query("force", "true")
                .query("v", "true")
                .send_if_found()
                .await
            {
                Ok(_) => break,
                Err(error)
                    if Refusal::has_status(&error, StatusCode::CONFLICT)
                        && Instant::now() < deadline =>
                {
                    sleep(Duration::from_millis(100)).await;
                }
                Err(error) => {
                    return self
                        .inspect(container)
                        .await?
                        .map_or(Ok(()), |_| Err(error));
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Engine for Docker {
    fn name(&self) -> &str {
        &self.name
    }

    fn why_no_snapshot(&self) -> Option<&'static str> {
        None
    }

    fn why_no_isolation(&self) -> Option<&str> {
        self.socket.as_ref().err().map(String::as_str)
    }

    fn why_no_gateway(&self) -> Option<&'static str> {
        let network = self.settings.launcher_network.as_deref()?;
        let is_shared =
            network == "host" || network.starts_with("container:") || network.starts_with("ns:");
        is_shared.then_some("containers here share one network, so others could use its gateway; set runtime_spec.network to none")
    }

    fn socket(&self) -> Option<&Path> {
        self.socket.as_deref().ok()
    }

    async fn has_run(&self, id: InstanceId) -> anyhow::Result<bool> {
        let found = self.inspect(&name_of(id)).await?;
        Ok(found.is_some_and(|found| found.has_run()))
    }

    /// Pulls the image unless the engine has it.
    async fn fetch(&self, spec: &Spec) -> anyhow::Result<()> {
        match self.inspect_image(&spec.image.to_string()).await? {
            Some(_) => Ok(()),
            None => self.pull(&spec.image).await,
        }
    }

    async fn start(&self, container: &Container<'_>) -> anyhow::Result<Run> {
        let name = name_of(container.join.instance);
        if self.inspect(&name).await?.is_none() {
            self.make(&name, container).await?;
        }
        let started = self.act(&name, "start").send().await;
        started.context("cannot start the container")?;
        let found = self.inspect(&name).await?;
        Ok(found.context(REMOVED)?.run())
    }

    async fn stop(&self, id: InstanceId) -> anyhow::Result<()> {
        let name = name_of(id);
        self.unpause(&name).await?;
        let stop = self.act(&name, "stop");
        let stop = stop.query("t", &self.settings.stop_seconds().to_string());
        let limit = self.settings.launcher_stop_timeout + TIMEOUT;
        stop.timeout(limit).send_if_found().await.map(drop)
    }

    async fn remove(&self, id: InstanceId) -> anyhow::Result<()> {
        let name = name_of(id);
        match self.inspect(&name).await? {
            Some(found) if found.config.label(REGISTRY_LABEL) == Some(&self.mark) => {
                self.remove_container(&name).await
            }
            _ => Ok(()),
        }
    }

    async fn list(&self) -> anyhow::Result<Vec<Listed>> {
        let call = self.client.call(Method::GET, "/containers/json");
        let call = call.with_label(&format!("{REGISTRY_LABEL}={}", self.mark));
        let all: Vec<ListedContainer> = call.query("all", "true").json().await?;
        let ours = all.into_iter().filter_map(|container| {
            Some(Listed {
                instance: container.labels?.get(INSTANCE_LABEL)?.parse().ok()?,
                is_running: is_running(&container.state),
            })
        });
        Ok(ours.collect())
    }

    async fn state(&self, id: InstanceId) -> anyhow::Result<State> {
        let found = self.inspect(&name_of(id)).await?;
        Ok(found.map_or(State::Missing, |found| found.state(self.uptime.since())))
    }

    async fn last_words(&self, id: InstanceId) -> String {
        let path = format!("/containers/{}/logs", name_of(id));
        let call = self.client.call(Method::GET, &path);
        let Ok(mut answer) = call.query("stderr", "true").query("tail", "3").send().await else {
            return String::new();
        };
        let mut frames = Vec::new();
        while frames.len() < MAX_LAST_WORDS
            && let Ok(Some(piece)) = answer.chunk().await
        {
            frames.extend(piece);
        }
        frames.truncate(MAX_LAST_WORDS);
        // Each frame has eight bytes before it, of which the last four are its length.
        let (mut rest, mut log) = (frames.as_slice(), Vec::new());
        while let Some((&[.., a, b, c, d], after)) = rest.split_first_chunk::<8>() {
            let (text, next) =
                after.split_at(after.len().min(u32::from_be_bytes([a, b, c, d]) as usize));
            log.extend(text);
            rest = next;
        }
        String::from_utf8_lossy(&log).into_owned()
    }

    async fn is_outdated(&self, spec: &Spec, join: &JoinString) -> anyhow::Result<bool> {
        let found = self.inspect(&name_of(join.instance)).await?;
        Ok(found
            .is_some_and(|found| found.config.label(SETUP_LABEL) != Some(&self.setup(spec, join))))
    }

    async fn describe(&self, id: InstanceId) -> anyhow::Result<Spec> {
        let found = self.inspect(&name_of(id)).await?;
        found.context(REMOVED)?.spec()
    }

    async fn take_snapshot(&self, of: InstanceId, snapshot: InstanceId) -> anyhow::Result<()> {
        self.save(of, snapshot).await
    }

    async fn snapshots(&self) -> anyhow::Result<Vec<InstanceId>> {
        Ok(self.saved().await?.into_iter().map(|it| it.0).collect())
    }

    async fn remove_snapshot(&self, snapshot: InstanceId) -> anyhow::Result<()> {
        self.discard(snapshot).await
    }
}

impl Info {
    fn check_runtime(&self, runtime: &str) -> anyhow::Result<()> {
        // Podman takes the field and passes over it.
        let own = self.default_runtime.as_deref().unwrap_or_default();
        ensure!(
            self.buildah_version.is_none() || own == runtime,
            "--launcher-runtime is {runtime}, but Podman runs every container with {own}; start its service with `podman --runtime {runtime}`"
        );
        let known: Vec<_> = self.runtimes.iter().flatten().map(|it| &**it.0).collect();
        // containerd finds a shim, such as io.containerd.runsc.v1, by its name alone.
        ensure!(
            own == runtime || known.contains(&runtime) || runtime.starts_with("io.containerd."),
            "--launcher-runtime is {runtime}, but the engine has only {}",
            known.join(", ")
        );
        Ok(())
    }
}

//! Sandboxes as pods.
//!
//! An instance has up to three objects, all of one name. Its claim lasts as long as it does. Its
//! Secret and its pod last from a start to a stop, so a Secret without a pod means that the pod was
//! taken away.

mod api;
mod manifests;
mod metadata;
mod status;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Event, HostAlias, PersistentVolumeClaim, Pod, Secret};
use kube::api::{ListParams, LogParams, ObjectMeta};
use towline_shared::{ApiError, InstanceId, Reason, TunnelAddress};

use self::api::Objects;
use super::engine::{Container, Engine, Listed, MAX_LAST_WORDS, Run, State, name_of};
use super::spec::Spec;
use crate::settings::launcher::Settings;

/// How long the cluster may take to clear away a claim, or a pod after its grace period.
const TEARDOWN: Duration = Duration::from_secs(60);
/// The most bytes of a log that `last_words` reads.
const MAX_LOG: i64 = 256 * 1024;

pub(super) struct Kubernetes {
    name: String,
    /// Tells this registry's objects from any other's.
    mark: String,
    settings: Settings,
    pods: Objects<Pod>,
    secrets: Objects<Secret>,
    claims: Objects<PersistentVolumeClaim>,
    events: Objects<Event>,
}

impl Kubernetes {
    pub(super) async fn connect(settings: &Settings, mark: String) -> anyhow::Result<Self> {
        let own = &settings.kubernetes;
        let client = api::connect(own.launcher_kubeconfig.as_deref()).await?;
        let namespace = own.launcher_namespace.as_deref();
        let namespace = namespace.unwrap_or(client.default_namespace());
        let engine = Self {
            name: format!("kubernetes {namespace}"),
            mark,
            settings: settings.clone(),
            pods: Objects::new(&client, namespace),
            secrets: Objects::new(&client, namespace),
            claims: Objects::new(&client, namespace),
            events: Objects::new(&client, namespace),
        };
        let listed = engine.list().await;
        listed.with_context(|| format!("cannot launch pods in the namespace {namespace}"))?;
        Ok(engine)
    }

    /// One that is being deleted does not count.
    async fn has_claim(&self, name: &str) -> anyhow::Result<bool> {
        let claim = self.claims.get(name).await?;
        Ok(claim.is_some_and(|claim| claim.metadata.deletion_timestamp.is_none()))
    }

    /// Whether it has a claim now. One from before `--launcher-volume-size` was unset still counts.
    async fn provide_claim(&self, name: &str, metadata: ObjectMeta) -> anyhow::Result<bool> {
        if self.has_claim(name).await? {
            return Ok(true);
        }
        let Some(size) = self.settings.kubernetes.launcher_volume_size else {
            return Ok(false);
        };
        let is_gone = self.claims.goes_within(name, TEARDOWN).await?;
        ensure!(is_gone, "its last volume claim is still being deleted");
        let claim = manifests::claim(metadata, size, &self.settings)?;
        self.claims.create(&claim).await?;
        Ok(true)
    }

    /// Returns once the pod has gone, and with it its hold on its name and its volume.
    async fn end_pod(&self, name: &str) -> anyhow::Result<()> {
        let grace = self.settings.stop_seconds();
        self.pods.delete(name, Some(grace)).await?;
        let limit = self.settings.launcher_stop_timeout + TEARDOWN;
        let is_gone = self.pods.goes_within(name, limit).await?;
        ensure!(is_gone, "its pod does not end; its node may be down");
        Ok(())
    }

    async fn state_without_pod(&self, name: &str) -> anyhow::Result<State> {
        Ok(
            match tokio::try_join!(self.has_claim(name), self.secrets.get(name))? {
                (false, _) => State::Missing,
                (true, Some(_)) => State::Interrupted,
                (true, None) => State::Ended("it was stopped".to_owned()),
            },
        )
    }

    /// `reason`, with what the events about the pod and its claim add to it.
    async fn explain(&self, name: &str, pod: &Pod, reason: String) -> String {
        let fields = format!("involvedObject.name={name},type=Warning");
        let warnings = self
            .events
            .list(ListParams::default().fields(&fields))
            .await;
        let warnings = warnings.unwrap_or_default();
        match status::latest_warning(pod, &warnings) {
            Some(warning) => format!("{reason}: {warning}"),
            None => reason,
        }
    }
}

#[async_trait]
impl Engine for Kubernetes {
    fn name(&self) -> &str {
        &self.name
    }

    fn check(&self, spec: &Spec) -> Result<(), ApiError> {
        let refuse = |message: String| Err(ApiError::new(Reason::NotSupported, message));
        manifests::user(spec)?;
        let [_, _, processes] = self.settings.allowances();
        if spec.processes != processes.default {
            return refuse("Kubernetes has no limit on processes for one pod; leave out runtime_spec.processes".to_owned());
        }
        let is_printable = |name: &&String| name.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        match spec.environment.keys().find(|name| !is_printable(name)) {
            Some(name) => refuse(format!(
                "on Kubernetes a name in env_vars must be printable ASCII, and {name:?} is not"
            )),
            None => Ok(()),
        }
    }

    fn why_no_stop(&self) -> Option<&'static str> {
        let has_claims = self.settings.kubernetes.launcher_volume_size.is_some();
        (!has_claims)
            .then_some("a pod's files end with it, unless the frontend has --launcher-volume-size")
    }

    fn why_no_snapshot(&self) -> Option<&'static str> {
        Some("Kubernetes cannot take a snapshot of a pod's files")
    }

    fn why_no_isolation(&self) -> Option<&str> {
        (!self.settings.kubernetes.launcher_enforced_policies).then_some(
            "on Kubernetes that needs a NetworkPolicy, and the operator has not said that those are enforced: see --launcher-enforced-policies",
        )
    }

    async fn why_no_stop_of(&self, id: InstanceId) -> anyhow::Result<Option<&'static str>> {
        let pod = self.pods.get(&name_of(id)).await?;
        let lacks_claim = pod.is_some_and(|pod| !status::has_claim(&pod));
        Ok(lacks_claim
            .then_some("it was launched without a volume claim, so a stop would lose its files"))
    }

    async fn start(&self, container: &Container<'_>) -> anyhow::Result<Run> {
        if let Some(why) = self
            .why_no_isolation()
            .filter(|_| container.spec.is_isolated)
        {
            bail!("network = none cannot be honoured: {why}");
        }
        let name = name_of(container.join.instance);
        let metadata = metadata::describe(container, &self.mark);
        let secret = manifests::secret(metadata.clone(), container.spec, container.join);
        let (old_pod, old_secret) =
            tokio::try_join!(self.pods.get(&name), self.secrets.get(&name))?;
        let has_secret = old_secret
            .as_ref()
            .is_some_and(|old| old.data == secret.data);
        if let Some(pod) = old_pod {
            let is_wanted = has_secret && pod.metadata.deletion_timestamp.is_none();
            match status::state(&pod) {
                State::Running(run) | State::Waiting { run, .. } if is_wanted => return Ok(run),
                _ => self.end_pod(&name).await?,
            }
        }
        let has_claim = self.provide_claim(&name, metadata.clone()).await?;
        if !has_secret {
            if old_secret.is_some() {
                self.secrets.delete(&name, None).await?;
            }
            self.secrets.create(&secret).await?;
        }
        let mut pod = manifests::pod(metadata, container.spec, has_claim, &self.settings)?;
        if let Some(spec) = pod.spec.as_mut().filter(|_| container.spec.is_isolated) {
            spec.host_aliases = Some(aliases_of(&container.join.address).await?);
        }
        let pod = self.pods.create(&pod).await?;
        pod.metadata.uid.context("its pod has no UID")
    }

    async fn stop(&self, id: InstanceId) -> anyhow::Result<()> {
        let name = name_of(id);
        self.end_pod(&name).await?;
        self.secrets.delete(&name, None).await
    }

    async fn remove(&self, id: InstanceId) -> anyhow::Result<()> {
        let name = name_of(id);
        tokio::try_join!(
            self.pods.delete_if_marked(&name, &self.mark, Some(1)),
            self.secrets.delete_if_marked(&name, &self.mark, None),
            self.claims.delete_if_marked(&name, &self.mark, None),
        )?;
        Ok(())
    }

    async fn list(&self) -> anyhow::Result<Vec<Listed>> {
        let ours = || ListParams::default().labels(&metadata::selector(&self.mark));
        let (claims, secrets, others, running) = tokio::try_join!(
            self.claims.list_metadata(ours()),
            self.secrets.list_metadata(ours()),
            self.pods
                .list_metadata(ours().fields("status.phase!=Running")),
            self.pods
                .list_metadata(ours().fields("status.phase=Running")),
        )?;
        let mut found = HashMap::new();
        for (objects, is_running) in [
            (claims, false),
            (secrets, false),
            (others, false),
            (running, true),
        ] {
            let instances = objects.iter().filter_map(metadata::instance_of);
            found.extend(instances.map(|instance| (instance, is_running)));
        }
        let listed = found.into_iter().map(|(instance, is_running)| Listed {
            instance,
            is_running,
        });
        Ok(listed.collect())
    }

    async fn state(&self, id: InstanceId) -> anyhow::Result<State> {
        let name = name_of(id);
        let Some(pod) = self.pods.get(&name).await? else {
            return self.state_without_pod(&name).await;
        };
        Ok(match status::state(&pod) {
            State::Waiting { run, reason } if status::is_unexplained(&pod) => {
                let reason = self.explain(&name, &pod, reason).await;
                State::Waiting { run, reason }
            }
            State::Interrupted if !self.has_claim(&name).await? => State::Missing,
            other => other,
        })
    }

    /// A claim does not show whether it was ever used, and an empty one does no harm.
    async fn has_run(&self, id: InstanceId) -> anyhow::Result<bool> {
        self.has_claim(&name_of(id)).await
    }

    async fn last_words(&self, id: InstanceId) -> String {
        let name = name_of(id);
        let read = async {
            let pod = self.pods.get(&name).await.ok()??;
            let options = LogParams {
                container: Some(status::last_to_run(&pod)?.to_owned()),
                tail_lines: Some(5),
                limit_bytes: Some(MAX_LOG),
                ..LogParams::default()
            };
            self.pods.log(&name, &options).await.ok()
        };
        let log = read.await.unwrap_or_default();
        let tail = &log[log.len().saturating_sub(MAX_LAST_WORDS)..];
        String::from_utf8_lossy(tail).trim().to_owned()
    }
}

/// The lines of `/etc/hosts` by which a pod finds the frontend with no DNS, which could carry data out.
async fn aliases_of(frontend: &str) -> anyhow::Result<Vec<HostAlias>> {
    let TunnelAddress { host, port, .. } = frontend.parse().map_err(anyhow::Error::msg)?;
    if host.parse::<std::net::IpAddr>().is_ok() {
        return Ok(Vec::new());
    }
    let addresses = tokio::net::lookup_host((&*host, port)).await;
    let addresses = addresses.with_context(|| format!("cannot resolve {host} for its pod"))?;
    let alias = |address: std::net::SocketAddr| HostAlias {
        ip: address.ip().to_string(),
        hostnames: Some(vec![host.to_ascii_lowercase()]),
    };
    Ok(addresses.map(alias).collect())
}

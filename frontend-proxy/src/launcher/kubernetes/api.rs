//! The calls to the API server, about the objects of one kind in one namespace.

use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::AsyncReadExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, LogParams, ObjectMeta, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use crate::launcher::engine::{REGISTRY_LABEL, Unreachable};

/// For each of connecting, sending and the next piece of an answer.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Between looks at an object that is being deleted.
const POLL: Duration = Duration::from_millis(250);
/// The objects in one answer to a listing.
const PAGE: u32 = 500;

pub(super) async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let mut config = match kubeconfig {
        Some(file) => {
            let read = async {
                let options = KubeConfigOptions::default();
                Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await
            };
            let config = read.await;
            config.with_context(|| format!("cannot use the kubeconfig {}", file.display()))?
        }
        None => Config::infer()
            .await
            .map_err(|error| anyhow!("{error}; name a file with --launcher-kubeconfig"))?,
    };
    config.connect_timeout = Some(TIMEOUT);
    config.write_timeout = Some(TIMEOUT);
    config.read_timeout = Some(TIMEOUT);
    Ok(Client::try_from(config)?)
}

pub(super) struct Objects<K>(Api<K>);

impl<K> Objects<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    pub(super) fn new(client: &Client, namespace: &str) -> Self {
        Self(Api::namespaced(client.clone(), namespace))
    }

    pub(super) async fn get(&self, name: &str) -> anyhow::Result<Option<K>> {
        self.0.get_opt(name).await.map_err(plain)
    }

    pub(super) async fn create(&self, object: &K) -> anyhow::Result<K> {
        let options = PostParams::default();
        let created = self.0.create(&options, object).await.map_err(plain);
        created.with_context(|| format!("cannot create its {}", K::kind(&())))
    }

    /// Only begins the deletion of a pod, or of a claim that is in use.
    pub(super) async fn delete(
        &self,
        name: &str,
        grace_seconds: Option<u32>,
    ) -> anyhow::Result<()> {
        let options = DeleteParams {
            grace_period_seconds: grace_seconds,
            ..DeleteParams::default()
        };
        self.0.delete_opt(name, &options).await.map_err(plain)?;
        Ok(())
    }

    /// The same, if its registry's label is `mark`.
    pub(super) async fn delete_if_marked(
        &self,
        name: &str,
        mark: &str,
        grace_seconds: Option<u32>,
    ) -> anyhow::Result<()> {
        let found = self.0.get_metadata_opt(name).await.map_err(plain)?;
        let label = found.and_then(|found| found.metadata.labels?.remove(REGISTRY_LABEL));
        match label.as_deref() == Some(mark) {
            true => self.delete(name, grace_seconds).await,
            false => Ok(()),
        }
    }

    /// Waits for the end of a deletion.
    pub(super) async fn goes_within(&self, name: &str, limit: Duration) -> anyhow::Result<bool> {
        let deadline = Instant::now() + limit;
        while self
            .0
            .get_metadata_opt(name)
            .await
            .map_err(plain)?
            .is_some()
        {
            if Instant::now() > deadline {
                return Ok(false);
            }
            sleep(POLL).await;
        }
        Ok(true)
    }

    /// For a selection that is known to be small.
    pub(super) async fn list(&self, selection: ListParams) -> anyhow::Result<Vec<K>> {
        let page = self.0.list(&selection.limit(PAGE)).await;
        Ok(page.map_err(plain)?.items)
    }

    pub(super) async fn list_metadata(
        &self,
        selection: ListParams,
    ) -> anyhow::Result<Vec<ObjectMeta>> {
        let (mut selection, mut found) = (selection.limit(PAGE), Vec::new());
        loop {
            let page = self.0.list_metadata(&selection).await.map_err(plain)?;
            found.extend(page.items.into_iter().map(|object| object.metadata));
            match page.metadata.continue_ {
                Some(token) if !token.is_empty() => selection = selection.continue_token(&token),
                _ => return Ok(found),
            }
        }
    }
}

impl Objects<Pod> {
    pub(super) async fn log(&self, name: &str, options: &LogParams) -> anyhow::Result<Vec<u8>> {
        let stream = self.0.log_stream(name, options).await.map_err(plain)?;
        let mut log = Vec::new();
        std::pin::pin!(stream).read_to_end(&mut log).await?;
        Ok(log)
    }
}

/// The server's own sentence. kube's error has the whole answer in `Debug` form, twice.
fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        // A conflict is one over a quota's count, and not a name that is taken.
        kube::Error::Api(status)
            if matches!(status.code, 429 | 500 | 502..=504) || status.reason == "Conflict" =>
        {
            Unreachable(status.message).into()
        }
        kube::Error::Api(status) => anyhow!("{}", status.message),
        kube::Error::HyperError(_) | kube::Error::Service(_) => {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            Unreachable(format!("no answer from the Kubernetes API server: {cause}")).into()
        }
        other => anyhow!("{other}"),
    }
}

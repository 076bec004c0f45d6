//! `create`: one instance however often the request is sent, and the wait until its sandbox runs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use towline_shared::InstanceId;
use towline_shared::api::gateway::Gateway;
use towline_shared::api::header::IDEMPOTENCY_KEY;
use towline_shared::api::instances::{self, Instance, InstanceStatus, Joined, NewInstance};
use towline_shared::api::{Reason, Ttl, templates};
use towline_shared::units::{parse_duration, show_duration};
use uuid::Uuid;

use super::gateway::Grant;
use super::instances::print_join;
use super::launch::{self, Container, Source};
use crate::client::{Client, ConnectionError, Received, RetryPolicy, field, has_reason};
use crate::options::parse_pair;
use crate::output::{self, Format};

/// Between looks at the status, which is a tenth of the wait so far.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Create {
    /// What other commands will call it. Without one, they take its ID
    name: Option<String>,
    /// Delete it after this long, such as 90m
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    ttl: Option<Duration>,
    /// Names are unique within a namespace
    #[arg(long)]
    namespace: Option<String>,
    /// A label to find it by. May be repeated
    #[arg(short, long, value_parser = parse_pair, value_name = "KEY=VALUE")]
    label: Vec<(String, String)>,
    #[command(flatten)]
    retry: RetryPolicy,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    container: Container,
    /// How long to wait until it runs
    #[arg(long, default_value = "15m", value_parser = parse_duration, value_name = "TIME", requires = "source")]
    timeout: Duration,
    /// Do not wait until it runs
    #[arg(long, requires = "source", conflicts_with = "timeout")]
    no_wait: bool,
    #[command(flatten)]
    grant: Grant,
    /// Give it none of the gateway that its template or snapshot has
    #[arg(long, conflicts_with = "grant", help_heading = "Gateway")]
    no_gateway: bool,
}

impl Create {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let is_current = has_templates(client).await?;
        let gateway = (self.grant.asked()).or(self.no_gateway.then(Gateway::default));
        let newer = launch::newer_option(&self.source, &self.container);
        let newer = newer.or(gateway.as_ref().map(|_| "the gateway's options"));
        if !is_current && let Some(option) = newer {
            bail!("this frontend would ignore {option}; upgrade it, or leave that out");
        }
        let is_launch = self.source.is_given();
        let body = NewInstance {
            name: self.name.clone(),
            namespace: self.namespace,
            labels: Some(BTreeMap::from_iter(self.label)),
            ttl: self.ttl.map(Ttl),
            gateway,
            ..launch::request(self.source, self.container)?
        };
        let answer = send(client, &body, is_current.then_some(self.retry)).await?;
        let id = answer.get(field!(Joined.instance_id))?;
        refuse_ignored(client, id, &answer).await?;
        let name = self.name.unwrap_or(id.to_string());
        if !is_launch {
            let (join, done) = (answer.get(field!(Joined.join))?, format!("Created {name}."));
            return print_join(format, answer.json(), &join, &done);
        }
        // Before the wait, since the instance stays however that ends.
        format.print(answer.json(), &id.to_string())?;
        if self.no_wait {
            return Ok(());
        }
        let wait = until_running(client, id, self.retry);
        let outcome = tokio::time::timeout(self.timeout, wait).await;
        let late = || format!("it was not running within {}", show_duration(self.timeout));
        (outcome.with_context(late).flatten())
            .with_context(|| format!("{name} was created, and stays until it is deleted"))
    }
}

/// Templates came with `Idempotency-Key`, which an older frontend ignores without a word.
async fn has_templates(client: &Client) -> anyhow::Result<bool> {
    match client.call(templates::LIST).send().await {
        Err(error) if error.is::<ConnectionError>() => Err(error),
        Err(error) => Ok(!has_reason(&error, Reason::RouteNotFound)),
        Ok(_) => Ok(true),
    }
}

async fn send(
    client: &Client,
    body: &NewInstance,
    policy: Option<RetryPolicy>,
) -> anyhow::Result<Received<Joined>> {
    let (key, mut retry) = (Uuid::new_v4(), policy.map(RetryPolicy::start));
    loop {
        let call = client.call(instances::CREATE).header(IDEMPOTENCY_KEY, key);
        match (call.json(body).slow().answer().await, &mut retry) {
            (Err(error), Some(retry)) => retry.wait_after(error, 0).await?,
            (answer, _) => return answer,
        }
    }
}

/// An instance that is not what was asked for is deleted.
async fn refuse_ignored(
    client: &Client,
    id: InstanceId,
    answer: &Received<Joined>,
) -> anyhow::Result<()> {
    let ignored = answer.get(field!(Joined.ignored)).unwrap_or_default();
    if ignored.is_empty() {
        return Ok(());
    }
    let problem = format!("the frontend ignored {}", ignored.join(", "));
    let delete = client.call_at(instances::DELETE, &[&id.to_string()]);
    let deleted = delete.slow().answer().await;
    deleted.with_context(|| format!("{problem}, and {id} could not be deleted again"))?;
    bail!("{problem}, so the instance was deleted again; upgrade the frontend, or leave that out")
}

async fn until_running(client: &Client, id: InstanceId, policy: RetryPolicy) -> anyhow::Result<()> {
    let (began, mut retry) = (Instant::now(), policy.start());
    loop {
        let instance = match client.describe(id).await {
            Ok(instance) => instance,
            Err(error) => {
                retry.wait_after(error, 0).await?;
                continue;
            }
        };
        retry = policy.start();
        let stops_when_idle = instance.get(field!(Instance.idle_stop))?.is_some();
        match instance.get(field!(Instance.status)) {
            Ok(InstanceStatus::Running) => return Ok(()),
            Ok(InstanceStatus::Stopped) if stops_when_idle => return Ok(()),
            Ok(InstanceStatus::Stopped) => bail!("it was stopped"),
            Ok(InstanceStatus::Failed) => {
                let cause = &instance.json()[field!(Instance.status_reason).name];
                bail!("it failed: {}", output::text(cause))
            }
            _ => {}
        }
        tokio::time::sleep((began.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

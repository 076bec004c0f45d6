//! From a started container to a running instance. All of it can be repeated, so a frontend that
//! restarts takes it up from the top.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use axum::body::Body;
use http::Request;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};
use towline_shared::limits::MAX_HEAD_SIZE;
use towline_shared::tunnel::handshake::Feature;
use towline_shared::units::show_duration;
use towline_shared::{InstanceId, body};

use super::spec::Boot;
use crate::auth::Caller;
use crate::fleet::Fleet;
use crate::tunnels::Line;

const RETRY: Duration = Duration::from_millis(100);

impl Boot {
    /// Returns once the commands have started and the port accepts.
    pub(super) async fn run(
        &self,
        fleet: &Arc<Fleet>,
        id: InstanceId,
        limit: Duration,
    ) -> anyhow::Result<()> {
        let (caller, deadline) = (Arc::new(Caller::frontend()), Instant::now() + limit);
        let limit = show_duration(limit);
        let joined = || fleet.lease(&caller, id, Feature::EXEC, Line::Ordinary);
        if persist(deadline, joined).await.is_none() {
            bail!("its executor did not join within {limit}");
        }
        for (number, command) in self.commands.iter().enumerate() {
            match persist(deadline, || start(fleet, &caller, id, number, command)).await {
                Some(None) => {}
                Some(Some(refusal)) => {
                    bail!("runtime_spec.cmds[{number}] did not start: {refusal}")
                }
                None => bail!("runtime_spec.cmds[{number}] did not start within {limit}"),
            }
        }
        if let Some(port) = self.port {
            let target = format!("/raw/tcp?port={port}");
            if persist(deadline, || {
                fleet.open(&caller, id, Feature::PORTS, &target)
            })
            .await
            .is_none()
            {
                bail!("the startup probe failed: port {port} did not accept within {limit}");
            }
        }
        Ok(())
    }
}

/// The first success before `deadline`.
async fn persist<T, E, F: Future<Output = Result<T, E>>>(
    deadline: Instant,
    attempt: impl Fn() -> F,
) -> Option<T> {
    loop {
        if let Ok(success) = timeout_at(deadline, attempt()).await.ok()? {
            return Some(success);
        }
        timeout_at(deadline, sleep(RETRY)).await.ok()?;
    }
}

/// The executor's refusal, if it gives one. An error means that no answer came.
async fn start(
    fleet: &Fleet,
    caller: &Caller,
    id: InstanceId,
    number: usize,
    command: &[String],
) -> anyhow::Result<Option<String>> {
    let request = Request::post("/processes")
        .header(CONTENT_TYPE, "application/json")
        .header("idempotency-key", format!("runtime_spec.cmds[{number}]"))
        .body(Body::from(json!({"command": command}).to_string()))?;
    let lease = fleet
        .lease(caller, id, Feature::EXEC, Line::Ordinary)
        .await?;
    let (head, answer) = lease.send(request).await?.into_parts();
    let answer: Value =
        body::parse_json(&body::read(Body::new(answer), MAX_HEAD_SIZE as u64).await?)?;
    let message = answer["message"].as_str().unwrap_or(head.status.as_str());
    Ok((!head.status.is_success()).then(|| message.to_owned()))
}

//! From a started container to a running instance. All of it can be repeated, so a frontend that
//! restarts takes it up from the top.

use std::time::Duration;

use anyhow::bail;
use http::HeaderMap;
use tokio::time::{Instant, sleep, timeout_at};
use towline_shared::api::ErrorBody;
use towline_shared::api::agent::HEALTH;
use towline_shared::api::header::IDEMPOTENCY_KEY;
use towline_shared::api::ports::{RAW_TCP, RawTcp};
use towline_shared::api::process::{Command, START, Spec, Started};
use towline_shared::units::show_duration;

use super::spec::Boot;
use crate::sandbox::Sandbox;

const RETRY: Duration = Duration::from_millis(100);

impl Boot {
    pub(super) async fn joined(sandbox: &Sandbox) {
        while sandbox.wait_for(&HEALTH).await.is_err() {
            sleep(RETRY).await;
        }
    }

    /// Returns once the commands have started and the port accepts.
    pub(super) async fn run(&self, sandbox: &Sandbox, limit: Duration) -> anyhow::Result<()> {
        let deadline = Instant::now() + limit;
        let limit = show_duration(limit);
        if timeout_at(deadline, Self::joined(sandbox)).await.is_err() {
            bail!("its executor did not join within {limit}");
        }
        for (number, command) in self.commands.iter().enumerate() {
            match persist(deadline, || start(sandbox, number, command)).await {
                Some(Ok(_)) => {}
                Some(Err(ErrorBody { message, .. })) => {
                    bail!("runtime_spec.cmds[{number}] did not start: {message}")
                }
                None => bail!("runtime_spec.cmds[{number}] did not start within {limit}"),
            }
        }
        if let Some(port) = self.port {
            let probe = RawTcp {
                host: None,
                port: port.get(),
            };
            if persist(deadline, || sandbox.open(&RAW_TCP, &probe))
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

/// The process, or the executor's refusal. The outer error means that no answer came.
async fn start(
    sandbox: &Sandbox,
    number: usize,
    command: &[String],
) -> anyhow::Result<Result<Started, ErrorBody>> {
    let mut headers = HeaderMap::new();
    headers.insert(
        IDEMPOTENCY_KEY,
        format!("runtime_spec.cmds[{number}]").try_into()?,
    );
    let spec = Spec {
        command: Some(Command::Arguments(command.to_vec())),
        ..Spec::default()
    };
    Ok(sandbox.call(&START, &[], &(), headers, &spec).await?)
}

//! What the engine says of a container or an image.

use std::collections::BTreeMap;

use anyhow::Context;
use jiff::Timestamp;
use serde::Deserialize;
use towline_shared::limits::MB;

use super::container::JOIN_FOLDER;
use crate::launcher::engine::State;
use crate::launcher::spec::{Boot, Spec};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Inspected {
    pub(super) config: Config,
    state: Status,
    host_config: Limits,
    mounts: Option<Vec<Mount>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct InspectedImage {
    pub(super) id: String,
    pub(super) config: Option<Config>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Config {
    image: Option<String>,
    pub(super) user: Option<String>,
    cmd: Option<Vec<String>>,
    pub(super) healthcheck: Option<serde::de::IgnoredAny>,
    pub(super) labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Status {
    status: String,
    exit_code: i64,
    #[serde(rename = "OOMKilled", default)]
    oom_killed: bool,
    started_at: String,
    finished_at: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Limits {
    cpu_period: Option<u64>,
    cpu_quota: Option<u64>,
    memory: Option<u64>,
    pids_limit: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Mount {
    r#type: String,
    destination: String,
}

/// Whether a container in this state has processes.
pub(super) fn is_running(status: &str) -> bool {
    matches!(status, "running" | "paused" | "restarting" | "stopping")
}

/// The engine is on this host.
fn is_before_boot(time: Timestamp) -> bool {
    time.as_second() < Timestamp::now().as_second() - rustix::system::sysinfo().uptime
}

impl Config {
    pub(super) fn label(&self, name: &str) -> Option<&str> {
        self.labels.as_ref()?.get(name).map(String::as_str)
    }
}

impl Inspected {
    pub(super) fn run(&self) -> String {
        self.state.started_at.clone()
    }

    pub(super) fn has_run(&self) -> bool {
        let start = self.state.started_at.parse::<Timestamp>();
        start.is_ok_and(|start| start > Timestamp::UNIX_EPOCH)
    }

    pub(super) fn status(&self) -> &str {
        &self.state.status
    }

    /// `watched_since` is the time since which the engine has been seen to stay up.
    pub(super) fn state(&self, watched_since: Option<Timestamp>) -> State {
        let end = self.state.finished_at.parse::<Timestamp>().ok();
        let was_watched = watched_since.is_some() && watched_since <= end;
        match (self.status(), self.state.exit_code) {
            (status, _) if is_running(status) => State::Running(self.run()),
            ("removing", _) => State::Missing,
            // After a power cut Podman forgets that it ran, and Docker has no exit code for it.
            ("created" | "configured" | "initialized", _) | (_, 255 | -1) => State::Interrupted,
            // An engine or a host that shuts down sends SIGTERM.
            (_, 0 | 143) if !was_watched => State::Interrupted,
            // Or SIGKILL, to one that was slow.
            (_, 137) if self.state.started_at.parse().is_ok_and(is_before_boot) => {
                State::Interrupted
            }
            // Docker's flag stays set after any child was killed for memory.
            (_, 137) if self.state.oom_killed => {
                State::Ended("its container ran out of memory".to_owned())
            }
            (_, code) => State::Ended(format!("its container exited with code {code}")),
        }
    }

    /// The paths of the volumes that its image declares, outer ones first.
    pub(super) fn volumes(&self) -> Vec<&str> {
        let mounts = self.mounts.iter().flatten();
        let volumes = mounts.filter(|it| it.r#type == "volume" && it.destination != JOIN_FOLDER);
        let mut paths: Vec<_> = volumes.map(|it| it.destination.as_str()).collect();
        paths.sort_unstable();
        paths
    }

    /// For a container that has its settings on its command line. Its environment is left out, since
    /// a snapshot's image holds that.
    pub(super) fn spec(&self) -> anyhow::Result<Spec> {
        let flag = |name: &str| {
            let mut all = self.config.cmd.iter().flatten();
            all.find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        let image = self.config.image.as_deref().unwrap_or_default().parse();
        let limits = &self.host_config;
        let quota = limits.cpu_quota.unwrap_or_default().saturating_mul(1000);
        let cpu = quota.checked_div(limits.cpu_period.unwrap_or_default());
        let workspace = flag("--workspace").context("it has no workspace")?;
        Ok(Spec {
            image: image.map_err(anyhow::Error::msg)?,
            user: self.config.user.clone().filter(|user| !user.is_empty()),
            cpu: cpu.unwrap_or_default().try_into()?,
            memory: (limits.memory.unwrap_or_default() / MB).try_into()?,
            processes: limits.pids_limit.unwrap_or_default().max(0).try_into()?,
            workspace: workspace.into(),
            environment: BTreeMap::new(),
            agent: flag("--agent"),
            protocol: flag("--agent-protocol"),
            boot: Boot::default(),
            is_isolated: false,
            switches_users: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_end_that_the_engine_or_its_host_caused_is_an_interruption() {
        let [before, after] = ["2020", "2040"].map(|year| format!("{year}-01-01T00:00:00Z"));
        let ended = |cause: &str| State::Ended(format!("its container {cause}"));
        for (status, code, end, expected) in [
            ("exited", 0, &after, ended("exited with code 0")),
            ("stopped", 1, &before, ended("exited with code 1")),
            ("exited", 137, &before, ended("ran out of memory")),
            ("exited", 0, &before, State::Interrupted),
            ("exited", 255, &after, State::Interrupted),
            ("created", 0, &after, State::Interrupted),
            ("paused", 0, &before, State::Running("then".to_owned())),
        ] {
            let state = json!({
                "Status": status, "ExitCode": code, "OOMKilled": true, "StartedAt": "then", "FinishedAt": end,
            });
            let found = json!({"Config": {}, "HostConfig": {}, "State": state});
            let found: Inspected = serde_json::from_value(found).unwrap();
            let watched_since = "2030-01-01T00:00:00Z".parse().ok();
            assert_eq!(found.state(watched_since), expected, "{status} {code}");
        }
    }
}

//! A container as the engine is asked for it.

use std::collections::HashMap;

use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, Mount, MountType};
use towline_shared::JoinString;
use towline_shared::limits::MB;

use super::settings::Settings;
use super::spec::Spec;

/// Towline's own directory in a container.
pub(super) const HOME: &str = "/.towline";
pub(super) const DATA: &str = "/.towline/data";
const EXECUTOR: &str = "/.towline/towline-executor";

/// In microseconds. A quota, unlike a count of cores, may exceed what the host has.
const CPU_PERIOD: i64 = 100_000;

pub(super) fn describe(
    spec: &Spec,
    join: &JoinString,
    labels: HashMap<String, String>,
    settings: &Settings,
) -> ContainerCreateBody {
    // What the caller chose stays off the command line, where `pkill -f` in the sandbox would match it.
    let join = join.encode();
    let own = [
        ("TOWLINE_JOIN", Some(&*join)),
        ("TOWLINE_WORKSPACE", spec.workspace.to_str()),
        ("TOWLINE_AGENT", spec.agent.as_deref()),
        ("TOWLINE_AGENT_PROTOCOL", spec.protocol.as_deref()),
    ];
    let mut variables = spec.environment.clone();
    variables.extend(
        own.into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))),
    );
    let variables = variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    let executor = Mount {
        typ: Some(MountType::BIND),
        source: Some(settings.launcher_executor.display().to_string()),
        target: Some(EXECUTOR.to_owned()),
        read_only: Some(true),
        ..Mount::default()
    };
    let memory = i64::from(spec.memory) * MB as i64;
    ContainerCreateBody {
        image: Some(spec.image.to_string()),
        user: spec.user.clone(),
        entrypoint: Some(vec![EXECUTOR.to_owned()]),
        cmd: Some(vec![format!("--data-dir={DATA}")]),
        env: Some(variables.collect()),
        labels: Some(labels),
        // The image's directory, signal and health check are those of a program that is not run.
        working_dir: Some("/".to_owned()),
        stop_signal: Some("SIGTERM".to_owned()),
        healthcheck: Some(HealthConfig {
            test: Some(vec!["NONE".to_owned()]),
            ..HealthConfig::default()
        }),
        host_config: Some(HostConfig {
            mounts: Some(vec![executor]),
            network_mode: settings.launcher_network.clone(),
            cpu_period: Some(CPU_PERIOD),
            cpu_quota: Some(CPU_PERIOD * i64::from(spec.cpu) / 1000),
            memory: Some(memory),
            // Memory and swap together, so no swap.
            memory_swap: Some(memory),
            pids_limit: Some(spec.processes.into()),
            ..HostConfig::default()
        }),
        ..ContainerCreateBody::default()
    }
}

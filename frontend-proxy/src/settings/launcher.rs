//! The launcher's settings.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use towline_shared::limits::MB;
use towline_shared::units::{parse_duration, parse_size};

use crate::image::Pattern;

const PROCESSES: u32 = 1024;
const MAX_PROCESSES: u32 = 4096;

#[derive(Debug, Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Launcher")]
pub(crate) struct Settings {
    /// What starts containers: a Docker or Podman socket, unix:///PATH, or `kubernetes`
    #[arg(long, value_parser = parse_target, value_name = "URL")]
    pub(crate) launcher: Option<Target>,
    /// A TOML file of named launch settings. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    pub(crate) launcher_templates: Option<PathBuf>,
    /// The images that tenants may name, with * for any text, such as python:3.*,registry.example.com/acme/*
    /// [default: any]
    #[arg(long, value_delimiter = ',', value_name = "PATTERNS")]
    pub(crate) launcher_images: Vec<Pattern>,
    /// A Docker credentials file for pulls, such as ~/.docker/config.json. It needs --launcher-images
    #[arg(long, value_name = "FILE")]
    pub(crate) launcher_credentials: Option<PathBuf>,
    /// The runtime that runs containers, such as runsc [default: the engine's own default]
    #[arg(long, value_name = "NAME")]
    pub(crate) launcher_runtime: Option<String>,
    /// The static executor that is mounted into each container
    #[arg(
        long,
        default_value = "/usr/lib/towline/towline-executor",
        value_name = "FILE"
    )]
    pub(crate) launcher_executor: PathBuf,
    /// The engine's network that containers join [default: the engine's own default]
    #[arg(long, value_name = "NAME")]
    pub(crate) launcher_network: Option<String>,
    /// Where the socket is made at which containers with no network reach the frontend. Frontends that
    /// share an engine need the same [default: sockets in the state directory]
    #[arg(long, value_name = "DIR")]
    pub(crate) launcher_socket_dir: Option<PathBuf>,
    /// A container's CPU, in thousandths of a core, unless it asks for another amount
    #[arg(long, default_value = "1000", value_name = "N")]
    launcher_cpu: u32,
    /// The most CPU that a container may ask for
    #[arg(long, default_value = "4000", value_name = "N")]
    launcher_max_cpu: u32,
    /// A container's memory, unless it asks for another amount
    #[arg(long, default_value = "1GB", value_parser = parse_megabytes, value_name = "SIZE")]
    launcher_memory: u32,
    /// The most memory that a container may ask for
    #[arg(long, default_value = "8GB", value_parser = parse_megabytes, value_name = "SIZE")]
    launcher_max_memory: u32,
    /// A container's processes and threads, unless it asks for another number
    #[arg(long, default_value_t = PROCESSES, value_name = "N")]
    launcher_processes: u32,
    /// The most processes and threads that a container may ask for
    #[arg(long, default_value_t = MAX_PROCESSES, value_name = "N")]
    launcher_max_processes: u32,
    /// How long the pull of an image may take
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) launcher_pull_timeout: Duration,
    /// How long a started container has to join and to pass its startup probe
    #[arg(long, default_value = "2m", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) launcher_boot_timeout: Duration,
    /// How long a container that is told to stop has before it is killed
    #[arg(long, default_value = "15s", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) launcher_stop_timeout: Duration,
    /// The time between comparisons of the engine's containers with the registry
    #[arg(long, default_value = "5s", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) launcher_interval: Duration,
    #[command(flatten)]
    pub(crate) kubernetes: super::kubernetes::Settings,
}

#[derive(Debug, Clone)]
pub(crate) enum Target {
    /// `unix:///PATH`
    Socket(String),
    Kubernetes,
}

/// What a container may have of one resource.
pub(crate) struct Allowance {
    /// In `runtime_spec`, and in the settings' names.
    pub(crate) name: &'static str,
    pub(crate) unit: &'static str,
    /// With less, the kernel refuses the limit or the executor cannot start.
    pub(crate) least: u32,
    pub(crate) default: u32,
    pub(crate) most: u32,
}

impl Settings {
    /// CPU, memory and processes.
    pub(crate) fn allowances(&self) -> [Allowance; 3] {
        [
            (
                "cpu",
                "thousandths of a core",
                10,
                self.launcher_cpu,
                self.launcher_max_cpu,
            ),
            (
                "memory",
                "MB",
                16,
                self.launcher_memory,
                self.launcher_max_memory,
            ),
            (
                "processes",
                "processes",
                16,
                self.launcher_processes,
                self.launcher_max_processes,
            ),
        ]
        .map(|(name, unit, least, default, most)| Allowance {
            name,
            unit,
            least,
            default,
            most,
        })
    }

    /// Rounded up, and so never 0, with which Kubernetes forgets a pod while its containers still run.
    pub(crate) fn stop_seconds(&self) -> u32 {
        self.launcher_stop_timeout.as_secs_f64().ceil() as u32
    }

    /// With the defaults that lie in the state directory.
    pub(crate) fn in_state_dir(mut self, state_dir: Option<PathBuf>) -> Self {
        if let (Some(Target::Socket(_)), None) = (&self.launcher, &self.launcher_socket_dir) {
            self.launcher_socket_dir = state_dir.map(|it| it.join("sockets"));
        }
        self
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        if let Some(Target::Kubernetes) = self.launcher {
            self.check_for_kubernetes()?;
        } else if let Some(flag) = self.kubernetes.any_given() {
            bail!("{flag} needs --launcher kubernetes");
        }
        if self.launcher.is_none() {
            ensure!(
                self.launcher_templates.is_none(),
                "--launcher-templates needs --launcher"
            );
            return Ok(());
        }
        ensure!(
            self.launcher_credentials.is_none() || !self.launcher_images.is_empty(),
            "--launcher-credentials needs --launcher-images, or any tenant could run any image that it opens"
        );
        for Allowance {
            name,
            unit,
            least,
            default,
            most,
        } in self.allowances()
        {
            ensure!(
                (least..=most).contains(&default),
                "--launcher-{name} is {default} {unit}; it must be at least {least}, and at most --launcher-max-{name}, which is {most}"
            );
        }
        Ok(())
    }

    fn check_for_kubernetes(&self) -> anyhow::Result<()> {
        ensure!(
            self.launcher_network.is_none(),
            "Kubernetes has no --launcher-network; confine pods with a NetworkPolicy"
        );
        ensure!(
            self.launcher_socket_dir.is_none(),
            "Kubernetes has no --launcher-socket-dir; see --launcher-enforced-policies"
        );
        ensure!(
            self.launcher_credentials.is_none(),
            "Kubernetes reads no --launcher-credentials; use --launcher-pull-secrets"
        );
        ensure!(
            (self.launcher_processes, self.launcher_max_processes) == (PROCESSES, MAX_PROCESSES),
            "Kubernetes has no --launcher-processes or --launcher-max-processes; set the kubelet's podPidsLimit"
        );
        ensure!(
            self.kubernetes.launcher_pull_secrets.is_empty() || !self.launcher_images.is_empty(),
            "--launcher-pull-secrets needs --launcher-images, or any tenant could run any image that they open"
        );
        self.kubernetes.check()
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn with(flags: &[&str]) -> Self {
        use clap::{Args, FromArgMatches};

        let command = Self::augment_args(clap::Command::new("test").no_binary_name(true));
        Self::from_arg_matches(&command.get_matches_from(flags)).expect("the flags parsed")
    }
}

fn parse_target(text: &str) -> Result<Target, &'static str> {
    match text {
        _ if text.starts_with("unix:///") => Ok(Target::Socket(text.to_owned())),
        _ if text.eq_ignore_ascii_case("kubernetes") => Ok(Target::Kubernetes),
        _ => Err("expected `kubernetes` or unix:///PATH, such as unix:///run/podman/podman.sock"),
    }
}

fn parse_megabytes(text: &str) -> Result<u32, String> {
    u32::try_from(parse_size(text)? / MB).map_err(|_| "expected a smaller size".to_owned())
}

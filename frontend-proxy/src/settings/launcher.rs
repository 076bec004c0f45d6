//! The launcher's settings.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use towline_shared::limits::MB;
use towline_shared::units::{parse_duration, parse_size};

#[derive(Debug, Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Launcher")]
pub(crate) struct Settings {
    /// The Docker or Podman socket that starts containers for runtime_spec: unix:///PATH
    #[arg(long, value_parser = parse_socket, value_name = "URL")]
    pub(crate) launcher: Option<String>,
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
    #[arg(long, default_value = "1024", value_name = "N")]
    launcher_processes: u32,
    /// The most processes and threads that a container may ask for
    #[arg(long, default_value = "4096", value_name = "N")]
    launcher_max_processes: u32,
    /// How long the pull of an image may take
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) launcher_pull_timeout: Duration,
    /// How long a started container has to join and to pass its startup probe
    #[arg(long, default_value = "2m", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) launcher_boot_timeout: Duration,
    /// The time between comparisons of the engine's containers with the registry
    #[arg(long, default_value = "5s", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) launcher_interval: Duration,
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

    pub(crate) fn check(&self) -> anyhow::Result<()> {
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
}

fn parse_socket(text: &str) -> Result<String, &'static str> {
    match text.starts_with("unix:///") {
        true => Ok(text.to_owned()),
        false => Err("expected unix:///PATH, such as unix:///run/podman/podman.sock"),
    }
}

fn parse_megabytes(text: &str) -> Result<u32, String> {
    u32::try_from(parse_size(text)? / MB).map_err(|_| "expected a smaller size".to_owned())
}

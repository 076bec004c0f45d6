//! The settings of `--launcher kubernetes`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::value_parser;
use towline_shared::limits::MB;
use towline_shared::units::parse_size;

#[derive(Debug, Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Launcher on Kubernetes")]
pub(crate) struct Settings {
    /// The cluster and the account [default: KUBECONFIG, ~/.kube/config, or else this pod's own]
    #[arg(long, value_name = "FILE")]
    pub(crate) launcher_kubeconfig: Option<PathBuf>,
    /// The namespace of the sandboxes' pods [default: the account's]
    #[arg(long, value_parser = parse_name, value_name = "NAME")]
    pub(crate) launcher_namespace: Option<String>,
    /// The image that has the static executor at the path in --launcher-executor
    #[arg(long, value_name = "IMAGE")]
    pub(crate) launcher_executor_image: Option<String>,
    /// The Secrets with which pods pull their images. This needs --launcher-images
    #[arg(long, value_delimiter = ',', value_parser = parse_name, value_name = "NAMES")]
    pub(crate) launcher_pull_secrets: Vec<String>,
    /// The size of the claim that keeps a sandbox's workspace while it is stopped [default: no claim]
    #[arg(long, value_parser = parse_volume_size, value_name = "SIZE")]
    pub(crate) launcher_volume_size: Option<u64>,
    /// That claim's storage class [default: the cluster's]
    #[arg(long, value_parser = parse_name, value_name = "NAME")]
    pub(crate) launcher_volume_class: Option<String>,
    /// The percentage of a pod's CPU limit that it reserves on its node [default: 100]
    #[arg(long, value_parser = value_parser!(u8).range(1..=100), value_name = "PERCENT")]
    pub(crate) launcher_cpu_request: Option<u8>,
    /// Allow `network: none`: an enforced NetworkPolicy lets pods with the label towline.network=none
    /// reach the frontend alone
    #[arg(long)]
    pub(crate) launcher_enforced_policies: bool,
}

impl Settings {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.launcher_executor_image.is_some(),
            "--launcher kubernetes needs --launcher-executor-image, such as the frontend's own image"
        );
        ensure!(
            self.launcher_volume_class.is_none() || self.launcher_volume_size.is_some(),
            "--launcher-volume-class needs --launcher-volume-size"
        );
        Ok(())
    }

    /// The flag of one of these that is set.
    pub(super) fn any_given(&self) -> Option<&'static str> {
        [
            ("--launcher-kubeconfig", self.launcher_kubeconfig.is_some()),
            ("--launcher-namespace", self.launcher_namespace.is_some()),
            (
                "--launcher-executor-image",
                self.launcher_executor_image.is_some(),
            ),
            (
                "--launcher-pull-secrets",
                !self.launcher_pull_secrets.is_empty(),
            ),
            (
                "--launcher-volume-size",
                self.launcher_volume_size.is_some(),
            ),
            (
                "--launcher-volume-class",
                self.launcher_volume_class.is_some(),
            ),
            (
                "--launcher-cpu-request",
                self.launcher_cpu_request.is_some(),
            ),
            (
                "--launcher-enforced-policies",
                self.launcher_enforced_policies,
            ),
        ]
        .into_iter()
        .find_map(|(flag, is_given)| is_given.then_some(flag))
    }
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    match text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || "-.".contains(c)) {
        true => Ok(text.to_owned()),
        false => Err("expected a Kubernetes name: lower-case letters, digits, `-` and `.`"),
    }
}

fn parse_volume_size(text: &str) -> Result<u64, String> {
    match parse_size(text)? {
        ..MB => Err("expected at least 1MB, such as 10GB".to_owned()),
        size => Ok(size),
    }
}

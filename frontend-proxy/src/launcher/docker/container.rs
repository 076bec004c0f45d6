//! A container as the engine is asked for it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use towline_shared::limits::MB;
use towline_shared::{Fingerprint, JoinString};

use super::inspect::Config;
use super::{Docker, INSTANCE_LABEL, REGISTRY_LABEL};
use crate::launcher::engine::{Container, DATA};

const EXECUTOR: &str = "/.towline/towline-executor";
/// A volume. An image made from the container would hold its environment and its other files.
pub(super) const JOIN_FOLDER: &str = "/.towline/secret";
pub(super) const JOIN_FILE: &str = "join";

pub(super) const SETUP_LABEL: &str = "towline.setup";
const NAME_LABEL: &str = "towline.name";
const LABEL_PREFIX: &str = "towline.label.";

/// In microseconds. A quota, unlike a count of cores, may exceed what the host has.
const CPU_PERIOD: i64 = 100_000;

impl Docker {
    /// A digest of what a container takes from the frontend and keeps for life.
    pub(super) fn setup(&self, join: &JoinString) -> String {
        let settings = &self.settings;
        let parts = json!([
            join.address,
            settings.launcher_executor.to_string_lossy(),
            settings.launcher_network,
            settings.launcher_runtime,
        ]);
        Fingerprint::of(parts.to_string().as_bytes()).to_string()
    }

    /// `empty_volumes` do not start with what the image has at their paths.
    pub(super) fn describe_container(
        &self,
        container: &Container<'_>,
        (image, inherited): (&str, &Config),
        empty_volumes: &[&str],
    ) -> Value {
        let (spec, settings) = (container.spec, &self.settings);
        let variables = spec.variables().into_iter();
        let variables = variables.map(|(name, value)| format!("{name}={value}"));
        let executor = json!({
            "Type": "bind", "Source": settings.launcher_executor.to_string_lossy(), "Target": EXECUTOR,
            "ReadOnly": true,
        });
        let volume =
            |path| json!({"Type": "volume", "Target": path, "VolumeOptions": {"NoCopy": true}});
        let mounts = empty_volumes.iter().map(volume).chain([executor]);
        let memory = i64::from(spec.memory) * MB as i64;
        json!({
            "Image": image,
            "User": spec.user,
            "Entrypoint": [EXECUTOR],
            // What the caller chose stays off the command line, where `pkill -f` in the sandbox would
            // match it.
            "Cmd": [format!("--data-dir={DATA}"), format!("--join-file={JOIN_FOLDER}/{JOIN_FILE}")],
            "Env": variables.collect::<Vec<_>>(),
            "Labels": self.labels(container, inherited),
            "Volumes": {JOIN_FOLDER: {}},
            // The image's directory, signal and health check are those of a program that is not run.
            "WorkingDir": "/",
            "StopSignal": "SIGTERM",
            "StopTimeout": self.stop_seconds(),
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {
                "Mounts": mounts.collect::<Vec<_>>(),
                "NetworkMode": settings.launcher_network,
                "Runtime": settings.launcher_runtime,
                "CpuPeriod": CPU_PERIOD,
                "CpuQuota": CPU_PERIOD * i64::from(spec.cpu) / 1000,
                "Memory": memory,
                // Memory and swap together, so no swap.
                "MemorySwap": memory,
                "PidsLimit": spec.processes,
            },
        })
    }

    fn labels(&self, container: &Container<'_>, image: &Config) -> BTreeMap<String, String> {
        // A snapshot has its parent's, which can be emptied but not removed.
        let inherited = image.labels.iter().flat_map(BTreeMap::keys);
        let inherited = inherited.filter(|key| key.starts_with(LABEL_PREFIX));
        let inherited = inherited.map(|key| (key.clone(), String::new()));
        let given = container.labels.iter();
        let given = given.map(|(key, value)| (format!("{LABEL_PREFIX}{key}"), value.clone()));
        let own = [
            (REGISTRY_LABEL, self.mark.clone()),
            (INSTANCE_LABEL, container.join.instance.to_string()),
            (NAME_LABEL, container.name.unwrap_or_default().to_owned()),
            (SETUP_LABEL, self.setup(container.join)),
        ];
        let own = own.map(|(key, value)| (key.to_owned(), value));
        inherited.chain(given).chain(own).collect()
    }
}

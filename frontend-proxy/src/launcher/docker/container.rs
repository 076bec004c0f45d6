//! A container as the engine is asked for it.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use serde_json::{Value, json};
use towline_shared::limits::MB;
use towline_shared::{Fingerprint, JoinString};

use super::Docker;
use super::inspect::Config;
use crate::launcher::engine::{Container, DATA, INSTANCE_LABEL, NAME_LABEL, REGISTRY_LABEL};
use crate::launcher::settings::Settings;
use crate::launcher::spec::Spec;

const EXECUTOR: &str = "/.towline/towline-executor";
/// A volume. An image made from the container would hold its environment and its other files.
pub(super) const JOIN_FOLDER: &str = "/.towline/secret";
pub(super) const JOIN_FILE: &str = "join";

/// The folder is mounted and not the socket, so that a frontend can make that again.
const SOCKET_FOLDER: &str = "/.towline/frontend";
const SOCKET: &str = "tunnel.sock";

pub(super) const SETUP_LABEL: &str = "towline.setup";
/// The default user of a container that switches users. Its snapshot has root as its own user.
const USER_LABEL: &str = "towline.user";
/// In place of [`DATA`] where the executor is root. In a snapshot that folder may be a user's.
const ROOT_DATA: &str = "/.towline/root-data";
const LABEL_PREFIX: &str = "towline.label.";

/// In microseconds. A quota, unlike a count of cores, may exceed what the host has.
const CPU_PERIOD: i64 = 100_000;

impl Docker {
    /// A digest of what a container takes from the frontend and keeps for life.
    pub(super) fn setup(&self, spec: &Spec, join: &JoinString) -> String {
        let settings = &self.settings;
        let parts = json!([
            join.address,
            settings.launcher_executor.to_string_lossy(),
            settings.launcher_network,
            settings.launcher_runtime,
            self.socket
                .as_ref()
                .ok()
                .filter(|_| spec.is_isolated)
                .map(|it| it.to_string_lossy()),
        ]);
        Fingerprint::of(parts.to_string().as_bytes()).to_string()
    }

    pub(super) fn describe_container(
        &self,
        container: &Container<'_>,
        (image, inherited): (&str, &Config),
        empty_volumes: &[&str],
    ) -> anyhow::Result<Value> {
        let (spec, settings) = (container.spec, &self.settings);
        let variables = spec.variables().into_iter();
        let variables = variables.map(|(name, value)| format!("{name}={value}"));
        let executor = json!({
            "Type": "bind", "Source": settings.launcher_executor.to_string_lossy(), "Target": EXECUTOR,
            "ReadOnly": true,
        });
        let mut mounts = empty_mounts(empty_volumes);
        mounts.push(executor);
        // What the caller chose stays off the command line, where `pkill -f` in the sandbox would
        // match it.
        let data = if spec.switches_users { ROOT_DATA } else { DATA };
        let mut flags = vec![
            format!("--data-dir={data}"),
            format!("--join-file={JOIN_FOLDER}/{JOIN_FILE}"),
        ];
        let mut user = spec.user.as_deref();
        if spec.switches_users {
            // A flag all the same, since an executor that is too old would pass over a variable.
            flags.push(format!("--default-user={}", user_of(container, inherited)));
            user = Some("0:0");
        }
        let mut network = settings.launcher_network.as_deref();
        if spec.is_isolated {
            let socket = self.socket.as_ref().map_err(|cause| anyhow!("{cause}"))?;
            let folder = socket.parent().unwrap_or(socket).to_string_lossy();
            mounts.push(json!({"Type": "bind", "Source": folder, "Target": SOCKET_FOLDER, "ReadOnly": true}));
            flags.push(format!("--frontend-socket={SOCKET_FOLDER}/{SOCKET}"));
            network = Some("none");
        }
        let memory = i64::from(spec.memory) * MB as i64;
        Ok(json!({
            "Image": image,
            "User": user,
            "Entrypoint": [EXECUTOR],
            "Cmd": flags,
            "Env": variables.collect::<Vec<_>>(),
            "Labels": self.labels(container, inherited),
            "Volumes": {JOIN_FOLDER: {}},
            // The image's directory, signal and health check are those of a program that is not run.
            "WorkingDir": "/",
            "StopSignal": "SIGTERM",
            "StopTimeout": settings.stop_seconds(),
            "Healthcheck": inherited.healthcheck.as_ref().map(|_| json!({"Test": ["NONE"]})),
            "HostConfig": {
                "Mounts": mounts,
                "NetworkMode": network,
                "Runtime": settings.launcher_runtime,
                "CpuPeriod": CPU_PERIOD,
                "CpuQuota": CPU_PERIOD * i64::from(spec.cpu) / 1000,
                "Memory": memory,
                // Memory and swap together, so no swap.
                "MemorySwap": memory,
                "PidsLimit": spec.processes,
            },
        }))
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
            (SETUP_LABEL, self.setup(container.spec, container.join)),
            (USER_LABEL, user_of(container, image).to_owned()),
        ];
        let own = own.map(|(key, value)| (key.to_owned(), value));
        inherited.chain(given).chain(own).collect()
    }
}

/// A volume at each path, which does not start with what the image has there.
pub(super) fn empty_mounts(paths: &[&str]) -> Vec<Value> {
    let mount = |path| json!({"Type": "volume", "Target": path, "VolumeOptions": {"NoCopy": true}});
    paths.iter().map(mount).collect()
}

/// Whom the work runs as: the caller's choice, or else the image's.
pub(super) fn user_of<'a>(container: &'a Container<'_>, image: &'a Config) -> &'a str {
    let of_snapshot = container.snapshot.and(image.label(USER_LABEL));
    let choices = [
        container.spec.user.as_deref(),
        of_snapshot,
        image.user.as_deref(),
    ];
    let mut given = choices.into_iter().flatten();
    given.find(|user| !user.is_empty()).unwrap_or("root")
}

/// Makes a folder for the socket alone, whose name follows from `owner`. Gives the socket's path.
pub(super) fn prepare_socket(settings: &Settings, owner: &str) -> anyhow::Result<PathBuf> {
    let prepare = || {
        let parent = settings.launcher_socket_dir.as_ref();
        let parent = std::path::absolute(parent.context("there is no state directory")?)?;
        let folder = parent.join(&Fingerprint::of(owner.as_bytes()).to_string()[..16]);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        // For whichever user a container has.
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        anyhow::Ok(folder.join(SOCKET))
    };
    prepare().context("the frontend has no folder for its socket; set --launcher-socket-dir")
}

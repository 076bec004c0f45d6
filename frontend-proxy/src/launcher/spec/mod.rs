//! What a caller asks of a container, checked.

mod fields;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU16;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use towline_shared::{ApiError, Reason};

use self::fields::Fields;
use super::container::HOME;
use super::image::Image;
use super::settings::{Allowance, Settings};

const DEFAULT_WORKSPACE: &str = "/workspace";
const PROTOCOLS: [&str; 3] = ["text", "jsonl", "acp"];
const MAX_COMMANDS: usize = 64;

pub(crate) struct Spec {
    pub(super) image: Image,
    pub(super) user: Option<String>,
    /// In thousandths of a core.
    pub(super) cpu: u32,
    /// In MB.
    pub(super) memory: u32,
    pub(super) processes: u32,
    pub(super) workspace: PathBuf,
    pub(super) environment: BTreeMap<String, String>,
    pub(super) agent: Option<String>,
    pub(super) protocol: Option<String>,
    pub(super) boot: Boot,
}

/// What is left to do once the executor has joined.
#[derive(Serialize, Deserialize)]
pub(super) struct Boot {
    pub(super) commands: Vec<Vec<String>>,
    pub(super) port: Option<NonZeroU16>,
}

impl Spec {
    /// Also returns the names of the fields that it had no use for.
    pub(super) fn parse(
        request: Map<String, Value>,
        settings: &Settings,
    ) -> Result<(Self, Vec<String>), ApiError> {
        let (launch, ignored) = Fields::read(request)?;
        let runtime = launch.runtime_spec.unwrap_or_default();
        let chosen = launch.settings.or(runtime.settings);
        let agent = chosen.agent.unwrap_or_default();
        let image = runtime.rootfs.imageurl.parse();
        let [cpu, memory, processes] = settings.allowances();
        let probe = runtime.probes.and_then(|probes| probes.startup?.tcp_socket);
        let spec = Self {
            image: image.map_err(|cause| invalid("runtime_spec.rootfs.imageurl", cause))?,
            user: runtime.rootfs.user,
            cpu: amount(runtime.cpu, cpu)?,
            memory: amount(runtime.memory, memory)?,
            processes: amount(runtime.processes, processes)?,
            workspace: workspace(chosen.workspace)?,
            environment: environment(chosen.env_vars.unwrap_or_default())?,
            agent: agent.command,
            protocol: protocol(agent.protocol)?,
            boot: Boot {
                commands: commands(runtime.cmds.unwrap_or_default())?,
                port: probe.and_then(|probe| probe.port),
            },
        };
        for name in [
            "mounts",
            "runtime_spec.mounts",
            "runtime_spec.rootfs.mounts",
        ] {
            if ignored.get(name).is_some_and(names_the_host) {
                let message = format!(
                    "{name} names a path of the host, which no container may mount; upload the files instead"
                );
                return Err(ApiError::new(Reason::HostMount, message));
            }
        }
        Ok((spec, ignored.into_names()))
    }
}

fn amount(given: Option<u32>, allowance: Allowance) -> Result<u32, ApiError> {
    let Allowance {
        name,
        unit,
        least,
        default,
        most,
    } = allowance;
    match given {
        // To an engine, zero would mean no limit.
        None | Some(0) => Ok(default),
        Some(amount) if (least..=most).contains(&amount) => Ok(amount),
        Some(amount) => Err(invalid(
            &format!("runtime_spec.{name}"),
            format!("this frontend allows {least} to {most} {unit}, not {amount}"),
        )),
    }
}

fn workspace(given: Option<String>) -> Result<PathBuf, ApiError> {
    let path: PathBuf = Path::new(given.as_deref().unwrap_or(DEFAULT_WORKSPACE))
        .components()
        .collect();
    let climbs = path.components().any(|part| part == Component::ParentDir);
    if path.is_relative() || path.parent().is_none() || climbs || path.starts_with(HOME) {
        return Err(invalid(
            "workspace",
            format!("expected an absolute path below /, without `..` and outside {HOME}"),
        ));
    }
    Ok(path)
}

fn environment(variables: BTreeMap<String, String>) -> Result<BTreeMap<String, String>, ApiError> {
    for name in variables.keys() {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(invalid(
                "env_vars",
                format!("{name:?} is not the name of a variable"),
            ));
        }
        if name.starts_with("TOWLINE_JOIN") {
            return Err(invalid(
                "env_vars",
                format!("{name} is the launcher's to set"),
            ));
        }
    }
    Ok(variables)
}

fn protocol(given: Option<String>) -> Result<Option<String>, ApiError> {
    match given.map(|name| name.to_ascii_lowercase()) {
        Some(name) if !PROTOCOLS.contains(&name.as_str()) => Err(invalid(
            "agent.protocol",
            format!("expected one of {}", PROTOCOLS.join(", ")),
        )),
        known => Ok(known),
    }
}

fn commands(commands: Vec<Vec<String>>) -> Result<Vec<Vec<String>>, ApiError> {
    if commands.len() > MAX_COMMANDS || commands.iter().any(Vec::is_empty) {
        return Err(invalid(
            "runtime_spec.cmds",
            format!("expected at most {MAX_COMMANDS} lists of arguments, none of them empty"),
        ));
    }
    Ok(commands)
}

/// No mount is ever made. This only tells those to refuse from those to ignore.
fn names_the_host(mounts: &Value) -> bool {
    match mounts {
        Value::Array(mounts) => mounts.iter().any(names_the_host),
        Value::Object(mount) => mount.iter().any(|(key, value)| {
            let key = key.to_ascii_lowercase();
            (key == "source" || key == "src" || key.starts_with("host"))
                && !value.is_null()
                && value != ""
        }),
        Value::String(pair) => !pair.is_empty(),
        _ => false,
    }
}

fn invalid(name: &str, cause: impl Display) -> ApiError {
    ApiError::invalid_field(format!("invalid {name}: {cause}"))
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::json;

    use super::*;

    #[derive(Parser)]
    struct Defaults {
        #[command(flatten)]
        settings: Settings,
    }

    fn parse(mut request: Value) -> Result<(Spec, Vec<String>), ApiError> {
        request["runtime_spec"]["rootfs"]["imageurl"] = "debian".into();
        let settings = Defaults::parse_from(["frontend"]).settings;
        Spec::parse(serde_json::from_value(request).unwrap(), &settings)
    }

    #[test]
    fn fields_without_a_use_are_named_at_every_depth() {
        let (spec, ignored) = parse(json!({
            "urn": 1, "mounts": [], "workspace": "/a//b/",
            "runtime_spec": {
                "cpu": 0, "runtime": "python", "rootfs": {"ports": [1]}, "agent": {"protocol": "ACP"},
                "probes": {"liveness": {"a": 1}, "startup": {"tcpSocket": {"port": 80}}},
            },
        }))
        .unwrap();
        let inside = ["probes.liveness", "rootfs.ports", "runtime"]
            .map(|name| format!("runtime_spec.{name}"));
        assert_eq!(
            ignored,
            ["mounts", &inside[0], &inside[1], &inside[2], "urn"]
        );
        assert_eq!((spec.cpu, spec.memory, spec.processes), (1000, 1024, 1024));
        assert_eq!(spec.workspace.to_str(), Some("/a/b"));
        assert_eq!(spec.protocol.as_deref(), Some("acp"));
    }

    #[test]
    fn a_setting_beside_runtime_spec_wins_unless_it_is_null_or_empty() {
        let (spec, ignored) = parse(json!({
            "workspace": "", "env_vars": {"A": ""}, "agent": {"command": "cat", "protocol": null},
            "runtime_spec": {
                "workspace": "/in", "env_vars": 1, "agent": {"command": "no", "protocol": "text"},
                "memory": "", "probes": {"startup": {"tcpSocket": {"port": 80}}},
            },
        }))
        .unwrap();
        assert_eq!(
            ignored,
            ["runtime_spec.agent.command", "runtime_spec.env_vars"]
        );
        assert_eq!(spec.workspace.to_str(), Some("/in"));
        assert_eq!(spec.environment, [("A".into(), String::new())].into());
        assert_eq!(spec.agent.as_deref(), Some("cat"));
        assert_eq!(spec.protocol.as_deref(), Some("text"));
        assert_eq!((spec.memory, spec.boot.port), (1024, NonZeroU16::new(80)));
    }

    #[test]
    fn a_refusal_names_its_field() {
        for (name, request) in [
            ("runtime_spec.cpu", json!({"runtime_spec": {"cpu": 4001}})),
            (
                "runtime_spec.memory",
                json!({"runtime_spec": {"memory": -1}}),
            ),
            (
                "runtime_spec.processes",
                json!({"runtime_spec": {"processes": 1}}),
            ),
            (
                "runtime_spec.cmds",
                json!({"runtime_spec": {"cmds": ["ls"]}}),
            ),
            ("runtime_spec.cmds", json!({"runtime_spec": {"cmds": [[]]}})),
            (
                "runtime_spec.probes",
                json!({"runtime_spec": {"probes": 1}}),
            ),
            (
                "runtime_spec.agent.command",
                json!({"runtime_spec": {"agent": {"command": 1}}}),
            ),
            ("workspace", json!({"workspace": "here"})),
            ("workspace", json!({"workspace": "/."})),
            ("workspace", json!({"workspace": "/a/../.towline"})),
            ("env_vars", json!({"env_vars": {"A=B": ""}})),
            ("env_vars", json!({"env_vars": {"A": "\0"}})),
            ("env_vars", json!({"env_vars": {"TOWLINE_JOIN": "a"}})),
            ("agent.protocol", json!({"agent": {"protocol": "morse"}})),
            (
                "mounts",
                json!({"mounts": [{"source": "/srv", "target": "/srv"}]}),
            ),
            ("mounts", json!({"runtime_spec": {"mounts": ["/srv:/srv"]}})),
        ] {
            let error = parse(request).err().unwrap();
            assert!(
                error.status() == 400 && error.message().contains(name),
                "{name}: {error}"
            );
        }
    }
}

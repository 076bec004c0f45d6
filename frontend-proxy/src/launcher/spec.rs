//! What a caller asks of a container, checked.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU16;
use std::path::{Component, Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use towline_shared::{ApiError, Reason};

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

/// A request's fields by their dotted names. An object is opened when something in it is asked for,
/// so what remains at the end is what was ignored.
struct Fields(BTreeMap<String, Value>);

impl Spec {
    /// Also returns the names of the fields that it had no use for.
    pub(super) fn parse(
        request: Map<String, Value>,
        settings: &Settings,
    ) -> Result<(Self, Vec<String>), ApiError> {
        let mut fields = Fields(request.into_iter().collect());
        const IMAGE: &str = "runtime_spec.rootfs.imageurl";
        let image = fields.text(IMAGE)?.unwrap_or_default();
        let [cpu, memory, processes] = settings
            .allowances()
            .map(|allowance| fields.amount(allowance));
        let spec = Self {
            image: image.parse().map_err(|cause| invalid(IMAGE, cause))?,
            user: fields.text("runtime_spec.rootfs.user")?,
            cpu: cpu?,
            memory: memory?,
            processes: processes?,
            workspace: workspace(fields.either("workspace")?)?,
            environment: environment(fields.either("env_vars")?.unwrap_or_default())?,
            agent: fields.either("agent.command")?,
            protocol: protocol(fields.either("agent.protocol")?)?,
            boot: Boot {
                commands: commands(fields.take("runtime_spec.cmds")?.unwrap_or_default())?,
                port: fields.take("runtime_spec.probes.startup.tcpSocket.port")?,
            },
        };
        for name in [
            "mounts",
            "runtime_spec.mounts",
            "runtime_spec.rootfs.mounts",
        ] {
            if fields.0.get(name).is_some_and(names_the_host) {
                let message = format!(
                    "{name} names a path of the host, which no container may mount; upload the files instead"
                );
                return Err(ApiError::new(Reason::HostMount, message));
            }
        }
        Ok((spec, fields.0.into_keys().collect()))
    }
}

impl Fields {
    /// Null and the empty string count as absent.
    fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        for (dot, _) in name.match_indices('.') {
            let parent = &name[..dot];
            match self.0.remove(parent) {
                None | Some(Value::Null) => {}
                Some(Value::Object(inner)) => {
                    self.0.extend(
                        inner
                            .into_iter()
                            .map(|(key, value)| (format!("{parent}.{key}"), value)),
                    );
                }
                Some(_) => return Err(invalid(parent, "expected an object")),
            }
        }
        let value = self
            .0
            .remove(name)
            .filter(|value| value != "")
            .unwrap_or_default();
        if holds_nul(&value) {
            return Err(invalid(name, "it holds a NUL character"));
        }
        serde_json::from_value(value).map_err(|cause| invalid(name, cause))
    }

    fn text(&mut self, name: &str) -> Result<Option<String>, ApiError> {
        self.take(name)
    }

    /// From beside `runtime_spec`, or else from inside it.
    fn either<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        match self.take(name)? {
            None => self.take(&format!("runtime_spec.{name}")),
            beside => Ok(beside),
        }
    }

    fn amount(&mut self, allowance: Allowance) -> Result<u32, ApiError> {
        let Allowance {
            name,
            unit,
            least,
            default,
            most,
        } = allowance;
        let name = format!("runtime_spec.{name}");
        match self.take(&name)? {
            // To an engine, zero would mean no limit.
            None | Some(0) => Ok(default),
            Some(amount) if (least..=most).contains(&amount) => Ok(amount),
            Some(amount) => Err(invalid(
                &name,
                format!("this frontend allows {least} to {most} {unit}, not {amount}"),
            )),
        }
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

fn holds_nul(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains('\0'),
        Value::Array(items) => items.iter().any(holds_nul),
        Value::Object(fields) => fields.values().any(holds_nul),
        _ => false,
    }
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

//! What a caller asks of a container, checked.

mod fields;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU16;
use std::path::{Component, Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use towline_shared::api::launch::AgentSpec;
use towline_shared::{ApiError, Reason};

use self::fields::Fields;
use super::engine::HOME;
use super::settings::{Allowance, Settings};
use crate::image::Image;

const DEFAULT_WORKSPACE: &str = "/workspace";
const PROTOCOLS: [&str; 3] = ["text", "jsonl", "acp"];
const MAX_COMMANDS: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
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
    /// Whether it has no network.
    pub(super) is_isolated: bool,
    /// Whether its executor runs as root, and does the work as `user` unless a request names another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) switches_users: bool,
}

/// A [`Spec`] in the registry.
#[derive(Serialize, Deserialize)]
#[serde(tag = "format")]
enum Stored {
    #[serde(rename = "1")]
    One(Spec),
}

/// What is left to do once the executor has joined.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Boot {
    pub(super) commands: Vec<Vec<String>>,
    pub(super) port: Option<NonZeroU16>,
}

/// Where the settings that a request leaves out come from.
#[derive(Clone, Copy)]
pub(crate) enum Base<'a> {
    None,
    /// None, and the request is the operator's own, so it may name any image.
    Operator,
    Template(&'a Spec),
    Snapshot(&'a Spec),
}

impl Spec {
    /// Also returns the names of the fields that it had no use for.
    pub(super) fn parse(
        mut request: Map<String, Value>,
        origin: Base<'_>,
        settings: &Settings,
    ) -> Result<(Self, Vec<String>), ApiError> {
        let is_isolated = wants_no_network(&request)?;
        request
            .retain(|name, value| name != "network" || !value.is_string() || is_isolated.is_none());
        let (launch, ignored) = Fields::read(request)?;
        refuse_host_mounts(&ignored)?;
        let base = match origin {
            Base::Template(base) | Base::Snapshot(base) => Some(base),
            Base::None | Base::Operator => None,
        };
        let runtime = launch.runtime_spec.unwrap_or_default();
        let chosen = launch.settings.or(runtime.settings);
        let agent = chosen.agent.unwrap_or_default();
        let [cpu, memory, processes] = settings.allowances();
        let or_base = |given: Option<u32>, field: fn(&Self) -> u32| {
            given.filter(|&amount| amount > 0).or(base.map(field))
        };
        let probe = runtime.probes.and_then(|probes| probes.startup?.tcp_socket);
        let inherited = base.map(|base| base.boot.clone()).unwrap_or_default();
        let mut variables = base.map(|it| it.environment.clone()).unwrap_or_default();
        for (name, value) in chosen.env_vars.unwrap_or_default() {
            // The inherited one would hide it from commands.
            if let Some(inherited) = variables.get_mut(&Self::name_for_commands(&name)) {
                inherited.clone_from(&value);
            }
            variables.insert(name, value);
        }
        let spec = Self {
            image: image(&runtime.rootfs.imageurl, origin, settings)?,
            user: runtime.rootfs.user.or_else(|| base?.user.clone()),
            cpu: amount(or_base(runtime.cpu, |base| base.cpu), cpu)?,
            memory: amount(or_base(runtime.memory, |base| base.memory), memory)?,
            processes: amount(or_base(runtime.processes, |base| base.processes), processes)?,
            workspace: match (chosen.workspace, base) {
                (None, Some(base)) => base.workspace.clone(),
                (given, _) => workspace(given)?,
            },
            environment: environment(variables)?,
            agent: agent.command.or_else(|| base?.agent.clone()),
            protocol: protocol(agent.protocol.or_else(|| base?.protocol.clone()))?,
            is_isolated: is_isolated.unwrap_or(base.is_some_and(|base| base.is_isolated)),
            switches_users: chosen
                .switch_users
                .unwrap_or(base.is_some_and(|base| base.switches_users)),
            boot: Boot {
                commands: commands(runtime.cmds.unwrap_or(inherited.commands))?,
                port: probe.and_then(|probe| probe.port).or(inherited.port),
            },
        };
        if let Base::Snapshot(parent) = origin {
            spec.check_fork_of(parent)?;
        }
        Ok((spec, ignored.into_names()))
    }

    /// The variable that an executor hands to its commands as `name`, and does not act on itself.
    pub(crate) fn name_for_commands(name: &str) -> String {
        format!("TOWLINE_ENV_{name}")
    }

    fn check_fork_of(&self, parent: &Self) -> Result<(), ApiError> {
        let changes = [
            ("runtime_spec.rootfs.imageurl", self.image != parent.image),
            ("runtime_spec.rootfs.user", self.user != parent.user),
            ("workspace", self.workspace != parent.workspace),
            (
                "switch_users",
                parent.switches_users && !self.switches_users,
            ),
        ];
        match changes.iter().find(|(_, is_changed)| *is_changed) {
            Some((name, _)) => Err(invalid(name, "a fork keeps that of its snapshot")),
            None => Ok(()),
        }
    }

    /// The container's environment. The caller's own is part of it.
    pub(super) fn variables(&self) -> BTreeMap<String, String> {
        let own = [
            ("TOWLINE_WORKSPACE", self.workspace.to_str()),
            ("TOWLINE_AGENT", self.agent.as_deref()),
            ("TOWLINE_AGENT_PROTOCOL", self.protocol.as_deref()),
        ];
        let own = own.into_iter();
        let own = own.filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
        self.environment.clone().into_iter().chain(own).collect()
    }

    pub(super) fn agent_spec(&self) -> Option<AgentSpec> {
        self.agent.is_some().then(|| AgentSpec {
            command: self.agent.clone(),
            protocol: self.protocol.clone(),
        })
    }

    pub(crate) fn cpu_and_memory(&self) -> (u32, u32) {
        (self.cpu, self.memory)
    }

    pub(crate) fn encode(&self) -> String {
        json!(Stored::One(self.clone())).to_string()
    }

    pub(crate) fn decode(stored: &str) -> anyhow::Result<Self> {
        let stored = serde_json::from_str(stored);
        let Stored::One(spec) = stored.context("its settings need a newer frontend")?;
        Ok(spec)
    }
}

impl Boot {
    pub(super) fn encode(&self) -> String {
        json!(self).to_string()
    }
}

/// `None` if the request does not say. It may, as `network`, in `runtime_spec` or beside it.
pub(crate) fn wants_no_network(request: &Map<String, Value>) -> Result<Option<bool>, ApiError> {
    let read = |value: &Value| match value.as_str()?.to_ascii_lowercase().as_str() {
        "none" => Some(true),
        "default" => Some(false),
        _ => None,
    };
    let inside = |name| {
        let nested = request.get("runtime_spec").and_then(|spec| spec.get(name));
        let value = nested.or_else(|| request.get(&format!("runtime_spec.{name}")));
        value.filter(|it| !it.is_null() && *it != "")
    };
    if inside("gateway").is_some() {
        return Err(invalid(
            "runtime_spec.gateway",
            "it belongs beside runtime_spec",
        ));
    }
    let refusal = || invalid("runtime_spec.network", "expected default or none");
    let inside = inside("network").map(|it| read(it).ok_or_else(refusal));
    // If the two differ, the stricter holds.
    Ok(inside
        .transpose()?
        .max(request.get("network").and_then(read)))
}

fn refuse_host_mounts(ignored: &Fields) -> Result<(), ApiError> {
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
    Ok(())
}

fn image(given: &str, origin: Base<'_>, settings: &Settings) -> Result<Image, ApiError> {
    if let Base::Template(base) | Base::Snapshot(base) = origin
        && (given.is_empty() || given == base.image.to_string())
    {
        return Ok(base.image.clone());
    }
    let image = given.parse::<Image>();
    let image = image.map_err(|cause| invalid("runtime_spec.rootfs.imageurl", cause))?;
    let allowed = &settings.launcher_images;
    if allowed.is_empty() || matches!(origin, Base::Operator) {
        return Ok(image);
    }
    if !allowed.iter().any(|pattern| pattern.matches(&image)) {
        let message =
            format!("the operator does not allow the image {image}; see GET /api/templates");
        return Err(ApiError::new(Reason::ImageForbidden, message));
    }
    Ok(image.in_full())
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
    use super::*;

    fn parse(mut request: Value) -> Result<(Spec, Vec<String>), ApiError> {
        request["runtime_spec"]["rootfs"]["imageurl"] = "debian".into();
        let request = serde_json::from_value(request).unwrap();
        Spec::parse(request, Base::None, &Settings::with(&[]))
    }

    #[test]
    fn no_spelling_of_none_gives_a_network() {
        for request in [
            json!({"runtime_spec": {"network": "NONE"}}),
            json!({"runtime_spec.network": "none"}),
            json!({"network": "none", "runtime_spec": {"network": "default"}}),
        ] {
            let (spec, ignored) = parse(request.clone()).unwrap();
            assert!(spec.is_isolated && ignored.is_empty(), "{request}");
        }
    }

    #[test]
    fn format_1_stays_readable() {
        let stored = r#"{"format":"1","image":"a","user":null,"cpu":10,"memory":16,"processes":16,"workspace":"/w","environment":{"A":"b"},"agent":"cat","protocol":null,"boot":{"commands":[["a"]],"port":80},"is_isolated":false}"#;
        assert_eq!(Spec::decode(stored).unwrap().encode(), stored);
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

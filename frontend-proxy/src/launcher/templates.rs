//! The operator's named launch settings, from a TOML file.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_shared::api::gateway::Gateway;
use towline_shared::api::{Ttl, templates};
use towline_shared::{ApiError, Fingerprint, Reason};

use super::settings::Settings;
use super::spec::{Base, Spec};
use crate::auth::Caller;
use crate::toml_file::TomlFile;

#[derive(Default)]
pub(crate) struct Templates(Mutex<Vec<Arc<Template>>>);

pub(crate) struct Template {
    pub(crate) name: String,
    pub(crate) spec: Spec,
    pub(crate) idle_stop: Option<Duration>,
    pub(crate) gateway: Option<Gateway>,
    pub(crate) warm: u32,
    /// Marks its warm sandboxes. It changes with the settings that they were started with.
    pub(crate) pool: String,
    tenants: Option<Vec<String>>,
}

/// One table of the file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of settings, such as [base]")]
struct Entry {
    image: String,
    user: Option<User>,
    switch_users: Option<bool>,
    workspace: Option<String>,
    cpu: Option<u32>,
    memory: Option<u32>,
    processes: Option<u32>,
    #[serde(alias = "env_vars")]
    env: Option<BTreeMap<String, String>>,
    cmds: Option<Vec<Vec<String>>>,
    probes: Option<Value>,
    probe_port: Option<NonZeroU16>,
    agent: Option<Value>,
    network: Option<String>,
    gateway: Option<Gateway>,
    idle_stop: Option<Ttl>,
    #[serde(default)]
    warm: u32,
    tenants: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a user's name or number")]
enum User {
    Name(String),
    Number(u32),
}

impl Templates {
    pub(super) fn load(
        &self,
        text: &str,
        settings: &Settings,
        check: impl Fn(&Spec, Option<Duration>) -> Result<(), ApiError>,
    ) -> anyhow::Result<()> {
        let entries: BTreeMap<String, Entry> = TomlFile::new(text).parse()?;
        let mut all = Vec::<Arc<Template>>::new();
        for (name, entry) in entries {
            ensure!(
                !all.iter().any(|other| other.is_named(&name)),
                "two templates are named {name:?}, in different letter cases"
            );
            let template = Template::new(&name, entry, settings);
            let template = template.and_then(|it| Ok(check(&it.spec, it.idle_stop).map(|()| it)?));
            all.push(Arc::new(template.with_context(|| format!("in [{name}]"))?));
        }
        *self.0.lock() = all;
        Ok(())
    }

    pub(crate) fn all(&self) -> Vec<Arc<Template>> {
        self.0.lock().clone()
    }

    /// One that the caller may not use looks the same as one that does not exist.
    pub(crate) fn find(&self, caller: &Caller, name: &str) -> Result<Arc<Template>, ApiError> {
        let mut all = self.all().into_iter();
        let found = all.find(|it| it.is_named(name) && it.is_open_to(caller));
        found.ok_or_else(|| {
            let message = format!("template not found: {name:?}; GET /api/templates lists them");
            ApiError::new(Reason::TemplateNotFound, message)
        })
    }
}

impl Template {
    fn new(name: &str, entry: Entry, settings: &Settings) -> anyhow::Result<Self> {
        let user = entry.user.map(|user| match user {
            User::Name(name) => name,
            User::Number(number) => number.to_string(),
        });
        ensure!(
            entry.probes.is_none() || entry.probe_port.is_none(),
            "give `probes` or `probe_port`, not both"
        );
        // In a request, empty means unset. Here it would give the whole network by a slip.
        ensure!(
            entry.network.as_deref() != Some(""),
            "network is empty: expected default or none"
        );
        let probe = |port| json!({"startup": {"tcpSocket": {"port": port}}});
        let request = json!({
            "workspace": entry.workspace, "env_vars": entry.env, "agent": entry.agent,
            "switch_users": entry.switch_users,
            "runtime_spec": {
                "rootfs": {"imageurl": entry.image, "user": user},
                "cpu": entry.cpu, "memory": entry.memory, "processes": entry.processes,
                "cmds": entry.cmds, "network": entry.network,
                "probes": entry.probes.or(entry.probe_port.map(probe)),
            },
        });
        let (spec, ignored) =
            Spec::parse(serde_json::from_value(request)?, Base::Operator, settings)?;
        ensure!(ignored.is_empty(), "unknown: {}", ignored.join(", "));
        Ok(Self {
            pool: Fingerprint::of(format!("{name} {}", spec.encode()).as_bytes()).to_string(),
            name: name.to_owned(),
            spec,
            idle_stop: entry.idle_stop.map(|time| time.0),
            gateway: entry.gateway,
            warm: entry.warm,
            tenants: entry.tenants,
        })
    }

    fn is_named(&self, name: &str) -> bool {
        self.name.to_lowercase() == name.to_lowercase()
    }

    pub(crate) fn is_open_to(&self, caller: &Caller) -> bool {
        match (caller.only_tenant(), &self.tenants) {
            (Some(tenant), Some(allowed)) => allowed.iter().any(|it| it == tenant),
            _ => true,
        }
    }

    /// `ready` is the number of its warm sandboxes that could be claimed.
    pub(crate) fn listed(&self, ready: u32) -> templates::Template {
        let spec = &self.spec;
        templates::Template {
            name: self.name.clone(),
            image: spec.image.to_string(),
            user: spec.user.clone(),
            switch_users: spec.switches_users,
            workspace: spec.workspace.display().to_string(),
            cpu: spec.cpu,
            memory: spec.memory,
            processes: spec.processes,
            cmds: spec.boot.commands.clone(),
            agent: spec.agent_spec(),
            idle_stop: self.idle_stop.map(|time| time.as_secs_f64()),
            network: if spec.is_isolated { "none" } else { "default" }.to_owned(),
            gateway: self.gateway.clone(),
            warm: self.warm,
            ready,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Vec<Arc<Template>>, String> {
        let templates = Templates::default();
        let loaded = templates.load(text, &Settings::with(&[]), |_, _| Ok(()));
        loaded.map_err(|error| format!("{error:#}"))?;
        Ok(templates.all())
    }

    #[test]
    fn a_file_from_windows_reads_the_same() {
        let clean = "[base]\nimage = 'a'\nuser = 1000\ncmds = [['sh', '-c', '''a\nb''']]\n";
        let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let [clean, saved] = [clean, &saved].map(|text| load(text).unwrap().remove(0));
        assert_eq!(clean.pool, saved.pool);
        assert_eq!(clean.spec.user.as_deref(), Some("1000"));
    }

    #[test]
    fn a_mistake_is_placed_and_no_secret_is_quoted() {
        for (rest, words) in [
            ("wram = 1", "line 3: unknown field `wram`"),
            ("env = { KEY = hunter2 }", "line 3"),
            ("memory = 1", "in [a]: invalid runtime_spec.memory"),
            ("agent = { comand = 'x' }", "unknown: agent.comand"),
            ("network = 'host'", "network"),
            ("network = ''", "network is empty"),
            ("memory = '512'", "line 3: expected a whole number"),
            ("memory\u{a0}= 512", "line 3: a no-break space"),
            ("gateway = { host = [] }", "unknown field `host`"),
            ("[A]\nimage = 'b'", "letter cases"),
        ] {
            let said = load(&format!("[a]\nimage = 'a'\n{rest}")).err().unwrap();
            assert!(said.contains(words) && !said.contains("hunter2"), "{said}");
        }
    }
}

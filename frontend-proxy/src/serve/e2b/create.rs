//! Creating a sandbox: E2B's options as a launch.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use towline_shared::api::gateway::Gateway;
use towline_shared::api::{Access, Scope};
use towline_shared::{ApiError, Reason};

use super::control::Call;
use super::{not_served, sandboxes};
use crate::fleet::Launch;
use crate::launcher::Spec;
use crate::registry::{Description, E2bOptions, OnTimeout};
use crate::serve::fields;

/// Of all keys and values together. A listing reads the metadata of many sandboxes.
const MAX_METADATA: usize = 32 * 1024;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct NewSandbox {
    #[serde(rename = "templateID")]
    template_id: Option<String>,
    timeout: Option<u32>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    cpu_count: Option<u16>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u32>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    network: Option<Network>,
    auto_pause: Option<bool>,
    auto_resume: Option<AutoResume>,
    /// Some clients always ask for this. No pause keeps memory.
    auto_pause_memory: Option<bool>,
    /// Every sandbox is.
    secure: Option<bool>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct Network {
    allow_public_traffic: Option<bool>,
    expose_localhost_ports: Option<bool>,
    deny_out: Option<Vec<String>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct AutoResume {
    enabled: bool,
}

pub(super) async fn create(
    call: Call<'_>,
    body: Body,
    usual_timeout: u32,
) -> Result<Response, ApiError> {
    let mut asked: NewSandbox = fields::read(body).await?;
    let request = fields::repeatable(&call.head.headers, &asked);
    let network = asked.network.take().unwrap_or_default();
    refuse_others("", &asked.rest)?;
    let is_isolated = network.denies_all()? || asked.allow_internet_access == Some(false);
    let options = asked.options()?;

    let (fleet, caller) = (&call.door.fleet, &call.caller);
    let name = options.template.clone();
    let (template, snapshot) = match fleet.has_template(caller, &name) {
        true => (Some(name), None),
        false => (None, Some(name)),
    };
    let settings = json!({
        "env_vars": asked.env_vars.map(for_commands).transpose()?,
        "runtime_spec": {
            "cpu": asked.cpu_count.map(|cores| u32::from(cores) * 1000),
            "memory": asked.memory_mb,
            "network": is_isolated.then_some("none"),
            "switch_users": true,
        },
    });
    let launch = Launch {
        template,
        snapshot,
        idle_stop: None,
        fields: serde_json::from_value(settings).map_err(ApiError::internal)?,
    };
    let unknown = format!(
        "template {:?} not found: it is neither one of this frontend's templates nor a snapshot",
        options.template
    );
    let description = Description {
        request,
        // The template's own would lead out.
        gateway: is_isolated.then(Gateway::default),
        e2b: Some(options),
        ..Description::default()
    };
    if network.allow_public_traffic == Some(true) {
        may_publish(&call)?;
    }
    let timeout = Duration::from_secs(asked.timeout.unwrap_or(usual_timeout).into());
    let created = fleet.create_e2b(caller, description, launch).await;
    let sandbox = created.map_err(|error| match error.reason() {
        Reason::SnapshotNotFound => ApiError::new(Reason::TemplateNotFound, unknown),
        _ => error,
    })?;
    let _ = call.audit.instance.set(sandbox.id);

    // As on E2B, its ports are public unless the caller or the operator says otherwise.
    if network.allow_public_traffic != Some(false) && may_publish(&call).is_ok() {
        match fleet.has_own_loopback(caller, sandbox.id).await? {
            true => call.door.previews.publish(caller, sandbox.id).await?,
            false if network.allow_public_traffic.is_none() => {}
            false => {
                fleet.delete(caller, sandbox.id).await?;
                return Err(not_served(
                    "allowPublicTraffic where containers share one network, since the ports of others would be public too",
                ));
            }
        }
    }
    let answer = sandboxes::opened(&call, &sandbox, StatusCode::CREATED).await?;
    // Last, since a timeout that pauses would keep a sandbox for ever that its caller never heard of.
    fleet.set_timeout(caller, sandbox.id, timeout).await?;
    Ok(answer)
}

/// Under their own names, some would configure the executor.
fn for_commands(variables: BTreeMap<String, String>) -> Result<BTreeMap<String, String>, ApiError> {
    let mut renamed = BTreeMap::new();
    for (name, value) in variables {
        if name.is_empty() || name.contains(['=', '\0']) {
            let message = format!("envVars: {name:?} is not the name of a variable");
            return Err(ApiError::invalid_field(message));
        }
        renamed.insert(Spec::name_for_commands(&name), value);
    }
    Ok(renamed)
}

fn may_publish(call: &Call<'_>) -> Result<(), ApiError> {
    call.caller.require(Access::Scope(Scope::Ports))?;
    call.door.previews.check_public()
}

impl NewSandbox {
    fn options(&mut self) -> Result<E2bOptions, ApiError> {
        let template = fields::given(self.template_id.take());
        let template = template.unwrap_or_else(|| "base".to_owned());
        fields::check_text("templateID", &template)?;
        let metadata = self.metadata.take().unwrap_or_default();
        let sizes = metadata.iter().map(|(key, value)| key.len() + value.len());
        if sizes.sum::<usize>() > MAX_METADATA {
            let message = format!("metadata is over the limit of {MAX_METADATA} bytes");
            return Err(ApiError::invalid_field(message));
        }
        let resumes = self.auto_resume.as_ref().is_some_and(|it| it.enabled);
        let on_timeout = match (self.auto_pause.unwrap_or(false), resumes) {
            (false, false) => OnTimeout::Delete,
            (true, false) => OnTimeout::Stop,
            (true, true) => OnTimeout::Idle,
            (false, true) => return Err(ApiError::invalid_field("autoResume needs autoPause")),
        };
        Ok(E2bOptions {
            template,
            metadata,
            on_timeout,
        })
    }
}

impl Network {
    /// Any lesser restriction is refused.
    fn denies_all(&self) -> Result<bool, ApiError> {
        refuse_others("network.", &self.rest)?;
        if self.expose_localhost_ports == Some(false) {
            return Err(not_served("network.exposeLocalhostPorts = false"));
        }
        match self.deny_out.as_deref().unwrap_or_default() {
            [] => Ok(false),
            denied if denied.iter().any(|range| range == "0.0.0.0/0") => Ok(true),
            _ => Err(not_served("network.denyOut for less than 0.0.0.0/0")),
        }
    }
}

/// Refuses any of `fields` that asks for something.
pub(super) fn refuse_others(parent: &str, fields: &Map<String, Value>) -> Result<(), ApiError> {
    let asks = |value: &Value| match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(inner) => !inner.is_empty(),
        _ => true,
    };
    match fields.iter().find(|(_, value)| asks(value)) {
        Some((name, _)) => Err(not_served(format_args!("{parent}{name}"))),
        None => Ok(()),
    }
}

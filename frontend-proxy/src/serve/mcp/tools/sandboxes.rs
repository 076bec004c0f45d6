//! `sandbox_list`, `sandbox_create` and `sandbox_delete`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, json};
use tokio::time::timeout;
use towline_shared::api::instances::{CREATE, DELETE, Instance, InstanceStatus, LIST, NewInstance};
use towline_shared::api::{Route, Ttl};
use towline_shared::{ApiError, InstanceId};

use super::{Arguments, Effect, Outcome, text};
use crate::fleet::Launch;
use crate::registry::{Description, Search};
use crate::serve::fields::{describe, given};
use crate::serve::mcp::bounded::{Lines, shorten};
use crate::serve::mcp::call::{Call, Undo, undoable};
use crate::serve::mcp::failure::Failure;
use crate::serve::to_the_end;

/// So many fit in a result, whatever their names.
const PAGE: usize = 50;
const MAX_REASON: usize = 200;

/// In seconds.
const START_WAIT: f64 = 45.0;

/// List the sandboxes, oldest first, each with its ID, name and status, and then the templates that
/// sandbox_create can use.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct List {
    /// Only the sandboxes of this name
    name: Option<String>,
    /// The `after` that ended the last result, to get the next page
    after: Option<String>,
}

/// Start a new sandbox, and wait until it runs. Give one of `image`, `template` and `snapshot`. Delete
/// it with sandbox_delete when you are done, or give it a `ttl`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Create {
    /// A name that no other sandbox has. The other tools take it in place of the ID
    name: Option<String>,
    /// A container image, such as `python:3.12`
    image: Option<String>,
    /// One of the templates that sandbox_list shows
    template: Option<String>,
    /// The name or ID of a snapshot, whose files it starts with
    snapshot: Option<String>,
    /// Environment variables for all that runs in it
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Seconds after which it is deleted. Without this it stays
    ttl: Option<NonZeroU32>,
}

/// Delete a sandbox for good. One that was started from an image, a template or a snapshot loses all
/// of its files.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Delete {}

impl Arguments for List {
    const NAME: &str = "sandbox_list";
    const TITLE: &str = "List sandboxes";
    const ROUTE: Route = LIST.route();
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: Call) -> Outcome {
        let (fleet, name, after) = (&call.door.fleet, given(self.name), given(self.after));
        let after = after.map(|after| after.parse()).transpose();
        let search = Search {
            tenant: call.caller.only_tenant(),
            name: name.as_deref(),
            namespace: None,
            after: after.map_err(|_| Failure::of_arguments("`after` is not from a result"))?,
        };
        let (instances, next) = fleet.list(search, PAGE, |_| true).await?;
        let lines: Lines = instances.iter().map(summary).collect();
        let templates = fleet.templates(&call.caller).await?;
        let templates: Vec<_> = templates
            .iter()
            .map(|template| format!("{} ({})", template.name, template.image))
            .collect();
        let notes = [
            instances.is_empty().then(|| "No sandboxes.".to_owned()),
            next.map(|next| format!("There are more. Call sandbox_list with after={next}")),
            (!templates.is_empty()).then(|| format!("Templates: {}", templates.join(", "))),
        ];
        text(lines.finish(notes.into_iter().flatten()))
    }
}

impl Arguments for Create {
    const NAME: &str = "sandbox_create";
    const TITLE: &str = "Create a sandbox";
    const ROUTE: Route = CREATE.route();
    const EFFECT: Effect = Effect::Adds;

    async fn run(self, call: Call) -> Outcome {
        let mut launch = Launch {
            template: given(self.template),
            snapshot: given(self.snapshot),
            idle_stop: None,
            fields: Map::new(),
        };
        match (given(self.image), &launch.template, &launch.snapshot) {
            (Some(image), None, None) => {
                let spec = json!({"rootfs": {"imageurl": image}});
                launch.fields.insert("runtime_spec".to_owned(), spec);
            }
            (None, Some(_), None) | (None, None, Some(_)) => {}
            _ => {
                let cause = "give exactly one of `image`, `template` and `snapshot`";
                return Err(Failure::of_arguments(cause));
            }
        }
        if !self.env.is_empty() {
            launch.fields.insert("env_vars".to_owned(), json!(self.env));
        }
        let description = describe(NewInstance {
            name: self.name,
            ttl: self
                .ttl
                .map(|ttl| Ttl(Duration::from_secs(ttl.get().into()))),
            ..NewInstance::default()
        })?;
        let (id, undo) = undoable(create(call.clone(), description, launch)).await?;
        let _ = call.audit.instance.set(id);
        let started = started(&call, id).await;
        undo.keep();
        let instance = started.map_err(|it| it.followed_by(format_args!("Its ID is {id}.")))?;
        let summary = summary(&instance);
        match instance.status {
            InstanceStatus::Running => text(summary),
            InstanceStatus::Failed => Err(Failure::new(format!(
                "{summary}\n[It could not start. Delete it with sandbox_delete.]"
            ))),
            _ => text(format!(
                "{summary}\n[It is not ready yet. sandbox_list shows when it is running.]"
            )),
        }
    }
}

impl Arguments for Delete {
    const NAME: &str = "sandbox_delete";
    const TITLE: &str = "Delete a sandbox";
    const ROUTE: Route = DELETE.route();
    const EFFECT: Effect = Effect::Destroys;

    async fn run(self, call: Call) -> Outcome {
        let id = call.instance()?;
        to_the_end(delete(call, id)).await?;
        text(format!("Deleted the sandbox {id}."))
    }
}

async fn create(
    call: Call,
    description: Description,
    launch: Launch,
) -> Result<(InstanceId, Undo), Failure> {
    let fleet = &call.door.fleet;
    let (join, _) = fleet
        .create(&call.caller, description, Some(launch))
        .await?;
    Ok((join.instance, Undo::by(delete(call, join.instance))))
}

async fn delete(call: Call, id: InstanceId) -> Result<(), ApiError> {
    call.door.fleet.delete(&call.caller, id).await
}

/// The instance once it has started or failed, or the wait is over.
async fn started(call: &Call, id: InstanceId) -> Result<Instance, Failure> {
    let (deadline, lives) = (call.deadline(START_WAIT)?, call.door.sandboxes.lives());
    loop {
        let step = call.step_towards(deadline);
        if step.is_zero() || timeout(step, lives.wake(&call.caller, id)).await.is_ok() {
            return Ok(call.door.fleet.get(&call.caller, id).await?);
        }
    }
}

/// One line of JSON.
fn summary(instance: &Instance) -> String {
    let mut fields = json!({
        "id": instance.instance_id,
        "name": instance.name,
        "status": instance.status,
        "status_reason": instance.status_reason.as_ref().map(|it| shorten(it, MAX_REASON)),
        "expires_at": instance.expires_at,
    });
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    fields.to_string()
}

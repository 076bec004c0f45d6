//! The tools. Each is the type of its arguments, whose comments are what a model is told of it.

mod ask;
mod files;
mod path;
mod preview;
mod process;
mod read;
mod sandboxes;
mod search;

use futures_util::future::BoxFuture;
use rmcp::model::{self, ContentBlock, JsonObject, ToolAnnotations};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_shared::api::{Access, Route, Scope};

use super::call::Call;
use super::failure::Failure;

pub(super) static ALL: &[Tool] = &[
    Tool::of::<read::Read>(),
    Tool::of::<files::Write>(),
    Tool::of::<files::Edit>(),
    Tool::of::<files::List>(),
    Tool::of::<search::Glob>(),
    Tool::of::<search::Grep>(),
    Tool::of::<process::Exec>(),
    Tool::of::<process::Output>(),
    Tool::of::<process::Input>(),
    Tool::of::<process::Kill>(),
    Tool::of::<preview::Preview>(),
    Tool::of::<ask::Ask>(),
    Tool::of::<sandboxes::List>(),
    Tool::of::<sandboxes::Create>(),
    Tool::of::<sandboxes::Delete>(),
];

/// The argument that names the sandbox, where neither the path nor the token does.
pub(super) const SANDBOX: &str = "sandbox";

pub(super) type Outcome = Result<ContentBlock, Failure>;

trait Arguments: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &str;
    const TITLE: &str;
    /// The route that it stands for, and whose scope it needs.
    const ROUTE: Route;
    const EFFECT: Effect;
    /// It calls [`Call::take_slot`] itself, since a part of its work must pass a full quota.
    const TAKES_OWN_SLOT: bool = false;

    fn run(self, call: Call) -> impl Future<Output = Outcome> + Send;
}

/// What a client needs to know to decide whether to ask its user first.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Adds,
    /// It changes or removes something in the sandbox.
    Destroys,
    /// It adds something that people outside can reach.
    Publishes,
    /// It runs code, which may do anything and reach whatever the sandbox can.
    Runs,
}

pub(super) struct Tool {
    pub(super) name: &'static str,
    title: &'static str,
    pub(super) route: Route,
    effect: Effect,
    pub(super) takes_own_slot: bool,
    schema: fn(&mut SchemaGenerator) -> Schema,
    pub(super) run: fn(Call, JsonObject) -> BoxFuture<'static, Outcome>,
}

impl Tool {
    const fn of<T: Arguments>() -> Self {
        Self {
            name: T::NAME,
            title: T::TITLE,
            route: T::ROUTE,
            effect: T::EFFECT,
            takes_own_slot: T::TAKES_OWN_SLOT,
            schema: T::json_schema,
            run: |call, arguments| Box::pin(async { parse::<T>(arguments)?.run(call).await }),
        }
    }

    pub(super) fn manages_sandboxes(&self) -> bool {
        matches!(self.route.access, Some(Access::Scope(Scope::Instances)))
    }

    pub(super) fn is_for_a_sandbox(&self) -> bool {
        self.route.public_path().contains("{id}")
    }

    pub(super) fn describe(&self, names_sandbox: bool) -> model::Tool {
        let derived = (self.schema)(&mut SchemaGenerator::default()).to_value();
        let (mut properties, mut required) = (JsonObject::new(), Vec::new());
        if names_sandbox && self.is_for_a_sandbox() {
            let sandbox = json!({"type": "string", "description": "The sandbox's name or ID"});
            properties.insert(SANDBOX.to_owned(), sandbox);
            required.push(json!(SANDBOX));
        }
        let own = derived["properties"].as_object().into_iter().flatten();
        properties.extend(own.map(|(name, schema)| (name.clone(), plain(schema))));
        required.extend(
            derived["required"]
                .as_array()
                .into_iter()
                .flatten()
                .cloned(),
        );
        let schema = JsonObject::from_iter([
            ("type".to_owned(), json!("object")),
            ("properties".to_owned(), properties.into()),
            ("required".to_owned(), required.into()),
            ("additionalProperties".to_owned(), false.into()),
        ]);
        let annotations = ToolAnnotations::with_title(self.title)
            .read_only(self.effect == Effect::Reads)
            .destructive(matches!(self.effect, Effect::Destroys | Effect::Runs))
            .open_world(matches!(self.effect, Effect::Publishes | Effect::Runs));
        model::Tool::new(self.name, description(&derived), schema)
            .with_title(self.title)
            .with_annotations(annotations)
    }
}

/// Null stands for an argument that is left out, since some models must give every one.
fn parse<T: Arguments>(mut arguments: JsonObject) -> Result<T, Failure> {
    arguments.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(arguments)).map_err(Failure::of_arguments)
}

/// An argument's schema without null and Rust's formats of numbers, which some models' APIs refuse.
fn plain(derived: &Value) -> Value {
    let mut schema = derived.clone();
    if let Some(first) = derived["type"].get(0) {
        schema["type"] = first.clone();
    }
    schema["description"] = description(derived).into();
    if let Some(keys) = schema.as_object_mut() {
        keys.retain(|key, value| key != "format" && !value.is_null());
    }
    schema
}

fn description(schema: &Value) -> String {
    let comment = schema["description"].as_str().unwrap_or_default();
    comment.replace('\n', " ")
}

fn text(text: impl Into<String>) -> Outcome {
    Ok(ContentBlock::text(text))
}

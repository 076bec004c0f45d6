//! A route with the JSON Schemas of its types, in a form that can be listed with any other.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use super::route::{Coded, Endpoint, ReplyKind, Route};
use crate::tunnel::handshake::Feature;

pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

/// A query's field names a feature with `#[schemars(extend("x-since" = Feature::NAME.name()))]`.
const SINCE: &str = "x-since";

#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub route: Route,
    query: Describe,
    pub(super) body: Describe,
    pub(super) answer: Describe,
    /// What it takes as `multipart/form-data`.
    pub(super) form: Option<Describe>,
    /// A second JSON answer, with its status.
    pub(super) other_answer: Option<(u16, Describe)>,
}

/// A parameter of a route's query.
#[derive(Debug)]
pub struct Parameter {
    pub name: String,
    /// Whether it asks for nothing when it is false.
    pub is_flag: bool,
    /// What an executor needs to honour it, beyond the route's own feature.
    pub since: Option<Feature>,
    pub(super) is_required: bool,
    pub(super) schema: Value,
}

impl<Q: JsonSchema, B: JsonSchema, A: JsonSchema> Endpoint<Q, B, A> {
    pub(super) const fn entry(&self) -> Entry {
        let route = self.route();
        Entry {
            route,
            query: Q::json_schema,
            body: B::json_schema,
            answer: match route.reply {
                ReplyKind::BareJson => A::json_schema,
                _ => coded::<A>,
            },
            form: None,
            other_answer: None,
        }
    }
}

impl Entry {
    pub(super) const fn or_form<Form: JsonSchema>(self) -> Self {
        let form = Some(Form::json_schema as Describe);
        Self { form, ..self }
    }

    pub(super) const fn or_answer<A: JsonSchema>(self, status: u16) -> Self {
        let other_answer = Some((status, coded::<A> as Describe));
        Self {
            other_answer,
            ..self
        }
    }

    pub fn parameters(&self) -> Vec<Parameter> {
        let query = (self.query)(&mut for_requests()).to_value();
        let required = query["required"].as_array().cloned().unwrap_or_default();
        let fields = query["properties"].as_object().into_iter().flatten();
        let parameters = fields.map(|(name, field)| {
            let schema = without_null(field.clone());
            let since = Feature::split(schema[SINCE].as_str().unwrap_or_default());
            Parameter {
                name: name.clone(),
                is_flag: field["default"] == false,
                since: since.first().copied(),
                is_required: required.iter().any(|field| field == name),
                schema,
            }
        });
        parameters.collect()
    }
}

/// Requests are written out in place, since a type may have other required fields as an answer.
pub(super) fn for_requests() -> SchemaGenerator {
    let settings = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true);
    settings.into_generator()
}

pub(super) fn for_answers() -> SchemaGenerator {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let settings = settings.with(|it| it.definitions_path = "/components/schemas".into());
    settings.into_generator()
}

/// `None` for `()`.
pub(super) fn schema_of(describe: Describe, generator: &mut SchemaGenerator) -> Option<Value> {
    Some(describe(generator).to_value()).filter(|schema| schema["type"] != "null")
}

fn coded<A: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    match schema_of(A::json_schema, generator) {
        Some(_) => Coded::<A>::json_schema(generator),
        None => A::json_schema(generator),
    }
}

/// A query has no null: a parameter is left out instead.
fn without_null(mut schema: Value) -> Value {
    for key in ["type", "enum", "anyOf"] {
        if let Some(choices) = schema.get_mut(key).and_then(Value::as_array_mut) {
            choices.retain(|it| !it.is_null() && it != "null" && it["type"] != "null");
        }
    }
    if let Some([only]) = schema["type"].as_array().map(Vec::as_slice) {
        schema["type"] = only.clone();
    }
    schema.as_object_mut().map(|keys| keys.remove("default"));
    schema
}

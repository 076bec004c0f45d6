//! A route with the JSON Schemas of its types, in a form that can be listed with any other.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use super::feature::Feature;
use super::files::AsUser;
use super::route::{Coded, Endpoint, ReplyKind, Route};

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
                ReplyKind::BareJson | ReplyKind::JsonRpc => A::json_schema,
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
        let user = self
            .route
            .takes_user
            .then_some(AsUser::json_schema as Describe);
        let queries = [self.query].into_iter().chain(user);
        queries.flat_map(Parameter::all_of).collect()
    }
}

impl Parameter {
    fn all_of(query: Describe) -> Vec<Self> {
        let query = schema_of(query, &mut for_requests()).unwrap_or_default();
        let query = omitting_null(query);
        let required = query["required"].as_array().cloned().unwrap_or_default();
        let fields = query["properties"].as_object().into_iter().flatten();
        let parameters = fields.map(|(name, field)| {
            let mut schema = field.clone();
            schema
                .as_object_mut()
                .map(|keys| keys.shift_remove("default"));
            let since = Feature::split(schema[SINCE].as_str().unwrap_or_default());
            Self {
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
    settings
        .with_transform(RecursiveTransform(merge_choices))
        .into_generator()
}

pub(super) fn for_answers() -> SchemaGenerator {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let settings = settings.with(|it| it.definitions_path = "/components/schemas".into());
    // An answer leaves a field out only where it would be null.
    settings
        .with_transform(RecursiveTransform(omit_null))
        .into_generator()
}

/// `None` for `()`.
pub(super) fn schema_of(describe: Describe, generator: &mut SchemaGenerator) -> Option<Value> {
    let mut schema = describe(generator);
    for transform in generator.transforms_mut() {
        transform.transform(&mut schema);
    }
    Some(schema.to_value()).filter(|schema| schema["type"] != "null")
}

/// The dotted names of a request's fields, with each struct replaced by the fields inside it.
pub(super) fn leaf_names(describe: Describe) -> Vec<String> {
    fn below(prefix: &str, schema: &Value) -> Vec<String> {
        let fields = schema["properties"].as_object().into_iter().flatten();
        let names = fields.flat_map(|(name, field)| match field.get("properties") {
            Some(_) => below(&format!("{prefix}{name}."), field),
            None => vec![format!("{prefix}{name}")],
        });
        names.collect()
    }
    below("", describe(&mut for_requests()).as_value())
}

fn coded<A: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    match schema_of(A::json_schema, generator) {
        Some(_) => Coded::<A>::json_schema(generator),
        None => A::json_schema(generator),
    }
}

/// For a query or a form, which has no null: a field is left out instead.
pub(super) fn omitting_null(schema: Value) -> Value {
    let mut schema = Schema::try_from(schema).unwrap_or_default();
    omit_null(&mut schema);
    schema.to_value()
}

/// Takes null out of the choices of each field that is not required.
fn omit_null(object: &mut Schema) {
    let required = object.get("required").and_then(Value::as_array);
    let required = required.cloned().unwrap_or_default();
    let fields = object.get_mut("properties").and_then(Value::as_object_mut);
    for (name, field) in fields.into_iter().flatten() {
        if required.iter().any(|it| it == name) {
            continue;
        }
        for key in ["type", "enum", "anyOf"] {
            if let Some(choices) = field.get_mut(key).and_then(Value::as_array_mut) {
                choices.retain(|it| !it.is_null() && it != "null" && it["type"] != "null");
            }
        }
        if let Some([only]) = field["type"].as_array().map(Vec::as_slice) {
            field["type"] = only.clone();
        }
    }
}

/// Makes one `anyOf` of those that an `Option` of a choice nests.
fn merge_choices(schema: &mut Schema) {
    let Some(Value::Array(choices)) = schema.get_mut("anyOf") else {
        return;
    };
    let merged = choices
        .drain(..)
        .flat_map(|choice| match choice["anyOf"].as_array() {
            Some(inner) if choice.as_object().is_some_and(|keys| keys.len() == 1) => inner.clone(),
            _ => vec![choice],
        });
    *choices = merged.collect();
}

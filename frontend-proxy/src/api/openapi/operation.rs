//! The description of one route.

use serde_json::{Value, json};

use super::schema::{integer, named, object};
use crate::api::routes::{INSTANCE, Route};

pub(super) const JSON: &str = "application/json";

pub(super) struct Operation {
    route: String,
    pub(super) id: &'static str,
    json: Value,
}

/// `route` is a method or `ANY`, and the table's path, in which `…` stands for an instance's.
pub(super) fn op(route: &str, id: &'static str, summary: &str) -> Operation {
    let error =
        |whose: &str| json!({"description": whose, "content": {JSON: {"schema": named("Error")}}});
    Operation {
        route: route.replace('…', INSTANCE),
        id,
        json: json!({
            "operationId": id,
            "summary": summary,
            "parameters": [],
            "responses": {"4XX": error("A refusal"), "5XX": error("A failure")},
        }),
    }
}

/// A name that ends in `?` may be left out.
pub(super) fn parameter(place: &str, name: &str, schema: Value, meaning: &str) -> Value {
    json!({
        "in": place,
        "name": name.trim_end_matches('?'),
        "required": !name.ends_with('?'),
        "schema": schema,
        "description": meaning,
    })
}

impl Operation {
    pub(super) fn query(self, name: &str, schema: Value, meaning: &str) -> Self {
        self.with(parameter("query", name, schema, meaning))
    }

    pub(super) fn header(self, name: &str, schema: Value, meaning: &str) -> Self {
        self.with(parameter("header", name, schema, meaning))
    }

    /// A body that must be sent. Call it once for each media type.
    pub(super) fn takes(mut self, media_type: &str, schema: Value) -> Self {
        self.json["requestBody"]["required"] = true.into();
        self.json["requestBody"]["content"][media_type]["schema"] = schema;
        self
    }

    pub(super) fn may_take(mut self, media_type: &str, schema: Value) -> Self {
        self.json["requestBody"]["content"][media_type]["schema"] = schema;
        self
    }

    /// 200 in JSON, with `code` and these fields.
    pub(super) fn answers<'a>(self, fields: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let fields = fields.into_iter().chain([("code", integer())]);
        self.gives(200, JSON, object(fields))
    }

    pub(super) fn gives(mut self, status: u16, media_type: &str, schema: Value) -> Self {
        self.json["responses"][status.to_string()]["content"][media_type]["schema"] = schema;
        self.status(status)
    }

    /// An answer without a body.
    pub(super) fn status(mut self, status: u16) -> Self {
        let known = http::StatusCode::from_u16(status).ok();
        let phrase = known.and_then(|status| status.canonical_reason());
        self.json["responses"][status.to_string()]["description"] = phrase.into();
        self
    }

    pub(super) fn websocket(self) -> Self {
        self.status(101)
    }

    /// Any answer at all, since a program in the sandbox gives it.
    pub(super) fn proxied(mut self) -> Self {
        let meaning = "The port's own answer, or the frontend's Error";
        self.json["responses"] =
            json!({"default": {"description": meaning, "content": {"*/*": {}}}});
        self
    }

    pub(super) fn describes(&self, route: &'static Route) -> bool {
        let name = route.name();
        self.route.split_once(' ') == Some((name.method, name.route))
    }

    pub(super) fn to_json(&self) -> Value {
        self.json.clone()
    }

    fn with(mut self, parameter: Value) -> Self {
        if let Some(parameters) = self.json["parameters"].as_array_mut() {
            parameters.push(parameter);
        }
        self
    }
}

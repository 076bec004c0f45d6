//! Short ways to write JSON Schema.

use serde_json::{Value, json};

pub(super) fn text() -> Value {
    json!({"type": "string"})
}

pub(super) fn matching(pattern: &str) -> Value {
    json!({"type": "string", "pattern": pattern})
}

pub(super) fn one_of(words: &[&str]) -> Value {
    json!({"type": "string", "enum": words})
}

pub(super) fn uuid() -> Value {
    json!({"type": "string", "format": "uuid"})
}

pub(super) fn time() -> Value {
    json!({"type": "string", "format": "date-time"})
}

pub(super) fn binary() -> Value {
    json!({"type": "string", "format": "binary"})
}

pub(super) fn boolean() -> Value {
    json!({"type": "boolean"})
}

pub(super) fn integer() -> Value {
    json!({"type": "integer"})
}

pub(super) fn at_least(minimum: u64) -> Value {
    json!({"type": "integer", "minimum": minimum})
}

pub(super) fn integer_in(minimum: u64, maximum: u64) -> Value {
    json!({"type": "integer", "minimum": minimum, "maximum": maximum})
}

/// One that is not negative.
pub(super) fn number() -> Value {
    json!({"type": "number", "minimum": 0})
}

pub(super) fn anything() -> Value {
    json!({})
}

pub(super) fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

pub(super) fn map(values: Value) -> Value {
    json!({"type": "object", "additionalProperties": values})
}

pub(super) fn either(one: Value, other: Value) -> Value {
    json!({"anyOf": [one, other]})
}

pub(super) fn or_null(schema: Value) -> Value {
    either(schema, json!({"type": "null"}))
}

pub(super) fn named(component: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{component}")})
}

/// A name that ends in `?` may be left out.
pub(super) fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let (mut properties, mut required) = (json!({}), Vec::new());
    for (name, schema) in fields {
        properties[name.trim_end_matches('?')] = schema;
        required.extend((!name.ends_with('?')).then_some(name));
    }
    json!({"type": "object", "properties": properties, "required": required})
}

/// An object that refuses fields other than its own.
pub(super) fn closed(mut object: Value) -> Value {
    object["additionalProperties"] = false.into();
    object
}

//! The OpenAPI document, derived from the routes and their types.

use http::StatusCode;
use schemars::SchemaGenerator;
use serde_json::{Value, json};

use super::error::ErrorBody;
use super::reason::Reason;
use super::route::{ReplyKind, RequestBody, Route, Server, Verb};
use super::schema::{Entry, for_answers, for_requests, omitting_null, schema_of};
use super::scope::Access;
use crate::VERSION;

const JSON: &str = "application/json";

/// What stands for a route that takes any method.
const ANY_METHOD: [&str; 7] = ["get", "put", "post", "delete", "patch", "head", "options"];

pub fn document<'a>(entries: impl Iterator<Item = &'a Entry>) -> Value {
    let (mut paths, mut answers) = (json!({}), for_answers());
    for entry in entries {
        let (route, path) = (&entry.route, entry.route.public_path());
        let item = &mut paths[path.replace("{*", "{")];
        item["parameters"] = path_parameters(&path).collect();
        let operation = operation(entry, &mut answers);
        if route.verb != Verb::Any {
            item[route.verb.name().to_lowercase()] = operation;
            continue;
        }
        for method in ANY_METHOD {
            item[method] = operation.clone();
            item[method]["operationId"] = format!("{}_{method}", route.id).into();
        }
    }
    let reasons = Reason::ALL.iter().map(|reason| {
        json!({"reason": reason.name(), "code": reason.status().as_u16(), "transient": reason.is_transient()})
    });
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Towline",
            "version": VERSION,
            "description": "Files, agent input, commands and ports in sandboxes. HEAD works wherever GET does.",
        },
        "paths": paths,
        "components": {
            "schemas": answers.take_definitions(true),
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
                "basic": {"type": "http", "scheme": "basic", "description": "The token is the password."},
                "header": {"type": "apiKey", "in": "header", "name": "X-Auth"},
                "query": {"type": "apiKey", "in": "query", "name": "token"},
            },
        },
        "x-reasons": reasons.collect::<Vec<_>>(),
    })
}

fn operation(entry: &Entry, answers: &mut SchemaGenerator) -> Value {
    let route = &entry.route;
    let in_query = entry.parameters().into_iter().map(|mut it| {
        let keys = it.schema.as_object_mut();
        let meaning = keys.and_then(|keys| keys.shift_remove("description"));
        let meaning = meaning.as_ref().and_then(Value::as_str).unwrap_or_default();
        parameter("query", &it.name, it.is_required, it.schema, meaning)
    });
    let in_headers = route.headers.iter().map(|it| {
        let schema = match it.values {
            [] => json!({"type": "string"}),
            values => json!({"type": "string", "enum": values}),
        };
        parameter("header", it.name, it.is_required, schema, it.meaning)
    });
    let mut operation = json!({
        "operationId": route.id,
        "summary": route.summary,
        "parameters": in_query.chain(in_headers).collect::<Vec<_>>(),
        "responses": responses(entry, answers),
        "security": [],
    });
    if let Some(body) = request_body(entry) {
        operation["requestBody"] = body;
    }
    if let Some(access) = route.access {
        secure(&mut operation, route, access);
    }
    operation
}

fn request_body(entry: &Entry) -> Option<Value> {
    let (mut content, generator) = (json!({}), &mut for_requests());
    let json = schema_of(entry.body, generator);
    let form = entry.form.and_then(|form| schema_of(form, generator));
    let (bytes, needs_bytes) = match entry.route.body {
        RequestBody::Nothing => return None,
        RequestBody::Input => (None, false),
        RequestBody::Upload => (Some("application/octet-stream"), form.is_some()),
        RequestBody::Bytes => (Some("application/octet-stream"), true),
        RequestBody::Archive => (Some("application/x-tar"), true),
        RequestBody::Part => (
            Some("application/offset+octet-stream"),
            entry.route.verb == Verb::Patch,
        ),
    };
    let has_required = |schema: &Value| {
        ["required", "anyOf"]
            .iter()
            .any(|key| schema.get(key).is_some())
    };
    let is_required = needs_bytes || json.as_ref().is_some_and(has_required);
    let kinds = [
        json.map(|schema| (JSON, schema)),
        form.map(|schema| ("multipart/form-data", omitting_null(schema))),
        bytes.map(|media_type| (media_type, binary())),
    ];
    for (media_type, schema) in kinds.into_iter().flatten() {
        content[media_type]["schema"] = schema;
    }
    Some(json!({"required": is_required, "content": content}))
}

fn responses(entry: &Entry, answers: &mut SchemaGenerator) -> Value {
    let route = &entry.route;
    let mut responses = json!({});
    for &status in route.statuses {
        let phrase = StatusCode::from_u16(status).map(|status| status.canonical_reason());
        responses[status.to_string()] = json!({"description": phrase.ok()});
    }
    if route.server == Server::Port {
        let meaning = "The port's own answer, or the frontend's Error";
        responses["default"] = json!({"description": meaning, "content": {"*/*": {}}});
        return responses;
    }
    let mut add = |status: u16, media_type: &str, schema: Value| {
        responses[status.to_string()]["content"][media_type]["schema"] = schema;
    };
    let first = (route.statuses[0], entry.answer);
    for (status, answer) in [first].into_iter().chain(entry.other_answer) {
        if let Some(mut schema) = schema_of(answer, answers) {
            if let Some(code) = schema.pointer_mut("/properties/code") {
                *code = json!({"type": "integer", "const": status});
            }
            add(status, JSON, schema);
        }
    }
    match route.reply {
        ReplyKind::File(media_types) => {
            for &status in route.statuses.iter().filter(|&&status| status < 300) {
                media_types.iter().for_each(|it| add(status, it, binary()));
            }
        }
        ReplyKind::Events | ReplyKind::JsonRpc => {
            let text = json!({"type": "string"});
            let event = json!({"type": "object", "properties": {"data": text, "id": text}, "required": ["data"]});
            add(200, "text/event-stream", event);
        }
        ReplyKind::Text(media_type) => add(200, media_type, json!({"type": "string"})),
        ReplyKind::Json | ReplyKind::BareJson | ReplyKind::WebSocket | ReplyKind::Raw => {}
    }
    let mut error = answers.subschema_for::<ErrorBody>().to_value();
    if route.reply == ReplyKind::JsonRpc {
        error = json!({"anyOf": [error, schema_of(entry.answer, answers)]});
    }
    let error = json!({JSON: {"schema": error}});
    responses["4XX"] = json!({"description": "A refusal", "content": error});
    responses["5XX"] = json!({"description": "A failure", "content": error});
    responses
}

fn secure(operation: &mut Value, route: &Route, access: Access) {
    let (scopes, needs) = match access {
        Access::AnyToken => (vec![], "any token but a link".to_owned()),
        Access::Download => (
            vec!["files:read"],
            "the scope `files:read`, or a link to the file".to_owned(),
        ),
        Access::Edit => (
            vec!["files:read", "files:write"],
            "the scopes `files:read` and `files:write`".to_owned(),
        ),
        Access::Full => (vec![], "a token with every scope, not confined".to_owned()),
        Access::Operator => (vec![], "the operator's token, not confined".to_owned()),
        Access::Scope(scope) => (vec![scope.name()], format!("the scope `{}`", scope.name())),
    };
    let schemes = ["bearer", "header", "basic"].into_iter();
    let schemes = schemes.chain(route.takes_token_in_query().then_some("query"));
    operation["security"] = schemes.map(|name| json!({name: scopes})).collect();
    operation["description"] = format!("Needs {needs}.").into();
}

fn path_parameters(path: &str) -> impl Iterator<Item = Value> {
    let segments = path.split('/');
    let names = segments.filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    names.map(|name| {
        let (schema, meaning) = match name {
            "id" => (
                json!({"type": "string", "format": "uuid"}),
                "The instance's ID",
            ),
            "port" => (
                json!({"type": "integer", "minimum": 1, "maximum": 65535}),
                "A port in the sandbox",
            ),
            "*path" => (json!({"type": "string"}), "The rest, slashes included"),
            _ => (
                json!({"type": "string"}),
                "The ID that an earlier answer gave",
            ),
        };
        parameter("path", name.trim_start_matches('*'), true, schema, meaning)
    })
}

fn parameter(place: &str, name: &str, is_required: bool, schema: Value, meaning: &str) -> Value {
    json!({"in": place, "name": name, "required": is_required, "schema": schema, "description": meaning})
}

fn binary() -> Value {
    json!({"type": "string", "format": "binary"})
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::entries;
    use super::*;

    #[test]
    fn no_two_routes_share_an_id_or_a_place() {
        let routes = || entries().map(|entry| entry.route);
        let ids: BTreeSet<_> = routes().map(|route| route.id).collect();
        let places: BTreeSet<_> = routes()
            .map(|it| (it.verb.name(), it.public_path()))
            .collect();
        assert_eq!([ids.len(), places.len()], [routes().count(); 2]);
    }

    #[test]
    fn a_route_with_a_json_body_lets_it_through() {
        for entry in entries() {
            let has_json = schema_of(entry.body, &mut for_requests()).is_some();
            let is_input = entry.route.body == RequestBody::Input;
            assert_eq!(has_json, is_input, "{}", entry.route.id);
        }
    }

    #[test]
    fn no_description_holds_a_rustdoc_link() {
        assert!(!document(entries()).to_string().contains("[`"));
    }

    #[test]
    fn an_answer_leaves_a_field_out_or_gives_null_but_never_both() {
        let schemas = &document(entries())["components"]["schemas"];
        assert_eq!(schemas["Error"]["properties"]["error"]["type"], "string");
        let name = &schemas["Instance"]["properties"]["name"];
        assert_eq!(name["type"], json!(["string", "null"]));
    }

    #[test]
    fn every_reference_leads_to_a_component() {
        let document = document(entries());
        for rest in document.to_string().split("\"$ref\":\"#").skip(1) {
            let pointer = rest.split('"').next().unwrap();
            assert!(document.pointer(pointer).is_some(), "{pointer}");
        }
    }
}

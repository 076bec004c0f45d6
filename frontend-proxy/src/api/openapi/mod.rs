//! `/openapi.json`. The route table gives the paths, the methods and who may call them, and
//! [`descriptions`] adds what each takes and answers. A test keeps the two in step.

mod descriptions;
mod operation;
mod schema;

use std::sync::LazyLock;

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method};
use serde_json::{Value, json};
use towline_shared::VERSION;

use self::operation::{Operation, parameter};
use self::schema::{integer_in, text, uuid};
use super::Api;
use super::routes::{Route, Rule, TABLE};
use crate::auth::Access;

/// What stands for a route that takes any method.
const ANY_METHOD: [&str; 7] = ["get", "put", "post", "delete", "patch", "head", "options"];

pub(super) fn serve(_: &Api) -> Response {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| document().to_string());
    ([(CONTENT_TYPE, "application/json")], DOCUMENT.as_str()).into_response()
}

fn document() -> Value {
    let descriptions = descriptions::all();
    let mut paths = json!({});
    for route in TABLE.iter() {
        let Some(described) = descriptions.iter().find(|one| one.describes(route)) else {
            continue;
        };
        let item = &mut paths[route.path.replace("{*", "{")];
        item["parameters"] = path_parameters(&route.path).collect();
        let operation = secured(described, route);
        match route.method.as_ref().map(Method::as_str) {
            Some(method) => item[method.to_lowercase()] = operation,
            None => {
                for method in ANY_METHOD {
                    item[method] = operation.clone();
                    item[method]["operationId"] = format!("{}_{method}", described.id).into();
                }
            }
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Towline",
            "version": VERSION,
            "description": "Files, agent input, commands and ports in sandboxes. HEAD works wherever GET does.",
        },
        "paths": paths,
        "components": {
            "schemas": descriptions::components(),
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
                "basic": {"type": "http", "scheme": "basic", "description": "The token is the password."},
                "header": {"type": "apiKey", "in": "header", "name": "X-Auth"},
                "query": {"type": "apiKey", "in": "query", "name": "token"},
            },
        },
    })
}

fn secured(described: &Operation, route: &Route) -> Value {
    let mut operation = described.to_json();
    let Rule::Guarded(access, action) = route.rule else {
        operation["security"] = json!([]);
        return operation;
    };
    let (scopes, needs) = match access {
        Access::AnyToken => (vec![], "any token but a link".to_owned()),
        Access::Download => (
            vec!["files:read"],
            "the scope `files:read`, or a link to the file".to_owned(),
        ),
        Access::Full => (vec![], "a token with every scope, not confined".to_owned()),
        Access::Operator => (vec![], "the operator's token, not confined".to_owned()),
        Access::Scope(scope) => (vec![scope.name()], format!("the scope `{}`", scope.name())),
    };
    let in_query = action.takes_token_in_query(&HeaderMap::new());
    let schemes = ["bearer", "header", "basic"].into_iter();
    let schemes = schemes.chain(in_query.then_some("query"));
    operation["security"] = schemes.map(|name| json!({name: scopes})).collect();
    operation["description"] = format!("Needs {needs}.").into();
    operation
}

fn path_parameters(path: &str) -> impl Iterator<Item = Value> {
    let segments = path.split('/');
    let names = segments.filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    names.map(|name| match name {
        "id" => parameter("path", name, uuid(), "The instance's ID"),
        "port" => parameter("path", name, integer_in(1, 65535), "A port in the sandbox"),
        "*path" => parameter("path", "path", text(), "The rest, slashes included"),
        _ => parameter("path", name, text(), "The ID that an earlier answer gave"),
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::options::Kind;
    use super::super::passage::{Gives, Takes};
    use super::super::routes::Action;
    use super::*;

    #[test]
    fn every_route_is_described_once() {
        let descriptions = descriptions::all();
        for route in TABLE.iter() {
            let found = descriptions.iter().filter(|one| one.describes(route));
            let name = route.name();
            assert_eq!(found.count(), 1, "describe {name:?} in descriptions.rs");
        }
        let ids: BTreeSet<_> = descriptions.iter().map(|one| one.id).collect();
        assert_eq!(ids.len(), descriptions.len(), "an ID is used twice");
        assert_eq!(ids.len(), TABLE.len(), "a description has no route");
    }

    #[test]
    fn descriptions_agree_with_what_the_table_lets_through() {
        for described in descriptions::all() {
            let route = TABLE.iter().find(|route| described.describes(route));
            let Some(Rule::Guarded(_, Action::Forward(passage))) = route.map(|route| route.rule)
            else {
                continue;
            };
            let (id, operation) = (described.id, described.to_json());
            let has_body = operation.get("requestBody").is_some();
            assert_eq!(has_body, passage.takes != Takes::Nothing, "{id}");
            let upgrades = operation["responses"].get("101").is_some();
            assert_eq!(upgrades, passage.gives == Gives::WebSocket, "{id}");
            let parameters = operation["parameters"].as_array().unwrap();
            for parameter in parameters.iter().filter(|one| one["in"] == "query") {
                let is_listed = passage.options.iter().any(|option| {
                    parameter["name"] == option.name
                        && matches!(option.kind, Kind::Value | Kind::Flag)
                });
                assert!(is_listed, "list {id}'s {} in options.rs", parameter["name"]);
            }
        }
    }

    #[test]
    fn every_reference_leads_to_a_component() {
        let (text, components) = (document().to_string(), descriptions::components());
        for rest in text.split("#/components/schemas/").skip(1) {
            let name = rest.split('"').next().unwrap();
            assert!(components.get(name).is_some(), "{name}");
        }
    }
}

//! Nothing in the released OpenAPI document has gone from today's.
//!
//! Each document becomes a set of lines, one for each thing that a caller can rely on. The names of
//! schemas and of path parameters, and how a schema is put together, leave no trace in them.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use towline_tests::{Build, Frontend};

const METHODS: [&str; 7] = ["get", "put", "post", "delete", "patch", "head", "options"];

fn released() -> Value {
    serde_json::from_str(include_str!("openapi.json")).unwrap()
}

struct Contract<'a> {
    document: &'a Value,
    lines: BTreeSet<String>,
    /// The lines of the parameters that a caller must send.
    required: BTreeSet<String>,
}

impl<'a> Contract<'a> {
    fn of(document: &'a Value) -> Self {
        let mut contract = Self {
            document,
            lines: BTreeSet::new(),
            required: BTreeSet::new(),
        };
        for (path, item) in entries(&document["paths"]) {
            let segments = path.split('/');
            let segments = segments.map(|it| if it.starts_with('{') { "{}" } else { it });
            let (path, item) = (
                segments.collect::<Vec<_>>().join("/"),
                contract.resolve(item),
            );
            for method in METHODS.into_iter().filter(|it| item[it].is_object()) {
                contract.add_operation(&format!("{method} {path}"), item, &item[method]);
            }
        }
        contract
    }

    fn resolve(&self, value: &'a Value) -> &'a Value {
        match value["$ref"].as_str() {
            Some(reference) => self.resolve(self.target(reference)),
            None => value,
        }
    }

    fn target(&self, reference: &str) -> &'a Value {
        self.document.pointer(&reference[1..]).expect(reference)
    }

    fn add_operation(&mut self, route: &str, item: &'a Value, operation: &'a Value) {
        self.lines.insert(route.to_owned());
        for parameter in items(&item["parameters"]).chain(items(&operation["parameters"])) {
            let parameter = self.resolve(parameter);
            let name = parameter["name"].as_str().unwrap();
            let line = match parameter["in"].as_str().unwrap() {
                "path" => continue,
                "header" => format!("{route}: header {}", name.to_lowercase()),
                place => format!("{route}: {place} {name}"),
            };
            if parameter["required"] == true {
                self.required.insert(line.clone());
            }
            self.lines.insert(line);
        }
        self.add_content(&format!("{route}: request"), &operation["requestBody"]);
        for (status, answer) in entries(&operation["responses"]) {
            // Errors may be listed one by one, or as a range.
            let line = match &status[..1] {
                class @ ("4" | "5") => format!("{route}: answer {class}XX"),
                _ => format!("{route}: answer {status}"),
            };
            self.add_content(&line, answer);
            self.lines.insert(line);
        }
    }

    fn add_content(&mut self, place: &str, body: &'a Value) {
        for (media_type, content) in entries(&self.resolve(body)["content"]) {
            let line = format!("{place} {media_type} ");
            self.add_fields(&line, &content["schema"], &[]);
            self.lines.insert(line);
        }
    }

    /// `within` holds the references that led here, since a schema may contain itself.
    fn add_fields(&mut self, place: &str, schema: &'a Value, within: &[&str]) {
        if !schema.is_object() {
            return;
        }
        if let Some(reference) = schema["$ref"].as_str().filter(|it| !within.contains(it)) {
            let within = [within, &[reference]].concat();
            self.add_fields(place, self.target(reference), &within);
        }
        for keyword in ["allOf", "anyOf", "oneOf"] {
            for part in items(&schema[keyword]) {
                self.add_fields(place, part, within);
            }
        }
        for (name, field) in entries(&schema["properties"]) {
            let line = format!("{place}.{name}");
            self.add_fields(&line, field, within);
            self.lines.insert(line);
        }
        self.add_fields(&format!("{place}[]"), &schema["items"], within);
        self.add_fields(
            &format!("{place}.*"),
            &schema["additionalProperties"],
            within,
        );
    }
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// What a program written against `old` would miss in `new`.
fn breaks(old: &Value, new: &Value) -> Vec<String> {
    let (old, new) = (Contract::of(old), Contract::of(new));
    let gone = old.lines.difference(&new.lines);
    let demanded = new.required.difference(&old.required);
    let demanded = demanded.filter(|line| old.lines.contains(line.split_once(": ").unwrap().0));
    gone.map(|line| format!("{line} is gone"))
        .chain(demanded.map(|line| format!("{line} is required")))
        .collect()
}

#[tokio::test]
async fn no_released_route_parameter_or_field_has_gone() {
    let frontend = Frontend::start(&[]).await;
    let today = frontend.api().get("/openapi.json").await.ok();
    let broken = breaks(&released(), &today);
    assert!(broken.is_empty(), "{broken:#?}");
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn the_kept_document_is_the_one_that_the_release_serves() {
    let frontend = Frontend::alone_of(Build::Released, &[]).await;
    assert!(frontend.api().get("/openapi.json").await.ok() == released());
}

#[test]
fn a_document_that_says_the_same_in_other_words_breaks_nothing() {
    let text = released().to_string().replace("{id}", "{instance_id}");
    let text = text.replace("schemas/Item", "schemas/Entry");
    let mut reworded: Value = serde_json::from_str(&text).unwrap();
    let schemas = &mut reworded["components"]["schemas"];
    let itself = json!({"properties": {"parent": {"$ref": "#/components/schemas/Entry"}}});
    schemas["Entry"] = json!({"allOf": [itself, {"oneOf": [schemas["Item"].take()]}]});
    assert_eq!(breaks(&released(), &reworded), [""; 0]);
}

#[test]
fn each_kind_of_break_is_named() {
    for (pointer, value, named) in [
        ("/paths/~1healthz", json!({}), "get /healthz is gone"),
        (
            "/paths/~1api~1agent/post",
            json!(null),
            "post /api/agent is gone",
        ),
        (
            "/paths/~1api~1agent/get/parameters/0/name",
            json!("other"),
            "get /api/agent: query name is gone",
        ),
        (
            "/paths/~1api~1agent/get/parameters/0/required",
            json!(true),
            "get /api/agent: query name is required",
        ),
        (
            "/components/schemas/Session",
            json!({}),
            "post /api/agent/{}/input: request application/json .payload.session.messages is gone",
        ),
        (
            "/components/schemas/Item",
            json!({}),
            "get /api/agent/{}/files/list: answer 200 application/json .items[].size is gone",
        ),
    ] {
        let mut changed = released();
        *changed.pointer_mut(pointer).unwrap() = value;
        let broken = breaks(&released(), &changed);
        assert!(broken.iter().any(|it| it == named), "{named}: {broken:#?}");
    }
}

//! Reading a [`Launch`] one field at a time, so that an error names its field and the fields that
//! were not read can be listed.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use towline_shared::ApiError;
use towline_shared::api::launch::{Launch, RuntimeSpec};

use super::invalid;

const INSIDE: &str = "runtime_spec.";

/// A request's fields by their dotted names. An object is opened when something in it is asked for,
/// so what remains at the end is what was ignored.
pub(super) struct Fields(BTreeMap<String, Value>);

impl Fields {
    /// Also returns the fields that it did not read. A setting that is given both beside
    /// `runtime_spec` and inside it is read only from beside it.
    pub(super) fn read(request: Map<String, Value>) -> Result<(Launch, Self), ApiError> {
        let empty = json!(Launch {
            runtime_spec: Some(RuntimeSpec::default()),
            ..Launch::default()
        });
        let (mut fields, mut launch) = (Self(request.into_iter().collect()), empty.clone());
        let mut names = Launch::field_names();
        names.sort_by_key(|name| name.starts_with(INSIDE));
        let mut given = Vec::new();
        for name in &names {
            let beside = name.strip_prefix(INSIDE);
            if beside.is_some_and(|beside| given.contains(&beside)) {
                continue;
            }
            let Some(value) = fields.take(name)? else {
                continue;
            };
            // Alone in an empty request, it is the only field that can be at fault.
            let mut alone = empty.clone();
            *field_mut(&mut alone, name) = value;
            Launch::deserialize(&alone).map_err(|cause| invalid(name, cause))?;
            *field_mut(&mut launch, name) = field_mut(&mut alone, name).take();
            given.push(name.as_str());
        }
        let launch = Launch::deserialize(launch).map_err(ApiError::internal)?;
        Ok((launch, fields))
    }

    pub(super) fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// In alphabetical order.
    pub(super) fn into_names(self) -> Vec<String> {
        self.0.into_keys().collect()
    }

    /// Null and the empty string count as absent.
    fn take(&mut self, name: &str) -> Result<Option<Value>, ApiError> {
        for (dot, _) in name.match_indices('.') {
            let parent = &name[..dot];
            match self.0.remove(parent) {
                None | Some(Value::Null) => {}
                Some(Value::Object(inner)) => {
                    let named = |(key, value)| (format!("{parent}.{key}"), value);
                    self.0.extend(inner.into_iter().map(named));
                }
                Some(_) => return Err(invalid(parent, "expected an object")),
            }
        }
        match self.0.remove(name) {
            Some(value) if holds_nul(&value) => Err(invalid(name, "it holds a NUL character")),
            value => Ok(value.filter(|value| !value.is_null() && value != "")),
        }
    }
}

/// Makes the objects on the way to it.
fn field_mut<'a>(request: &'a mut Value, name: &str) -> &'a mut Value {
    name.split('.')
        .fold(request, |parent, key| &mut parent[key])
}

fn holds_nul(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains('\0'),
        Value::Array(items) => items.iter().any(holds_nul),
        Value::Object(fields) => fields.values().any(holds_nul),
        _ => false,
    }
}

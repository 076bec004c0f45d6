//! Answers, kept as they came and read by the fields of the contract's types.
//!
//! Only the fields that a command uses are parsed. So a field or a status that a later server adds
//! fails no command, and `--json` prints it.

use std::marker::PhantomData;

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// JSON that the contract describes as a `T`.
pub(crate) struct Received<T> {
    json: Value,
    shape: PhantomData<fn() -> T>,
}

/// A field of `T` that holds a `V`. [`field!`] makes one.
pub(crate) struct Field<T, V> {
    pub(crate) name: &'static str,
    shape: PhantomData<fn(&T) -> &V>,
}

/// `field!(Item.size)`, checked by the compiler. The field must have the same name in JSON as in Rust.
macro_rules! field {
    ($type:ident $(<$inner:ty>)? . $name:ident) => {
        $crate::client::Field::new(stringify!($name), |it: &$type $(<$inner>)?| &it.$name)
    };
}
pub(crate) use field;

impl<T, V> Field<T, V> {
    pub(crate) fn new(name: &'static str, _accessor: fn(&T) -> &V) -> Self {
        let (name, shape) = (name.trim_start_matches("r#"), PhantomData);
        Self { name, shape }
    }
}

impl<T> Received<T> {
    pub(crate) fn new(json: Value) -> Self {
        let shape = PhantomData;
        Self { json, shape }
    }

    pub(crate) fn json(&self) -> &Value {
        &self.json
    }

    pub(crate) fn get<V: DeserializeOwned>(&self, field: Field<T, V>) -> anyhow::Result<V> {
        V::deserialize(&self.json[field.name])
            .with_context(|| format!("the answer has no valid {}", field.name))
    }

    /// For an answer of which every field is used.
    pub(crate) fn parse(self) -> anyhow::Result<T>
    where
        T: DeserializeOwned,
    {
        serde_json::from_value(self.json).context("the answer is not valid")
    }

    /// A field that holds an object.
    pub(crate) fn part<V>(mut self, field: Field<T, V>) -> Received<V> {
        Received::new(self.take(field.name))
    }

    /// A field that holds a list. A missing one is empty.
    pub(crate) fn list<V>(&mut self, field: Field<T, Vec<V>>) -> Vec<Received<V>> {
        match self.take(field.name) {
            Value::Array(items) => items.into_iter().map(Received::new).collect(),
            _ => Vec::new(),
        }
    }

    fn take(&mut self, name: &str) -> Value {
        self.json.get_mut(name).map(Value::take).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_shared::api::instances::{Instance, InstancePage};

    use super::*;

    #[test]
    fn an_unknown_status_or_field_is_kept_and_fails_no_other_field() {
        let sent = json!({"name": "box", "status": "paused", "region": "north"});
        let mut page = Received::<InstancePage>::new(json!({"instances": [sent]}));
        let instances = page.list(field!(InstancePage.instances));
        let name = instances[0].get(field!(Instance.name)).unwrap();
        assert_eq!((name.as_deref(), instances[0].json()), (Some("box"), &sent));
        assert_eq!(page.get(field!(InstancePage.next)).unwrap(), None);
    }
}

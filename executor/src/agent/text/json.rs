//! JSON that is put together from parts of any size, without reading them.

use serde::Serialize;

use super::{Rope, Text};

/// One valid value, on one line.
#[derive(Clone)]
pub(crate) struct Json(Rope);

/// An object that can still gain members.
#[derive(Clone, Default)]
pub(crate) struct Object {
    members: Rope,
}

impl Json {
    /// For what is small, since it draws nothing from the budget.
    pub(crate) fn of(value: impl Serialize) -> Self {
        let json = serde_json::to_string(&value).expect("keys are strings");
        Self(json.into())
    }

    /// `json` is one valid value, with no line break.
    pub(crate) fn from_raw(json: impl Into<Rope>) -> Self {
        Self(json.into())
    }

    pub(crate) fn array(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let mut array = Rope::from("[");
        for (index, item) in items.into_iter().enumerate() {
            array.push(if index > 0 { "," } else { "" });
            array.push(item.into());
        }
        Self(array.then("]"))
    }

    pub(crate) fn rope(&self) -> &Rope {
        &self.0
    }
}

impl Object {
    /// The members of `small`, which is a struct or a map.
    pub(crate) fn of(small: impl Serialize) -> Self {
        let Json(object) = Json::of(small);
        Self::from_members(object.slice(1..object.len() - 1))
    }

    /// `members` is the inside of a valid object, with no space around it and no line break.
    pub(crate) fn from_members(members: impl Into<Rope>) -> Self {
        let members = members.into();
        Self { members }
    }

    /// It must not have `key` yet.
    pub(crate) fn with(self, key: &str, value: impl Into<Json>) -> Self {
        let member = Json::of(key).0.then(":").then(value.into());
        self.and(Self::from_members(member))
    }

    /// The members of both, which have no key in common.
    pub(crate) fn and(mut self, other: Self) -> Self {
        if !self.members.is_empty() && !other.members.is_empty() {
            self.members.push(",");
        }
        Self::from_members(self.members.then(other.members))
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        Self(Rope::from("{").then(object.members).then("}"))
    }
}

impl From<Text> for Json {
    fn from(text: Text) -> Self {
        Self(Rope::from("\"").then(text.escaped().clone()).then("\""))
    }
}

/// `None` is `null`.
impl<T: Into<Self>> From<Option<T>> for Json {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| Self("null".into()), Into::into)
    }
}

impl From<Json> for Rope {
    fn from(json: Json) -> Self {
        json.0
    }
}

impl From<Object> for Rope {
    fn from(object: Object) -> Self {
        Json::from(object).0
    }
}

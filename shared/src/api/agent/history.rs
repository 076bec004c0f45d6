//! A session's name and its messages.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
#[schemars(rename = "Session")]
pub struct History {
    #[schemars(with = "Option<String>")]
    pub session_id: Option<SessionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<Map<String, Value>>>")]
    pub messages: Option<Vec<Message>>,
}

/// Whatever text a caller names a session by, within reason.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SessionId(String);

/// One message of a history. Keys beyond `role` and `content` are kept as they were given. It is held
/// as one line of JSON, since parsed it takes twenty times the memory.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "Map<String, Value>")]
pub struct Message(Box<RawValue>);

impl From<Map<String, Value>> for Message {
    fn from(members: Map<String, Value>) -> Self {
        Self(to_raw_value(&members).expect("a JSON object can be written"))
    }
}

impl SessionId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().to_string())
    }
}

impl TryFrom<String> for SessionId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_usable = (1..=256).contains(&text.len()) && !text.contains(char::is_control);
        is_usable
            .then_some(Self(text))
            .ok_or("expected 1 to 256 bytes of text, without control characters")
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

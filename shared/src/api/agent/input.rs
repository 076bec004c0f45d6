//! One turn's input. As JSON it can be far larger than an executor's memory, so these types check it
//! and keep only what is small.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::history::{History, SessionId};
use super::unkept::{AnyObject, AnyString, AnyValue, Counted};
use crate::api::values::FormFile;

/// The fields stand at the top, or in the `payload` of a [`Signed`] message.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Input(pub InputFields);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
pub struct InputFields {
    #[schemars(required, with = "Option<String>")]
    pub prompt: Option<AnyString>,
    /// Data URLs
    #[schemars(with = "Option<Vec<String>>", inner(pattern("^data:")))]
    pub images: Option<Counted<AnyString>>,
    #[schemars(with = "Option<Vec<InputFile>>")]
    pub files: Option<Counted<InputFile>>,
    #[schemars(with = "Option<String>")]
    pub session_id: Option<SessionId>,
    #[schemars(with = "Option<History>")]
    pub session: Option<InputSession>,
    /// Note which of the workspace's files the turn changes. An older executor passes over this,
    /// but refuses the query's `changes`
    pub changes: Option<bool>,
    #[schemars(skip)]
    pub payload: Option<Box<InputFields>>,
}

/// A [`History`] as it is checked.
#[derive(Default, Deserialize)]
#[serde(expecting = "an object")]
pub struct InputSession {
    pub session_id: Option<SessionId>,
    pub messages: Option<Counted<AnyObject>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with name and data")]
pub struct InputFile {
    pub name: Option<String>,
    /// Stands for `name`
    pub path: Option<String>,
    /// A data URL, or bare base64
    #[schemars(with = "String")]
    pub data: AnyString,
    pub mime_type: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Signed<Payload> {
    #[schemars(required)]
    pub payload: Option<Payload>,
    /// An Ed25519 public key, in hex
    pub from: Option<String>,
    pub signature: Option<String>,
}

/// A [`QuestionAnswer`](super::QuestionAnswer) as it is checked.
#[derive(Deserialize)]
#[serde(expecting = "struct QuestionAnswer")]
pub struct AnswerFields {
    pub answer: AnyValue,
    pub request_id: Option<AnyValue>,
}

#[derive(JsonSchema)]
pub struct InputForm {
    pub prompt: String,
    pub session_id: Option<String>,
    pub changes: Option<bool>,
    pub file: Option<Vec<FormFile>>,
}

impl JsonSchema for Input {
    fn schema_name() -> Cow<'static, str> {
        "Input".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let plain = generator.subschema_for::<InputFields>();
        let signed = generator.subschema_for::<Signed<InputFields>>();
        json_schema!({"anyOf": [plain, signed]})
    }
}

//! One turn's input. As JSON, its attachments are borrowed from the body that is being parsed.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::history::{History, SessionId};
use crate::api::values::FormFile;

/// The fields stand at the top, or in the `payload` of a [`Signed`] message.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Input<'a>(#[serde(borrow)] pub InputFields<'a>);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
pub struct InputFields<'a> {
    #[schemars(required)]
    pub prompt: Option<String>,
    /// Data URLs
    #[serde(borrow)]
    #[schemars(with = "Option<Vec<String>>", inner(pattern("^data:")))]
    pub images: Option<Vec<Encoded<'a>>>,
    #[serde(borrow)]
    pub files: Option<Vec<InputFile<'a>>>,
    #[schemars(with = "Option<String>")]
    pub session_id: Option<SessionId>,
    pub session: Option<History>,
    #[serde(borrow)]
    #[schemars(skip)]
    pub payload: Option<Box<InputFields<'a>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with name and data")]
pub struct InputFile<'a> {
    pub name: Option<String>,
    /// Stands for `name`
    pub path: Option<String>,
    /// A data URL, or bare base64
    #[serde(borrow)]
    #[schemars(with = "String")]
    pub data: Encoded<'a>,
    pub mime_type: Option<String>,
}

/// An attachment's content as it was sent. serde borrows a `Cow` only where it is a field of its own.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Encoded<'a>(#[serde(borrow)] pub Cow<'a, str>);

#[derive(Deserialize, JsonSchema)]
pub struct Signed<Payload> {
    #[schemars(required)]
    pub payload: Option<Payload>,
    /// An Ed25519 public key, in hex
    pub from: Option<String>,
    pub signature: Option<String>,
}

#[derive(JsonSchema)]
pub struct InputForm {
    pub prompt: String,
    pub session_id: Option<String>,
    pub file: Option<Vec<FormFile>>,
}

impl JsonSchema for Input<'_> {
    fn schema_name() -> Cow<'static, str> {
        "Input".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let plain = generator.subschema_for::<InputFields>();
        let signed = generator.subschema_for::<Signed<InputFields>>();
        json_schema!({"anyOf": [plain, signed]})
    }
}

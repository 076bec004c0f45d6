//! The requests of the `Process` service, in Protobuf's JSON. Clients leave out default values.

use std::collections::BTreeMap;
use std::pin::pin;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_shared::ApiError;

use crate::memory::{Spool, Spooled};

/// A multiple of four, so that each piece of base64 decodes by itself.
const PIECE_SIZE: usize = 32 * 1024;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Start {
    pub(super) process: Config,
    pub(super) pty: Option<Terminal>,
    pub(super) tag: Option<String>,
    pub(super) stdin: Option<bool>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    pub(super) cmd: String,
    pub(super) args: Vec<String>,
    pub(super) envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cwd: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Terminal {
    pub(super) size: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Size {
    pub(super) cols: u16,
    pub(super) rows: u16,
}

/// The fields of every other request.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Request {
    pub(super) process: Selector,
    pub(super) input: Input,
    pub(super) pty: Option<Terminal>,
    /// A name or a number.
    pub(super) signal: Value,
    /// The events of `StreamInput`, which have `process` and `input`.
    pub(super) start: Option<Box<Request>>,
    pub(super) data: Option<Box<Request>>,
}

#[derive(Default, Deserialize)]
pub(super) struct Selector {
    pub(super) pid: Option<u32>,
    pub(super) tag: Option<String>,
}

/// Says only where the bytes go. They are kept apart as the message arrives.
#[derive(Default, Deserialize)]
pub(super) struct Input {
    pub(super) stdin: Option<String>,
    pub(super) pty: Option<String>,
}

/// All of it before any is used, so that a process gets nothing of a malformed message.
pub(super) async fn decode(base64: Spooled) -> Result<Spooled, ApiError> {
    let (mut pieces, mut bytes) = (pin!(base64.chunks_of(PIECE_SIZE)), Spool::new());
    while let Some(piece) = pieces.try_next().await.map_err(Spool::failure)? {
        let decoded = STANDARD_PAD_INDIFFERENT.decode(piece);
        let decoded = decoded.map_err(|_| ApiError::invalid_field("input is not base64"))?;
        bytes.push(decoded.into()).await.map_err(Spool::failure)?;
    }
    Ok(bytes.finish())
}

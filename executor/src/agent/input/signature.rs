//! `from` and `signature`: Ed25519 over a message's `payload`.

use ed25519_dalek::{Signature, VerifyingKey};
use serde::de::IgnoredAny;
use towline_shared::api::agent::Signed;
use towline_shared::{ApiError, Reason};

use super::cannot_hold;
use super::canonical::{self, Style};
use crate::agent::text::{Document, MaybeNode};

/// How far a signature's time may be from the executor's, in seconds.
const MAX_SKEW: f64 = 300.0;

/// Who signed `message`, if it is signed. Blocks.
pub(crate) fn check(message: &Document) -> Result<Option<String>, ApiError> {
    let Signed::<IgnoredAny> {
        from, signature, ..
    } = message.parse()?;
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let (from, signature) = (given(from), given(signature));
    if from.is_none() && signature.is_none() {
        return Ok(None);
    }
    let [payload] = message.root().fields(["payload"]).map_err(cannot_hold)?;
    let (Some(from), Some(signature), Some(payload)) = (from, signature, payload) else {
        return Err(refused("a signed input needs from, signature and payload"));
    };
    let key = VerifyingKey::from_bytes(&from_hex("from", &from)?);
    let signature = Signature::from_bytes(&from_hex("signature", &signature)?);
    let [timestamp] = payload.fields(["timestamp"]).map_err(cannot_hold)?;
    let timestamp: f64 = timestamp
        .parse()
        .map_err(cannot_hold)?
        .ok_or_else(|| refused("payload.timestamp must be a time in seconds since 1970"))?;
    let skew = (jiff::Timestamp::now().as_second() as f64 - timestamp).abs();
    if skew > MAX_SKEW {
        return Err(refused(format!(
            "payload.timestamp is {skew:.0} s from the sandbox's clock (max: {MAX_SKEW} s)"
        )));
    }
    for style in Style::ALL {
        let Ok(Ok(mut verifier)) = key.as_ref().map(|key| key.verify_stream(&signature)) else {
            break;
        };
        canonical::write(&payload, style, &mut |bytes| verifier.update(bytes)).map_err(refused)?;
        if verifier.finalize_and_verify().is_ok() {
            return Ok(Some(from));
        }
    }
    Err(refused("it does not match from and payload"))
}

fn from_hex<const N: usize>(field: &str, text: &str) -> Result<[u8; N], ApiError> {
    let digits = text
        .strip_prefix("0x")
        .or(text.strip_prefix("0X"))
        .unwrap_or(text);
    let mut bytes = [0; N];
    hex::decode_to_slice(digits, &mut bytes)
        .map_err(|_| refused(format!("{field} must be {} hex digits", 2 * N)))?;
    Ok(bytes)
}

fn refused(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(
        Reason::InvalidSignature,
        format!("invalid signature: {cause}"),
    )
}

//! `from` and `signature`: Ed25519 over a message's `payload`.

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use serde::Deserialize;
use serde_json::value::RawValue;
use towline_shared::api::agent::Signed;
use towline_shared::{ApiError, Reason, body};

use super::canonical::{self, Style};

/// How far a signature's time may be from the executor's, in seconds.
const MAX_SKEW: f64 = 300.0;

#[derive(Deserialize)]
struct Dated {
    timestamp: f64,
}

/// Who signed the JSON `message`, if it is signed. Blocks for a large one.
pub(crate) fn check(message: &[u8]) -> Result<Option<String>, ApiError> {
    let Signed::<&RawValue> {
        from,
        signature,
        payload,
    } = body::parse_json(message)?;
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let (from, signature, payload) = match (given(from), given(signature), payload) {
        (None, None, _) => return Ok(None),
        (Some(from), Some(signature), Some(payload)) => (from, signature, payload),
        _ => return Err(refused("a signed input needs from, signature and payload")),
    };
    let key = UnparsedPublicKey::new(&ED25519, from_hex::<32>("from", &from)?);
    let signature = from_hex::<64>("signature", &signature)?;
    let Dated { timestamp } = serde_json::from_str(payload.get())
        .map_err(|_| refused("payload.timestamp must be a time in seconds since 1970"))?;
    let skew = (jiff::Timestamp::now().as_second() as f64 - timestamp).abs();
    if skew > MAX_SKEW {
        return Err(refused(format!(
            "payload.timestamp is {skew:.0} s from the sandbox's clock (max: {MAX_SKEW} s)"
        )));
    }
    for style in Style::ALL {
        let signed = canonical::write(payload, style).map_err(refused)?;
        if key.verify(&signed, &signature).is_ok() {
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

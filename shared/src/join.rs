//! The join string: all that an executor needs to reach its frontend and be one instance.
//!
//! Version 1 is `towline1_` and then a JSON object in unpadded base64url. Readers ignore keys that
//! they do not know, so a later version may add some.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, bail};
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::InstanceId;

const PREFIX: &str = "towline1_";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JoinString {
    /// Where the frontend takes tunnels, as `HOST:PORT` or an `https://` URL.
    #[serde(rename = "at")]
    pub address: String,
    #[serde(rename = "id")]
    pub instance: InstanceId,
    #[serde(rename = "key")]
    pub secret: Secret,
    /// Of the certificate of the frontend's authority.
    #[serde(rename = "ca")]
    pub authority: Fingerprint,
    /// Whether the ID and the secret are a join key's, for any number of executors.
    #[serde(rename = "shared", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_shared: bool,
}

impl JoinString {
    /// The text to hand to an executor. It holds the secret, so there is no `Display` to log it by.
    pub fn encode(&self) -> String {
        let json = serde_json::to_vec(self).expect("strings always serialize");
        format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(json))
    }
}

impl FromStr for JoinString {
    type Err = anyhow::Error;

    /// Takes the string as it comes out of a file or a paste: wrapped, quoted or after a BOM.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let text = text.replace(
            |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '"' | '\''),
            "",
        );
        let Some(encoded) = text.strip_prefix(PREFIX) else {
            let version = text.strip_prefix("towline").and_then(|t| t.split_once('_'));
            match version.and_then(|(version, _)| version.parse::<u32>().ok()) {
                Some(version) => bail!("it has version {version}, which needs a newer executor"),
                None => bail!("it does not begin with `{PREFIX}`"),
            }
        };
        // The causes would quote parts of the secret.
        let json = URL_SAFE_NO_PAD.decode(encoded).ok();
        json.and_then(|json| serde_json::from_slice(&json).ok())
            .context("it is cut short or altered")
    }
}

/// 256 random bits by which an executor proves that it is its instance.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn random() -> Self {
        Self(URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()))
    }

    pub fn new(text: &str) -> Self {
        Self(text.to_owned())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The instance of an executor that joins with a join key. The executor picks its own secret, so
    /// a lost answer costs no second instance, and the ID follows from that, so it can pick no other's.
    pub fn instance(&self) -> InstanceId {
        let hash = digest(&SHA256, format!("instance {}", self.0).as_bytes());
        let bytes = hash.as_ref().first_chunk().expect("a digest has 32 bytes");
        InstanceId::from_random_bytes(*bytes)
    }

    /// Another secret, which tells nothing of this one.
    pub fn derive(&self, purpose: &str) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes());
        Self(URL_SAFE_NO_PAD.encode(hmac::sign(&key, purpose.as_bytes())))
    }

    /// What the registry keeps. The secret is random, so a fast hash is enough.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.0.as_bytes())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// A SHA-256 digest in unpadded base64url.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fingerprint(String);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        Self(URL_SAFE_NO_PAD.encode(digest(&SHA256, bytes)))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn join(address: &str) -> JoinString {
        JoinString {
            address: address.to_owned(),
            instance: InstanceId::random(),
            secret: Secret::random(),
            authority: Fingerprint::of(b"authority"),
            is_shared: false,
        }
    }

    #[test]
    fn version_1_stays_readable() {
        let json = r#"{"at":"h:1","id":"67e55044-10b1-426f-9247-bb680e5fe0c8","key":"k","ca":"c","later":1}"#;
        let join: JoinString = format!("towline1_{}", URL_SAFE_NO_PAD.encode(json))
            .parse()
            .unwrap();
        assert_eq!((&*join.address, join.secret.expose()), ("h:1", "k"));
    }

    #[test]
    fn a_saved_or_pasted_string_reads_the_same() {
        let join = join("[::1]:8443");
        let text = join.encode();
        let (head, tail) = text.split_at(76);
        let saved = format!("\u{feff} \"{head}\r\n{tail}\"\r\n");
        assert_eq!(saved.parse::<JoinString>().unwrap(), join);
    }

    #[test]
    fn a_later_version_asks_for_a_newer_executor() {
        let error = "towline2_abc".parse::<JoinString>().unwrap_err();
        assert!(error.to_string().contains("newer executor"), "{error}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_address_round_trips(address in ".*") {
            let join = join(&address);
            prop_assert_eq!(join.encode().parse::<JoinString>().unwrap(), join);
        }

        #[test]
        fn a_cut_string_is_refused(cut in any::<prop::sample::Index>()) {
            let text = join("frontend:8443").encode();
            prop_assert!(text[..cut.index(text.len())].parse::<JoinString>().is_err());
        }
    }
}

//! An identity provider's public keys, from a JWKS URL or a PEM file.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use reqwest::{Client, StatusCode, Url, redirect};
use serde::Deserialize;
use serde_json::Value;
use towline_shared::text::strip_bom;
use towline_shared::{Fingerprint, body, is_loopback};

/// Far more than a provider lists, even with certificate chains.
const MAX_SIZE: usize = 256 * 1024;

/// A token without a `kid` is tried with each.
const MAX_KEYS: usize = 64;

pub(super) enum Source {
    Url(Client, Url),
    File(PathBuf),
}

/// Never a shared secret.
pub(super) struct PublicKey {
    /// A digest of the key, since a provider may give a new key an old `kid`.
    pub(super) id: String,
    pub(super) kid: Option<String>,
    pub(super) algorithms: Vec<Algorithm>,
    pub(super) decoding: DecodingKey,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

impl Source {
    pub(super) fn at(url: &Url) -> anyhow::Result<Self> {
        let mut client = Client::builder()
            .redirect(redirect::Policy::none())
            .user_agent("towline-frontend")
            .pool_max_idle_per_host(0);
        if url.host_str().is_some_and(is_loopback) {
            client = client.no_proxy();
        }
        let client = client
            .build()
            .context("cannot set up TLS for --idp-jwks-url")?;
        Ok(Self::Url(client, url.clone()))
    }

    pub(super) async fn read(&self) -> anyhow::Result<Vec<PublicKey>> {
        match self {
            Self::Url(client, url) => fetch(client, url).await.context("--idp-jwks-url"),
            Self::File(file) => {
                let key = async { PublicKey::from_pem(&tokio::fs::read_to_string(file).await?) };
                let key = key
                    .await
                    .with_context(|| format!("cannot use --idp-key {}", file.display()))?;
                Ok(vec![key])
            }
        }
    }
}

async fn fetch(client: &Client, url: &Url) -> anyhow::Result<Vec<PublicKey>> {
    // The URL stays out of the log, since it may hold a credential.
    let response = client.get(url.clone()).send().await;
    let mut response = response.map_err(reqwest::Error::without_url)?;
    ensure!(
        response.status() == StatusCode::OK,
        "it answered {}",
        response.status()
    );
    let mut json = Vec::new();
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(reqwest::Error::without_url)?
    {
        ensure!(
            json.len() + chunk.len() <= MAX_SIZE,
            "it sent more than {MAX_SIZE} bytes"
        );
        json.extend_from_slice(&chunk);
    }
    let KeySet { keys } = body::parse_json(&json)?;
    let keys: Vec<_> = keys.into_iter().filter_map(PublicKey::from_jwk).collect();
    ensure!(keys.len() <= MAX_KEYS, "it lists more than {MAX_KEYS} keys");
    Ok(keys)
}

impl PublicKey {
    /// `None` for a key of another kind or purpose, which does not spoil the rest of its set.
    fn from_jwk(json: Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(json).ok()?;
        let decoding = DecodingKey::from_jwk(&jwk).ok()?;
        let purpose = jwk.common.public_key_use;
        if decoding.family() == AlgorithmFamily::Hmac
            || purpose.is_some_and(|purpose| purpose != PublicKeyUse::Signature)
        {
            return None;
        }
        let mut algorithms = decoding.family().algorithms().to_vec();
        if let Some(named) = jwk.common.key_algorithm {
            let named = Algorithm::try_from(named).ok()?;
            algorithms.retain(|&algorithm| algorithm == named);
        }
        let kid = jwk.common.key_id;
        let essence = serde_json::to_vec(&(&kid, &algorithms, &jwk.algorithm)).ok()?;
        Some(Self {
            id: Fingerprint::of(&essence).to_string(),
            kid,
            algorithms,
            decoding,
        })
    }

    /// The parser's errors are left out, since they can quote a line of a key.
    fn from_pem(text: &str) -> anyhow::Result<Self> {
        ensure!(
            !text.contains("PRIVATE KEY-----"),
            "it is a private key; give the public one"
        );
        let pem = strip_bom(text.as_bytes());
        let decoding = DecodingKey::from_rsa_pem(pem)
            .or_else(|_| DecodingKey::from_ec_pem(pem))
            .or_else(|_| DecodingKey::from_ed_pem(pem))
            .ok()
            .context("it holds no RSA, ECDSA or Ed25519 public key in PEM")?;
        Ok(Self {
            id: Fingerprint::of(decoding.try_get_as_bytes()?).to_string(),
            kid: None,
            algorithms: decoding.family().algorithms().to_vec(),
            decoding,
        })
    }
}

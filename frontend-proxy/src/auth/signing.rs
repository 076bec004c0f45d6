//! The keys that sign the frontend's own tokens, with HS256. They never leave the registry.

use std::io::Write;

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use towline_shared::Secret;

use super::claims::Claims;
use crate::Storage;
use crate::registry::{News, Registry};

const PURPOSE: &str = "tokens";

/// The length of a key's ID, which is the start of its fingerprint.
pub(super) const ID_LENGTH: usize = 8;

pub(super) struct SigningKey {
    pub(super) id: String,
    created_at: jiff::Timestamp,
    encoding: EncodingKey,
    decoding: DecodingKey,
    /// What signs passes.
    pub(super) passes: Secret,
}

/// Each prints the keys that are then in use.
#[derive(Debug, Clone, Copy, clap::Subcommand)]
pub enum KeyCommand {
    /// Show the keys whose tokens work, newest first
    List,
    /// Sign with a new key from now on. Tokens of the older keys go on working
    Rotate,
    /// Delete every key but the newest, which ends their tokens
    Retire,
}

impl SigningKey {
    /// Makes the first key, if there is none.
    pub(super) async fn provide(registry: &Registry) -> anyhow::Result<()> {
        registry.secret(PURPOSE).await.map(drop)
    }

    /// Newest first.
    pub(super) async fn all(registry: &Registry) -> anyhow::Result<Vec<Self>> {
        let parse = |(material, created_at): (String, i64)| {
            let secret = Secret::new(&material);
            Ok(Self {
                id: secret.fingerprint().to_string()[..ID_LENGTH].to_owned(),
                created_at: jiff::Timestamp::from_microsecond(created_at)?,
                encoding: EncodingKey::from_secret(secret.expose().as_bytes())?,
                decoding: DecodingKey::from_secret(secret.expose().as_bytes())?,
                passes: secret.derive("passes"),
            })
        };
        registry
            .keys(PURPOSE)
            .await?
            .into_iter()
            .map(parse)
            .collect()
    }

    pub(super) fn sign(&self, claims: &Claims) -> jsonwebtoken::errors::Result<String> {
        let mut header = Header::new(Algorithm::HS256);
        header.kid = Some(self.id.clone());
        jsonwebtoken::encode(&header, claims, &self.encoding)
    }

    pub(super) fn open(&self, token: &str) -> jsonwebtoken::errors::Result<Claims> {
        let mut validation = Validation::new(Algorithm::HS256);
        (validation.leeway, validation.validate_nbf) = (0, true);
        Ok(jsonwebtoken::decode(token, &self.decoding, &validation)?.claims)
    }
}

impl KeyCommand {
    /// Works whether or not a frontend is running on `storage`.
    pub async fn run(self, storage: &Storage) -> anyhow::Result<()> {
        let registry = Registry::open(storage).await?;
        SigningKey::provide(&registry).await?;
        match self {
            Self::List => {}
            Self::Rotate => registry.add_key(PURPOSE, Secret::random().expose()).await?,
            Self::Retire => registry.delete_older_keys(PURPOSE).await?,
        }
        registry.announce(&News::Access).await;
        let keys = SigningKey::all(&registry).await?;
        registry.close().await;
        for (age, SigningKey { id, created_at, .. }) in keys.iter().enumerate() {
            let role = if age == 0 { "current" } else { "old" };
            writeln!(std::io::stdout(), "{id}  {created_at:.0}  {role}")?;
        }
        Ok(())
    }
}

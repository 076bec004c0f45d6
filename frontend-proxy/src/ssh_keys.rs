//! The public keys that are registered for SSH.

use std::time::Duration;

use russh::keys::{Algorithm, HashAlg, PublicKey};
use tokio::sync::broadcast;
use tokio::time::timeout;
use towline_shared::text::trim_pasted;
use towline_shared::{ApiError, Reason};

use crate::auth::Caller;
use crate::registry::{News, Registry, SshKey};

/// How often a connection looks whether its key is still there, in case it missed the news.
const RECHECK: Duration = Duration::from_secs(60);

const MIN_RSA_BITS: u32 = 2048;

#[derive(Clone)]
pub(crate) struct SshKeys {
    registry: Registry,
    deleted: broadcast::Sender<Option<String>>,
}

impl SshKeys {
    pub(crate) fn new(registry: Registry) -> Self {
        Self {
            registry,
            deleted: broadcast::Sender::new(64),
        }
    }

    /// Takes the content of a `.pub` file, and gives the key's ID.
    pub(crate) async fn add(&self, caller: &Caller, text: &str) -> Result<String, ApiError> {
        let key = parse(text).map_err(|cause| {
            ApiError::new(Reason::InvalidPublicKey, format!("public_key {cause}"))
        })?;
        let key = SshKey {
            key_id: uuid::Uuid::new_v4().to_string(),
            tenant: caller.tenant.clone(),
            is_operator: caller.is_proven_operator(),
            fingerprint: fingerprint(&key),
            public_key: key.to_openssh().map_err(ApiError::internal)?,
            created_at: jiff::Timestamp::now(),
        };
        self.registry.insert_ssh_key(&key).await
    }

    pub(crate) async fn list(&self, caller: &Caller) -> Result<Vec<SshKey>, ApiError> {
        self.registry.ssh_keys(caller.only_tenant()).await
    }

    pub(crate) async fn delete(&self, caller: &Caller, id: &str) -> Result<(), ApiError> {
        let is_own = |key: SshKey| caller.acts_for(&key.tenant);
        if !self.registry.ssh_key(id).await?.is_some_and(is_own) {
            let message = format!("no such SSH key: {id}");
            return Err(ApiError::new(Reason::KeyNotFound, message));
        }
        self.registry.delete_ssh_key(id).await?;
        self.note_deleted(id.to_owned());
        self.registry
            .announce(&News::KeyDeleted { key: id.to_owned() })
            .await;
        Ok(())
    }

    pub(crate) fn note_deleted(&self, id: String) {
        let _ = self.deleted.send(Some(id));
    }

    /// Has every connection look whether its key is still there.
    pub(crate) fn recheck(&self) {
        let _ = self.deleted.send(None);
    }

    /// One for each tenant that has registered `key`.
    pub(crate) async fn registrations(&self, key: &PublicKey) -> Result<Vec<SshKey>, ApiError> {
        self.registry.ssh_keys_with(&fingerprint(key)).await
    }

    /// Returns once the key is deleted, even if that was before this call.
    pub(crate) async fn gone(&self, id: &str) {
        let mut deleted = self.deleted.subscribe();
        while !matches!(self.registry.ssh_key(id).await, Ok(None)) {
            let news = async {
                while let Ok(Some(other)) = deleted.recv().await {
                    if other == id {
                        return true;
                    }
                }
                false
            };
            if timeout(RECHECK, news).await == Ok(true) {
                return;
            }
        }
    }
}

/// No error repeats the text, which may be a private key sent by mistake.
fn parse(text: &str) -> Result<PublicKey, &'static str> {
    let line = trim_pasted(text).replace('\t', " ");
    if line.contains("PRIVATE KEY-----") {
        return Err("is a private key; send the content of its .pub file");
    }
    if line.contains(char::is_control) {
        return Err("must be one key on one line");
    }
    let key = PublicKey::from_openssh(&line)
        .map_err(|_| "is not a line of a .pub file, such as `ssh-ed25519 AAAA… comment`")?;
    match (key.algorithm(), key.key_data().rsa()) {
        (_, Some(rsa)) if rsa.key_size() < MIN_RSA_BITS => Err("is RSA of fewer than 2048 bits"),
        (
            Algorithm::Ed25519
            | Algorithm::Ecdsa { .. }
            | Algorithm::Rsa { .. }
            | Algorithm::SkEd25519
            | Algorithm::SkEcdsaSha2NistP256,
            _,
        ) => Ok(key),
        _ => Err("must be an Ed25519, ECDSA or RSA key"),
    }
}

fn fingerprint(key: &PublicKey) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

//! Who has logged in, and to which instance.

use std::sync::Arc;

use http::StatusCode;
use russh::keys::PublicKey;
use towline_shared::{ApiError, InstanceId, Reason};

use super::Ssh;
use super::user::id_in;
use crate::auth::Caller;
use crate::ownership::ambiguous;
use crate::serve::events::LAPSED;

pub(super) struct Login {
    pub(super) caller: Arc<Caller>,
    pub(super) instance: InstanceId,
    pub(super) key_id: Option<String>,
}

impl Ssh {
    pub(super) async fn login(&self, caller: Arc<Caller>, user: &str) -> Result<Login, ApiError> {
        Ok(Login {
            instance: self.instance(&caller, user).await?,
            caller,
            key_id: None,
        })
    }

    /// Of the tenants that registered `key`, takes the one that has the instance.
    pub(super) async fn login_by_key(
        &self,
        key: &PublicKey,
        user: &str,
    ) -> Result<Login, ApiError> {
        let mut found = Err(ApiError::new(
            Reason::UnknownKey,
            "the key is not registered",
        ));
        for key in self.keys.registrations(key).await? {
            let caller = Arc::new(Caller::of_key(key.tenant, key.is_operator));
            match (self.login(caller, user).await, &found) {
                (Ok(login), Ok(Login { instance, .. })) if login.instance != *instance => {
                    return Err(ambiguous(user));
                }
                (Ok(login), Err(_)) => {
                    let key_id = Some(key.key_id);
                    found = Ok(Login { key_id, ..login });
                }
                // Passing over this tenant could send the user into another's sandbox.
                (Err(error), _) if error.status() != StatusCode::NOT_FOUND => return Err(error),
                (Err(error), Err(_)) => found = Err(error),
                (_, Ok(_)) => {}
            }
        }
        found
    }

    /// Returns, with the reason, when the login's credential is no longer good.
    pub(super) async fn lapsed(&self, login: &Login) -> &'static str {
        match &login.key_id {
            Some(id) => {
                self.keys.gone(id).await;
                "the SSH key was deleted"
            }
            None => {
                login.caller.lapsed().await;
                LAPSED
            }
        }
    }

    async fn instance(&self, caller: &Caller, user: &str) -> Result<InstanceId, ApiError> {
        if let Some(id) = id_in(user) {
            // Never a name, or another tenant who registered the same key could take the login.
            return self.fleet.get(caller, id).await.map(|_| id);
        }
        self.fleet.find(caller, user).await
    }
}

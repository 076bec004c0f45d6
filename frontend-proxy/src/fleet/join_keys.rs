//! Join keys: one join string for many identical sandboxes.

use towline_shared::api::keys::JoinKey;
use towline_shared::{ApiError, JoinString, Reason};

use super::Fleet;
use crate::auth::Caller;

impl Fleet {
    pub(crate) async fn create_join_key(&self, mut key: JoinKey) -> Result<JoinString, ApiError> {
        key.gateway = self.checked_gateway(&key.tenant, key.gateway)?;
        let join = JoinString {
            is_shared: true,
            ..self.joins.random(key.key_id)
        };
        self.registry.insert_join_key(&key, &join.secret).await?;
        Ok(join)
    }

    pub(crate) async fn join_keys(&self, caller: &Caller) -> Result<Vec<JoinKey>, ApiError> {
        self.registry.join_keys(caller.only_tenant()).await
    }

    /// The instances that came from it stay.
    pub(crate) async fn delete_join_key(&self, caller: &Caller, id: &str) -> Result<(), ApiError> {
        match id.parse() {
            Ok(id)
                if self
                    .registry
                    .delete_join_key(id, caller.only_tenant())
                    .await? =>
            {
                Ok(())
            }
            _ => Err(ApiError::new(
                Reason::KeyNotFound,
                format!("join key not found: {id}"),
            )),
        }
    }
}

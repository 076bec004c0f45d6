//! Creating an instance, once however often it is asked for with one `Idempotency-Key`.

use towline_shared::{ApiError, InstanceId, JoinString, Reason};

use super::Fleet;
use super::launched::Launch;
use crate::auth::Caller;
use crate::registry::{Description, OnTimeout};

impl Fleet {
    /// Also returns the names of the launch's fields that were ignored.
    pub(crate) async fn create(
        &self,
        caller: &Caller,
        mut description: Description,
        launch: Option<Launch>,
    ) -> Result<(JoinString, Vec<String>), ApiError> {
        let (tenant, mut ignored) = (&caller.tenant, Vec::new());
        let made = async {
            let Some(launch) = launch else {
                description.gateway = self.checked_gateway(tenant, description.gateway.take())?;
                return self.register(tenant, &description).await;
            };
            let plan = self.plan(caller, launch).await?;
            if description
                .e2b
                .as_ref()
                .is_some_and(|it| it.on_timeout != OnTimeout::Delete)
            {
                self.check_stop(&plan).await?;
            }
            ignored.clone_from(&plan.ignored);
            let asked = description.gateway.take().or(plan.gateway.clone());
            description.gateway = self.checked_gateway(tenant, asked)?;
            let id = self.launch(tenant, &description, &plan).await?;
            Ok(self.joins.derived(id))
        };
        // A repeat fails on its key, or on whatever has changed since the first, such as a quota.
        let join = match (made.await, &description.request) {
            (Err(error), Some(request)) => {
                let (id, secret_hash) =
                    self.registry.made_by(tenant, request).await?.ok_or(error)?;
                let join = self.joins.derived(id);
                if join.secret.fingerprint().to_string() != secret_hash {
                    let message = format!(
                        "this Idempotency-Key made instance {id}, which has since been rotated"
                    );
                    return Err(ApiError::new(Reason::KeyReused, message));
                }
                join
            }
            (made, _) => made?,
        };
        Ok((join, ignored))
    }

    /// An instance whose executor someone else starts.
    pub(super) async fn register(
        &self,
        tenant: &str,
        description: &Description,
    ) -> Result<JoinString, ApiError> {
        let id = InstanceId::random();
        let join = match description.request {
            Some(_) => self.joins.derived(id),
            None => self.joins.random(id),
        };
        let insert = self
            .registry
            .insert(id, tenant, description, &join.secret, None);
        insert.await?;
        Ok(join)
    }
}

//! How many instances a tenant may have.

use sqlx::{AnyConnection, query, query_scalar};
use towline_shared::{ApiError, Reason};

use super::{Pending, Registry};

#[derive(Clone, Copy, Default)]
pub(super) struct Quota(Option<u32>);

impl Registry {
    pub(crate) fn with_quota(mut self, instances: Option<u32>) -> Self {
        self.quota = Quota(instances);
        self
    }
}

impl Quota {
    /// For the transaction that has just given the tenant an instance.
    pub(super) async fn check(
        self,
        transaction: &mut AnyConnection,
        tenant: &str,
    ) -> Result<(), ApiError> {
        let Some(quota) = self.0 else {
            return Ok(());
        };
        lock_tenant(transaction, tenant).await?;
        let count = query_scalar("SELECT COUNT(*) FROM instances WHERE tenant = $1").bind(tenant);
        let count: i64 = count.fetch_one(transaction).answered().await?;
        if count <= quota.into() {
            return Ok(());
        }
        Err(ApiError::new(
            Reason::InstanceQuota,
            format!("the tenant has all of its {quota} instances; delete one first"),
        ))
    }
}

/// So that racing inserts are counted one after another. A transaction that has written holds
/// SQLite's one write lock already.
pub(super) async fn lock_tenant(
    transaction: &mut AnyConnection,
    tenant: &str,
) -> Result<(), ApiError> {
    if transaction.backend_name() == "PostgreSQL" {
        let lock = query("SELECT pg_advisory_xact_lock(hashtext($1))::TEXT").bind(tenant);
        lock.execute(transaction).answered().await?;
    }
    Ok(())
}

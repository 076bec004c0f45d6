//! How many instances a tenant may have.

use http::StatusCode;
use sqlx::{AnyConnection, query_scalar};
use towline_shared::ApiError;

use super::{Registry, unavailable};

#[derive(Clone, Copy, Default)]
pub(super) struct Quota(Option<u32>);

impl Registry {
    pub(crate) fn with_quota(mut self, instances: Option<u32>) -> Self {
        self.quota = Quota(instances);
        self
    }
}

impl Quota {
    /// For the transaction that has just inserted an instance. It holds SQLite's one write lock,
    /// so racing inserts are counted one after another.
    pub(super) async fn check(
        self,
        transaction: &mut AnyConnection,
        tenant: &str,
    ) -> Result<(), ApiError> {
        let Some(quota) = self.0 else {
            return Ok(());
        };
        let count = query_scalar("SELECT COUNT(*) FROM instances WHERE tenant = $1").bind(tenant);
        let count: i64 = count.fetch_one(transaction).await.map_err(unavailable)?;
        if count <= quota.into() {
            return Ok(());
        }
        Err(ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            "instance_quota",
            format!("the tenant has all of its {quota} instances; delete one first"),
        ))
    }
}

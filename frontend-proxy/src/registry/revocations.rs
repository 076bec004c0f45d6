//! The tokens that have been ended before their time.

use std::collections::{HashMap, HashSet};

use sqlx::{Any, Transaction, query, query_as, query_scalar};
use towline_shared::{ApiError, Reason};

use super::{CLOCK_MARGIN, Pending, Registry, now};

/// The most revoked IDs that one tenant may have. Every frontend holds them all in memory.
const MAX_IDS: i64 = 10_000;

/// Stands for every tenant. No tenant's name is empty.
const ANY_TENANT: &str = "";

#[derive(Default)]
pub(crate) struct Revocations {
    edition: i64,
    ids: HashMap<String, HashSet<String>>,
    cutoffs: HashMap<String, i64>,
}

impl Revocations {
    /// `ids` are in lower case, and `issued` is in microseconds since 1970.
    pub(crate) fn cover(&self, tenant: &str, ids: &[String], issued: i64) -> bool {
        let lists = [tenant, ANY_TENANT].map(|tenant| self.ids.get(tenant));
        let is_listed = |list: &HashSet<String>| ids.iter().any(|id| list.contains(id));
        lists.into_iter().flatten().any(is_listed)
            || self.cutoffs.get(tenant).is_some_and(|&end| issued < end)
    }
}

impl Registry {
    /// `None` if nothing has changed since `known` was read.
    pub(crate) async fn revocations_after(
        &self,
        known: &Revocations,
    ) -> Result<Option<Revocations>, ApiError> {
        let read = async {
            // First, so that a change during the reading is read again next time.
            let edition = query_scalar("SELECT edition FROM revocation_edition");
            let edition: i64 = edition.fetch_one(&self.pool).await?;
            if edition == known.edition {
                return Ok(None);
            }
            let mut ids = HashMap::<String, HashSet<String>>::new();
            let rows = query_as::<_, (String, String)>("SELECT tenant, jti FROM revoked_tokens");
            for (tenant, id) in rows.fetch_all(&self.pool).await? {
                ids.entry(tenant).or_default().insert(id);
            }
            let rows =
                query_as::<_, (String, i64)>("SELECT tenant, issued_before FROM token_cutoffs");
            let cutoffs = rows.fetch_all(&self.pool).await?.into_iter().collect();
            Ok(Some(Revocations {
                edition,
                ids,
                cutoffs,
            }))
        };
        read.answered().await
    }

    /// Without a `tenant`, it applies to every tenant. Without `expires_at`, the row is kept for good.
    pub(crate) async fn revoke_token(
        &self,
        tenant: Option<&str>,
        id: &str,
        expires_at: Option<i64>,
    ) -> Result<(), ApiError> {
        let _turn = self.turn().await?;
        let mut change = self.change_revocations().answered().await?;
        self.delete_previews_made_with(&mut change, tenant, id)
            .await?;
        let tenant = tenant.unwrap_or(ANY_TENANT);
        let insert = query(
            "INSERT INTO revoked_tokens (tenant, jti, revoked_at, expires_at)
             VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(tenant).bind(id).bind(now()).bind(expires_at);
        insert.execute(&mut *change).answered().await?;
        let count = query_scalar("SELECT COUNT(*) FROM revoked_tokens WHERE tenant = $1");
        let count = count.bind(tenant).fetch_one(&mut *change);
        let count: i64 = count.answered().await?;
        if count > MAX_IDS && tenant != ANY_TENANT {
            let message = format!(
                "the tenant has {MAX_IDS} revoked tokens that may not have expired; revoke with `before`"
            );
            return Err(ApiError::new(Reason::TooManyRevocations, message));
        }
        change.commit().answered().await
    }

    /// A cutoff never moves back.
    pub(crate) async fn revoke_tokens_before(
        &self,
        tenant: &str,
        time: i64,
    ) -> Result<(), ApiError> {
        let _turn = self.turn().await?;
        let write = async {
            let mut change = self.change_revocations().await?;
            let upsert = query(
                "INSERT INTO token_cutoffs (tenant, issued_before) VALUES ($1, $2)
                 ON CONFLICT (tenant) DO UPDATE SET issued_before = excluded.issued_before
                 WHERE token_cutoffs.issued_before < excluded.issued_before",
            );
            upsert.bind(tenant).bind(time).execute(&mut *change).await?;
            // A token is issued before it is revoked, so the cutoff makes these rows redundant.
            let prune = query("DELETE FROM revoked_tokens WHERE tenant = $1 AND revoked_at < $2");
            prune
                .bind(tenant)
                .bind(time - CLOCK_MARGIN)
                .execute(&mut *change)
                .await?;
            change.commit().await
        };
        write.answered().await
    }

    /// Updating the edition's row locks it, which also serialises the writers.
    async fn change_revocations(&self) -> sqlx::Result<Transaction<'static, Any>> {
        let mut change = self.pool.begin().await?;
        let count = query("UPDATE revocation_edition SET edition = edition + 1");
        count.execute(&mut *change).await?;
        let prune =
            query("DELETE FROM revoked_tokens WHERE expires_at < $1").bind(now() - CLOCK_MARGIN);
        prune.execute(&mut *change).await?;
        Ok(change)
    }
}

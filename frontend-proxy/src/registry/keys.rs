//! The frontend's own keys.

use sqlx::query_scalar;

use super::{Registry, now};

impl Registry {
    /// The newest key for `purpose`. The first is made by `generate`; if two processes make one at
    /// once, both get the same.
    pub(crate) async fn key(
        &self,
        purpose: &str,
        generate: impl FnOnce() -> anyhow::Result<String>,
    ) -> anyhow::Result<String> {
        let newest = || {
            query_scalar(
                "SELECT material FROM keys WHERE purpose = $1 ORDER BY generation DESC LIMIT 1",
            )
            .bind(purpose)
        };
        if let Some(material) = newest().fetch_optional(&self.pool).await? {
            return Ok(material);
        }
        sqlx::query(
            "INSERT INTO keys (purpose, generation, material, created_at) VALUES ($1, 1, $2, $3)
             ON CONFLICT DO NOTHING",
        )
        .bind(purpose)
        .bind(generate()?)
        .bind(now())
        .execute(&self.pool)
        .await?;
        Ok(newest().fetch_one(&self.pool).await?)
    }
}

//! The frontend's own keys.

use sqlx::query_scalar;
use towline_shared::Secret;

use super::{Pending, Registry, now};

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

    /// The same, for a key that is a random secret.
    pub(crate) async fn secret(&self, purpose: &str) -> anyhow::Result<Secret> {
        let key = self.key(purpose, || Ok(Secret::random().expose().to_owned()));
        Ok(Secret::new(&key.await?))
    }

    /// Each key's material and the time it was made, newest first.
    pub(crate) async fn keys(&self, purpose: &str) -> sqlx::Result<Vec<(String, i64)>> {
        let select =
            "SELECT material, created_at FROM keys WHERE purpose = $1 ORDER BY generation DESC";
        sqlx::query_as(select)
            .bind(purpose)
            .fetch_all(&self.pool)
            .in_time()
            .await
    }

    /// Makes `material` the newest key of a purpose that has one.
    pub(crate) async fn add_key(&self, purpose: &str, material: &str) -> sqlx::Result<()> {
        let insert = sqlx::query(
            "INSERT INTO keys (purpose, generation, material, created_at)
             VALUES ($1, (SELECT MAX(generation) + 1 FROM keys WHERE purpose = $1), $2, $3)",
        );
        insert
            .bind(purpose)
            .bind(material)
            .bind(now())
            .execute(&self.pool)
            .await
            .map(drop)
    }

    pub(crate) async fn delete_older_keys(&self, purpose: &str) -> sqlx::Result<()> {
        let delete = sqlx::query(
            "DELETE FROM keys WHERE purpose = $1
             AND generation < (SELECT MAX(generation) FROM keys WHERE purpose = $1)",
        );
        delete.bind(purpose).execute(&self.pool).await.map(drop)
    }
}

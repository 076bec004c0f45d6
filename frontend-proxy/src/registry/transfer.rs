//! Copying a SQLite registry into PostgreSQL.

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Column, Row, ValueRef, query, query_scalar};

use super::{Place, Registry};

impl Registry {
    /// Copies every row into `destination`, all or nothing, and gives their number. The keys come
    /// too, so tokens and join strings go on working.
    pub(crate) async fn copy_into(&self, destination: &Self) -> anyhow::Result<u64> {
        ensure!(
            matches!(
                (&self.place, &destination.place),
                (Place::Sqlite(_), Place::Postgres(_))
            ),
            "the registry must be SQLite, and --to a postgres:// URL"
        );
        let has_keys = query("SELECT purpose FROM keys LIMIT 1")
            .fetch_optional(&self.pool)
            .await?
            .is_some();
        ensure!(
            has_keys,
            "that registry is new and empty; check --state-dir"
        );
        // In the order of their creation, which puts a table before those that refer to it.
        let tables = query_scalar(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '_sqlx*' AND name NOT GLOB 'sqlite_*' ORDER BY rowid",
        );
        let tables: Vec<String> = tables.fetch_all(&self.pool).await?;
        let mut transaction = destination.pool.begin().await?;
        query("LOCK TABLE keys").execute(&mut *transaction).await?;
        let is_used = query("SELECT purpose FROM keys LIMIT 1")
            .fetch_optional(&mut *transaction)
            .await?
            .is_some();
        ensure!(
            !is_used,
            "a frontend has already used that database, and made keys of its own there; give an empty one"
        );
        let mut count = 0;
        for table in tables {
            // A migration may have given it a first row.
            let clear = query(AssertSqlSafe(format!("DELETE FROM {table}")));
            clear.execute(&mut *transaction).await?;
            let mut rows = query(AssertSqlSafe(format!("SELECT * FROM {table}"))).fetch(&self.pool);
            while let Some(row) = rows.try_next().await? {
                insert(&mut transaction, &table, &row)
                    .await
                    .with_context(|| format!("cannot copy a row of {table}"))?;
                count += 1;
            }
        }
        transaction.commit().await?;
        Ok(count)
    }
}

/// Every column is text or a 64-bit integer.
async fn insert(connection: &mut AnyConnection, table: &str, row: &AnyRow) -> sqlx::Result<()> {
    let is_given = |name: &&str| row.try_get_raw(*name).is_ok_and(|value| !value.is_null());
    let names: Vec<_> = row
        .columns()
        .iter()
        .map(Column::name)
        .filter(is_given)
        .collect();
    let places: Vec<_> = (1..=names.len())
        .map(|number| format!("${number}"))
        .collect();
    let mut insert = query(AssertSqlSafe(format!(
        "INSERT INTO {table} ({}) VALUES ({})",
        names.join(", "),
        places.join(", ")
    )));
    for name in names {
        insert = match row.try_get::<String, _>(name) {
            Ok(text) => insert.bind(text),
            Err(_) => insert.bind(row.try_get::<i64, _>(name)?),
        };
    }
    insert.execute(connection).await.map(drop)
}

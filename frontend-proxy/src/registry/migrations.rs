//! The registry's format, one migration to a version.
//!
//! A released migration never changes: its checksum is stored with the data.

use anyhow::bail;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyPool, SqlStr};

const MIGRATIONS: &[(&str, &str)] = &[
    (
        "instances and keys",
        include_str!("../../migrations/0001_instances_and_keys.sql"),
    ),
    (
        "ssh keys",
        include_str!("../../migrations/0002_ssh_keys.sql"),
    ),
    (
        "lifetimes and join keys",
        include_str!("../../migrations/0003_lifetimes_and_join_keys.sql"),
    ),
    (
        "launches",
        include_str!("../../migrations/0004_launches.sql"),
    ),
    (
        "revocations",
        include_str!("../../migrations/0005_revocations.sql"),
    ),
    ("nodes", include_str!("../../migrations/0006_nodes.sql")),
    ("pruning", include_str!("../../migrations/0007_pruning.sql")),
    (
        "previews",
        include_str!("../../migrations/0008_previews.sql"),
    ),
    (
        "sandbox lives",
        include_str!("../../migrations/0009_sandbox_lives.sql"),
    ),
    ("gateway", include_str!("../../migrations/0010_gateway.sql")),
    ("e2b", include_str!("../../migrations/0011_e2b.sql")),
];

pub(super) async fn run(pool: &AnyPool) -> anyhow::Result<()> {
    let migrations = (1..).zip(MIGRATIONS).map(|(version, &(name, sql))| {
        Migration::new(
            version,
            name.into(),
            MigrationType::Simple,
            SqlStr::from_static(sql),
            false,
        )
    });
    match Migrator::with_migrations(migrations.collect())
        .run(pool)
        .await
    {
        Err(MigrateError::VersionMissing(version)) => {
            bail!(
                "it has format version {version}, from a newer towline-frontend; upgrade this one"
            )
        }
        result => Ok(result?),
    }
}

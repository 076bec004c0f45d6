//! Opening the registry in a SQLite file.

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::anyhow;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyPool, Executor};

use super::migrations;

/// One connection for all work, and one that only reads, which no write keeps waiting.
pub(super) async fn connect(file: &Path) -> anyhow::Result<(AnyPool, AnyPool)> {
    let directory = file.parent().unwrap_or(file);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)?;
    // The frontend and its `token` command may start together, and sqlx takes no lock on SQLite
    // while it migrates.
    let one_at_a_time = File::open(directory)?;
    one_at_a_time.lock()?;
    if !file.exists() {
        tracing::info!(file = %file.display(), "creating a new registry, with new keys");
        private_file(file)?;
    }

    // It holds the signing keys, and one that was restored from a backup may be open to all.
    let _ = std::fs::set_permissions(file, Permissions::from_mode(0o600));

    sqlx::any::install_default_drivers();
    let pool = connection(file).await?;
    migrations::run(&pool).await?;
    Ok((pool, connection(file).await?))
}

async fn connection(file: &Path) -> sqlx::Result<AnyPool> {
    let path = percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    // One connection: SQLite writes one transaction at a time anyway, and queueing here is fairer
    // than its retries.
    AnyPoolOptions::new()
        .max_connections(1)
        .test_before_acquire(false)
        // Kept for good: there may be no descriptor left to open another with.
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(|connection, _| {
            let durable = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";
            Box::pin(async move { connection.execute(durable).await.map(drop) })
        })
        .connect(&format!("sqlite:{path}"))
        .await
}

/// A lock that only one frontend can hold.
pub(super) fn claim(file: &Path) -> anyhow::Result<File> {
    let claim = private_file(&file.with_extension("lock"))?;
    claim.try_lock().map_err(|_| {
        let file = file.display();
        anyhow!("another frontend is using {file}. Stop it, or choose another --state-dir")
    })?;
    Ok(claim)
}

fn private_file(path: &Path) -> std::io::Result<File> {
    OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
}

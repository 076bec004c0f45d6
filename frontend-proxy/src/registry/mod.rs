//! Instances and the frontend's keys, in SQL.

mod columns;
mod instances;
mod join_keys;
mod keys;
mod launches;
mod lifetimes;
mod migrations;
mod quota;
mod revocations;
mod sightings;
mod ssh_keys;

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyPool, Executor};
use towline_shared::ApiError;

pub(crate) use columns::as_stored;
pub(crate) use instances::{Cursor, Description, Record, Search, Standing};
pub(crate) use join_keys::JoinKey;
pub(crate) use launches::{Launch, Phase};
pub(crate) use lifetimes::End;
pub(crate) use revocations::Revocations;
pub(crate) use ssh_keys::SshKey;

use crate::Storage;

#[derive(Clone)]
pub(crate) struct Registry {
    pool: AnyPool,
    sightings: Arc<sightings::Sightings>,
    quota: quota::Quota,
    file: PathBuf,
    _claim: Option<Arc<File>>,
}

impl Registry {
    /// Opens the database, creating it or bringing it up to date as needed.
    pub(crate) async fn open(storage: &Storage) -> anyhow::Result<Self> {
        let file = match &storage.database_url {
            None => storage.state_dir()?.join("registry.db"),
            Some(url) => {
                let path = url
                    .strip_prefix("sqlite://")
                    .or(url.strip_prefix("sqlite:"));
                path.context("--database-url must have the form sqlite://PATH")?
                    .into()
            }
        };
        let file = std::path::absolute(file)?;
        let pool = connect(&file).await.with_context(|| {
            format!(
                "cannot open the registry {}; check --state-dir",
                file.display()
            )
        })?;
        Ok(Self {
            pool,
            sightings: Arc::default(),
            quota: quota::Quota::default(),
            file,
            _claim: None,
        })
    }

    /// Claims the database for this frontend. A second one would not see the first one's tunnels.
    pub(crate) fn exclusive(mut self) -> anyhow::Result<Self> {
        let claim = private_file(&self.file.with_extension("lock"))?;
        claim.try_lock().map_err(|_| {
            let file = self.file.display();
            anyhow!("another frontend is using {file}. Stop it, or choose another --state-dir")
        })?;
        self._claim = Some(Arc::new(claim));
        Ok(self)
    }

    /// Folds the write-ahead log into the database file.
    pub(crate) async fn close(&self) {
        self.write_sightings().await;
        self.pool.close().await;
    }
}

async fn connect(file: &Path) -> anyhow::Result<AnyPool> {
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
    let path = percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    // One connection: SQLite writes one transaction at a time anyway, and queueing here is fairer
    // than its retries.
    let pool = AnyPoolOptions::new()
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
        .await?;
    migrations::run(&pool).await?;
    Ok(pool)
}

fn private_file(path: &Path) -> std::io::Result<File> {
    OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
}

/// The cause goes to the log only: it can name the database's host and tables.
fn unavailable(error: sqlx::Error) -> ApiError {
    tracing::error!(%error, "the registry failed");
    let message = "the frontend's registry is unavailable; its log has the cause";
    ApiError::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "registry_unavailable",
        message,
    )
}

fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

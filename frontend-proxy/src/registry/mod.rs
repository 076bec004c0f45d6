//! Instances and the frontend's keys, in SQL.
//!
//! Queries name their columns: PostgreSQL fails a prepared `SELECT *` once a newer frontend has
//! added one. Whatever locks both an instance and its tunnel's row locks the instance first.

mod columns;
mod failure;
mod instances;
mod join_keys;
mod keys;
mod launches;
mod lifetimes;
mod migrations;
mod news;
mod nodes;
mod postgres;
mod quota;
mod revocations;
mod sightings;
mod ssh_keys;
mod transfer;

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use futures_util::FutureExt;
use futures_util::future::join;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyPool, Executor};

pub(crate) use columns::as_stored;
use failure::{Pending, unavailable};
pub(crate) use instances::{Cursor, Description, Record, Search, Standing};
pub(crate) use join_keys::JoinKey;
pub(crate) use launches::{Launch, Phase};
pub(crate) use lifetimes::End;
pub(crate) use news::News;
pub(crate) use nodes::Whereabouts;
pub(crate) use revocations::Revocations;
pub(crate) use ssh_keys::SshKey;

use crate::Storage;

#[derive(Clone)]
pub(crate) struct Registry {
    pool: AnyPool,
    /// A node's lease must not wait behind its other work.
    lease_pool: AnyPool,
    sightings: Arc<sightings::Sightings>,
    quota: quota::Quota,
    place: Place,
    _claim: Option<Arc<File>>,
}

#[derive(Clone)]
enum Place {
    Sqlite(PathBuf),
    /// Its URL, which can hold a password.
    Postgres(Arc<str>),
}

impl Registry {
    /// Opens the database, creating it or bringing it up to date as needed.
    pub(crate) async fn open(storage: &Storage) -> anyhow::Result<Self> {
        match &storage.database_url {
            Some(url) => Self::at(url).await,
            None => Self::in_file(&storage.state_dir()?.join("registry.db")).await,
        }
    }

    pub(crate) async fn at(url: &str) -> anyhow::Result<Self> {
        match url.split_once(':') {
            Some(("sqlite", path)) => {
                Self::in_file(path.strip_prefix("//").unwrap_or(path).as_ref()).await
            }
            Some(("postgres" | "postgresql", _)) => {
                let pool = postgres::connect(url)
                    .await
                    .context("cannot open the registry in PostgreSQL; check the database's URL")?;
                Ok(Self {
                    lease_pool: postgres::pool(url, 1)?,
                    ..Self::on(pool, Place::Postgres(url.into()))
                })
            }
            _ => anyhow::bail!(
                "--database-url must have the form sqlite://PATH or postgres://USER:PASSWORD@HOST/DATABASE"
            ),
        }
    }

    /// Whether several frontends can use it at once.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.place, Place::Postgres(_))
    }

    async fn in_file(file: &Path) -> anyhow::Result<Self> {
        let file = std::path::absolute(file)?;
        let pool = connect(&file).await.with_context(|| {
            format!(
                "cannot open the registry {}; check --state-dir",
                file.display()
            )
        })?;
        Ok(Self::on(pool, Place::Sqlite(file)))
    }

    fn on(pool: AnyPool, place: Place) -> Self {
        Self {
            lease_pool: pool.clone(),
            pool,
            sightings: Arc::default(),
            quota: quota::Quota::default(),
            place,
            _claim: None,
        }
    }

    /// Claims a SQLite database for this frontend. A second one would not see the first one's tunnels.
    pub(crate) fn exclusive(mut self) -> anyhow::Result<Self> {
        let Place::Sqlite(file) = &self.place else {
            return Ok(self);
        };
        let claim = private_file(&file.with_extension("lock"))?;
        claim.try_lock().map_err(|_| {
            let file = file.display();
            anyhow!("another frontend is using {file}. Stop it, or choose another --state-dir")
        })?;
        self._claim = Some(Arc::new(claim));
        Ok(self)
    }

    /// Folds the write-ahead log into the database file.
    pub(crate) async fn close(&self) {
        self.write_sightings().await;
        let both = join(self.pool.close(), self.lease_pool.close());
        let _ = both.map(sqlx::Result::Ok).in_time().await;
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

fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

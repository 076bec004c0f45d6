//! Instances and the frontend's keys, in SQL.
//!
//! Queries name their columns: PostgreSQL fails a prepared `SELECT *` once a newer frontend has
//! added one. Whatever locks both an instance and its tunnel's row locks the instance first.

mod changes;
mod columns;
mod e2b;
mod engines;
mod failure;
mod gateways;
mod instances;
mod join_keys;
mod keys;
mod last_seen;
mod launches;
mod lifetimes;
mod migrations;
mod news;
mod nodes;
mod passes;
mod pools;
mod postgres;
mod previews;
mod pruning;
mod quota;
mod revocations;
mod snapshots;
mod sqlite;
mod ssh_keys;
mod transfer;
mod turns;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::join;
use sqlx::AnyPool;
use towline_shared::settings::expand_home;

pub(crate) use columns::as_stored;
pub(crate) use e2b::{Deadline, E2bOptions, E2bRecord, OnTimeout, Overdue};
pub(crate) use engines::EngineLimits;
use failure::{Pending, unavailable};
pub(crate) use instances::{Cursor, Description, Member, Record, Request, Search, Standing};
pub(crate) use launches::{LastRun, LaunchRecord, LaunchSummary, Life, NewLaunch, Phase};
pub(crate) use lifetimes::End;
pub(crate) use news::News;
pub(crate) use nodes::{LatestTunnel, Node, Whereabouts};
pub(crate) use pools::Unclaimed;
pub(crate) use postgres::Outage;
pub(crate) use previews::{EVERY_PORT, MAX_PREVIEWS, MAX_SECRETS, Maker, PreviewRecord};
pub(crate) use revocations::Revocations;
pub(crate) use snapshots::SnapshotRecord;
pub(crate) use ssh_keys::SshKey;

use crate::Storage;

/// The bytes of a name, a namespace, a label's key or value, a tenant or a token's ID. It is the longest
/// DNS name.
pub(crate) const MAX_TEXT: usize = 253;

/// The executors that one instance remembers.
pub(crate) const MAX_BOOTS: usize = 8;

/// In microseconds. A row outlasts its use by this much, since clocks differ.
const CLOCK_MARGIN: i64 = 300_000_000;

#[derive(Clone)]
pub(crate) struct Registry {
    pool: AnyPool,
    /// A node's lease must not wait behind its other work.
    lease_pool: AnyPool,
    /// For the reads of an executor's handshake, which must not wait behind writes.
    join_pool: AnyPool,
    turns: turns::Turns,
    last_seen: Arc<last_seen::Unwritten>,
    launch_changes: changes::Channel,
    gateway_changes: changes::Channel,
    quota: quota::Quota,
    place: Place,
    _claim: Option<Arc<File>>,
}

#[derive(Clone)]
enum Place {
    Sqlite(PathBuf),
    Postgres(Arc<postgres::Servers>),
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
                let path = expand_home(path.strip_prefix("//").unwrap_or(path).into())
                    .map_err(|cause| anyhow::anyhow!("invalid --database-url: {cause}"))?;
                Self::in_file(&path).await
            }
            Some(("postgres" | "postgresql", _)) => {
                let servers = postgres::Servers::connect(url)
                    .await
                    .context("cannot open the registry in PostgreSQL; check the database's URL")?;
                Ok(Self {
                    lease_pool: servers.lease_pool.clone(),
                    ..Self::on(servers.pool.clone(), Place::Postgres(Arc::new(servers)))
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

    /// Ends the choice of rows to delete. It then waits for none, so it cannot deadlock.
    fn skip_locked(&self) -> &'static str {
        match self.is_shared() {
            true => "FOR UPDATE SKIP LOCKED",
            false => "",
        }
    }

    async fn in_file(file: &Path) -> anyhow::Result<Self> {
        let file = std::path::absolute(file)?;
        let (pool, join_pool) = sqlite::connect(&file).await.with_context(|| {
            format!(
                "cannot open the registry {}; check --state-dir",
                file.display()
            )
        })?;
        Ok(Self {
            join_pool,
            ..Self::on(pool, Place::Sqlite(file))
        })
    }

    fn on(pool: AnyPool, place: Place) -> Self {
        Self {
            lease_pool: pool.clone(),
            join_pool: pool.clone(),
            turns: turns::Turns::at(&pool),
            pool,
            last_seen: Arc::default(),
            launch_changes: changes::channel(),
            gateway_changes: changes::channel(),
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
        self._claim = Some(Arc::new(sqlite::claim(file)?));
        Ok(self)
    }

    /// Folds the write-ahead log into the database file.
    pub(crate) async fn close(&self) {
        self.write_last_seen().await;
        // One after the other, since SQLite leaves the log to the connection that closes last.
        let own = self.join_pool.close().then(|()| self.pool.close());
        let all = join(own, self.lease_pool.close());
        let _ = all.map(sqlx::Result::Ok).in_time().await;
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

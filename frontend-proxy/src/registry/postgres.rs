//! Connecting to PostgreSQL.

use std::time::Duration;

use sqlx::any::AnyPoolOptions;
use sqlx::{AnyConnection, AnyPool, Connection, Executor};

use super::{Pending, migrations};

/// For each frontend. No request to a connected instance needs one.
const CONNECTIONS: u32 = 8;

/// How long a request waits for a connection before it gets 503.
const WAIT: Duration = Duration::from_secs(2);

/// A node that freezes inside a transaction must not keep its rows from the others. Notices would
/// only fill the log.
const SESSION: &str =
    "SET idle_in_transaction_session_timeout = '3s'; SET client_min_messages = warning";

pub(super) async fn connect(url: &str) -> anyhow::Result<AnyPool> {
    sqlx::any::install_default_drivers();
    // A connection of its own first, since a pool would hide the cause of a failure behind a timeout.
    AnyConnection::connect(url).in_time().await?.close().await?;
    let pool = pool(url, CONNECTIONS)?;
    // sqlx holds an advisory lock meanwhile, so nodes may start at once.
    migrations::run(&pool).await?;
    Ok(pool)
}

pub(super) fn pool(url: &str, connections: u32) -> sqlx::Result<AnyPool> {
    AnyPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(WAIT)
        .after_connect(|connection, _| {
            Box::pin(async move { connection.execute(SESSION).await.map(drop) })
        })
        // The pool's own check has no deadline, so a silent connection would keep its place.
        .after_release(|connection, _| {
            Box::pin(async move { connection.ping().in_time().await.map(|()| true) })
        })
        .connect_lazy(url)
}

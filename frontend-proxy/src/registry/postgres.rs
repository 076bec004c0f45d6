//! Connecting to PostgreSQL's primary, and to no server that is read-only.
//!
//! A standby would answer reads with what may be old, and keep its connections for good.

use std::time::Duration;
use std::{fmt, io};

use anyhow::{bail, ensure};
use parking_lot::Mutex;
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::postgres::PgListener;
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Connection, Executor, Row};
use tokio::time::timeout;

use super::{Pending, Place, Registry, migrations};

/// The size of each frontend's pool. A request to a connected instance needs no connection.
const CONNECTIONS: u32 = 8;

/// How long a request waits for a connection before it gets 503.
const WAIT: Duration = Duration::from_secs(2);

/// A node that freezes inside a transaction must not keep its rows from the others. Notices would
/// only fill the log.
const SESSION: &str =
    "SET idle_in_transaction_session_timeout = '3s'; SET client_min_messages = warning";

/// `on` at a standby, and at a former primary that was fenced by `default_transaction_read_only`.
const IS_READ_ONLY: &str = "SHOW transaction_read_only";

/// What to add to an error that holds these words.
const ADVICE: [(&str, &str); 3] = [
    (
        "startup parameter: extra_float_digits",
        " (add it to PgBouncer's ignore_startup_parameters)",
    ),
    (
        "UnknownIssuer",
        " (name the authority's PEM file as sslrootcert in the URL)",
    ),
    (
        "No such file",
        " (a file that the URL names, such as sslrootcert, is missing)",
    ),
];

#[derive(Debug)]
struct ReadOnly;

/// The servers that a URL names. Their options can hold a password.
pub(super) struct Servers {
    all: Vec<AnyConnectOptions>,
    primary: Mutex<AnyConnectOptions>,
    pub(super) pool: AnyPool,
    pub(super) lease_pool: AnyPool,
}

/// Why each server is of no use.
struct NoPrimary(Vec<(String, sqlx::Error)>);

impl Servers {
    pub(super) async fn connect(url: &str) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        let all = parse(url)?;
        // A connection of its own first, since a pool would hide the cause of a failure behind a timeout.
        let (primary, first) = match find_primary(&all).await {
            Ok(found) => found,
            Err(causes) => bail!("{causes}"),
        };
        check_session_mode(primary, first).await?;
        let servers = Self {
            pool: pool(primary, CONNECTIONS),
            lease_pool: pool(primary, 1),
            primary: Mutex::new(primary.clone()),
            all,
        };
        // sqlx holds an advisory lock meanwhile, so nodes may start at once.
        migrations::run(&servers.pool).await?;
        Ok(servers)
    }

    pub(super) async fn listener(&self) -> sqlx::Result<PgListener> {
        let url = self.primary.lock().database_url.clone();
        PgListener::connect(url.as_str()).await
    }
}

impl Registry {
    /// Sends new connections to the first server that takes writes. If none does, the error says
    /// whether one is up but read-only.
    pub(crate) async fn follow_primary(&self) -> Result<(), Outage> {
        let Place::Postgres(servers) = &self.place else {
            return Ok(());
        };
        let (primary, connection) = find_primary(&servers.all).await.map_err(|causes| {
            tracing::error!("no database server takes writes: {causes}");
            match causes.0.iter().any(|(_, error)| is_read_only(error)) {
                true => Outage::ReadOnly,
                false => Outage::Unreachable,
            }
        })?;
        for pool in [&servers.pool, &servers.lease_pool] {
            pool.set_connect_options(primary.clone());
        }
        let former = std::mem::replace(&mut *servers.primary.lock(), primary.clone());
        if former.database_url != primary.database_url {
            tracing::info!(server = name(primary), "the database has a new primary");
        }
        let _ = connection.close().in_time().await;
        Ok(())
    }
}

#[derive(PartialEq)]
pub(crate) enum Outage {
    ReadOnly,
    Unreachable,
}

/// As in libpq, the URL may name several hosts with commas between. sqlx takes one.
fn parse(url: &str) -> sqlx::Result<Vec<AnyConnectOptions>> {
    let start = url.find("://").map_or(url.len(), |at| at + 3);
    let end = url[start..]
        .find(['/', '?'])
        .map_or(url.len(), |at| start + at);
    let start = url[start..end]
        .rfind('@')
        .map_or(start, |at| start + at + 1);
    let with_host = |host| [&url[..start], host, &url[end..]].concat().parse();
    url[start..end].split(',').map(with_host).collect()
}

async fn find_primary(
    servers: &[AnyConnectOptions],
) -> Result<(&AnyConnectOptions, AnyConnection), NoPrimary> {
    let mut causes = Vec::new();
    for server in servers {
        let try_it = async {
            let mut connection = server.connect().await?;
            check_writable(&mut connection).await?;
            Ok(connection)
        };
        // A silent server must not hold up the search for another.
        let tried = match servers.len() {
            1 => try_it.in_time().await,
            _ => timeout(WAIT, try_it)
                .await
                .unwrap_or_else(|late| Err(io::Error::from(late).into())),
        };
        match tried {
            Ok(connection) => return Ok((server, connection)),
            Err(error) => causes.push((name(server), error)),
        }
    }
    Err(NoPrimary(causes))
}

async fn check_writable(connection: &mut AnyConnection) -> sqlx::Result<()> {
    refuse_if_on(connection.fetch_one(IS_READ_ONLY).await?.try_get(0)?)
}

pub(super) async fn check_listener(listener: &mut PgListener) -> sqlx::Result<()> {
    refuse_if_on(listener.fetch_one(IS_READ_ONLY).await?.try_get(0)?)
}

fn refuse_if_on(read_only: String) -> sqlx::Result<()> {
    match &*read_only {
        "on" => Err(sqlx::Error::Configuration(ReadOnly.into())),
        _ => Ok(()),
    }
}

fn is_read_only(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Configuration(cause) if cause.is::<ReadOnly>())
}

/// A pooler in another mode lends its one idle server process to both of two open connections.
/// `LISTEN` would hear nothing through it, and the lock on migrations might never be released.
async fn check_session_mode(
    server: &AnyConnectOptions,
    first: AnyConnection,
) -> anyhow::Result<()> {
    let mut connections = [first, server.connect().in_time().await?];
    let mut processes = Vec::<i32>::new();
    for connection in &mut connections {
        let row = connection
            .fetch_one("SELECT pg_backend_pid()")
            .in_time()
            .await?;
        processes.push(row.try_get(0)?);
    }
    for connection in connections {
        connection.close().in_time().await?;
    }
    ensure!(
        processes[0] != processes[1],
        "a pooler shares its sessions between connections; set pool_mode = session"
    );
    Ok(())
}

fn pool(server: &AnyConnectOptions, connections: u32) -> AnyPool {
    AnyPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(WAIT)
        .after_connect(|connection, _| {
            Box::pin(async move {
                connection.execute(SESSION).await?;
                check_writable(connection).await
            })
        })
        // In place of the pool's ping, so it costs no further round trip.
        .test_before_acquire(false)
        .before_acquire(|connection, _| {
            Box::pin(async move { check_writable(connection).await.map(|()| true) })
        })
        // The pool's own check has no deadline, so a silent connection would keep its place.
        .after_release(|connection, _| {
            Box::pin(async move { connection.ping().in_time().await.map(|()| true) })
        })
        .connect_lazy_with(server.clone())
}

fn name(server: &AnyConnectOptions) -> String {
    let authority = server.database_url.authority();
    authority.rsplit('@').next().unwrap_or_default().to_owned()
}

impl std::error::Error for ReadOnly {}

impl fmt::Display for ReadOnly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the server is read-only")
    }
}

impl fmt::Display for NoPrimary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let causes = self.0.iter().map(|(server, error)| {
            let cause = error.to_string();
            let advice = ADVICE.iter().find(|(sign, _)| cause.contains(sign));
            format!(
                "{server}: {cause}{}",
                advice.map_or("", |(_, advice)| advice)
            )
        });
        f.write_str(&causes.collect::<Vec<_>>().join("; "))
    }
}

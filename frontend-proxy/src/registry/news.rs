//! Telling the other frontends of a change, by PostgreSQL's `NOTIFY`. News can be lost, so whoever
//! acts on it also reads the tables now and then.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::postgres::PgListener;
use sqlx::query;
use tokio::time::timeout;
use towline_shared::InstanceId;

use super::postgres::check_listener;
use super::{Pending, Place, Registry};

const CHANNEL: &str = "towline";

/// The silence after which a listener checks that its connection is alive, and to the primary.
const QUIET: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "snake_case")]
pub(crate) enum News {
    /// The instance has a new tunnel.
    Moved {
        instance: InstanceId,
        epoch: i64,
        boot_id: String,
    },
    Deleted {
        instance: InstanceId,
    },
    Lapsed {
        instance: InstanceId,
    },
    /// Its tunnels from before `epoch` are no longer good.
    Rotated {
        instance: InstanceId,
        epoch: i64,
    },
    /// Its launch has changed, or a snapshot of it has.
    Launch {
        instance: InstanceId,
    },
    Gateway {
        instance: InstanceId,
    },
    /// A revocation or a signing key.
    Access,
    /// The ID of an SSH key.
    KeyDeleted {
        key: String,
    },
}

pub(crate) struct Listener(PgListener);

impl Registry {
    /// A failure is only logged, since the other nodes also poll the tables.
    pub(crate) async fn announce(&self, news: &News) {
        if let (Place::Postgres(_), Ok(json)) = (&self.place, serde_json::to_string(news)) {
            let notify = query("SELECT pg_notify($1, $2)::TEXT")
                .bind(CHANNEL)
                .bind(json);
            let _ = notify.execute(&self.pool).answered().await;
        }
    }

    pub(crate) async fn listen(&self) -> Option<Listener> {
        let Place::Postgres(servers) = &self.place else {
            return None;
        };
        let mut listener = servers.listener().in_time().await.ok()?;
        listener.eager_reconnect(false);
        listener.listen(CHANNEL).in_time().await.ok()?;
        check_listener(&mut listener).in_time().await.ok()?;
        Some(Listener(listener))
    }
}

impl Listener {
    /// `None` once the connection is lost. What only a newer frontend knows is passed over.
    pub(crate) async fn next(&mut self) -> Option<News> {
        loop {
            let Ok(received) = timeout(QUIET, self.0.try_recv()).await else {
                check_listener(&mut self.0).in_time().await.ok()?;
                continue;
            };
            if let Ok(news) = serde_json::from_str(received.ok()??.payload()) {
                return Some(news);
            }
        }
    }
}

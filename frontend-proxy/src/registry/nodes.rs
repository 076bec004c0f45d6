//! Which frontends are alive, and which of them holds each tunnel. Only PostgreSQL runs these.

use std::collections::HashMap;
use std::iter::once;
use std::time::Duration;

use futures_util::future::select_ok;
use sqlx::any::AnyRow;
use sqlx::{Row, query, query_scalar};
use towline_shared::api::Feature;
use towline_shared::tunnel::handshake::Hello;
use towline_shared::{ApiError, InstanceId};

use super::{MAX_BOOTS, Pending, Registry, columns};

/// Puts the database's own time, in microseconds, between two pieces of SQL.
macro_rules! with_now {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " (EXTRACT(EPOCH FROM clock_timestamp()) * 1000000)::BIGINT ",
            $after
        )
    };
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) id: String,
    pub(crate) address: String,
}

/// Where an instance's tunnel is, and what its executor said of itself.
#[derive(Debug)]
pub(crate) struct Whereabouts {
    pub(crate) node: String,
    pub(crate) address: String,
    pub(crate) epoch: i64,
    pub(crate) tenant: String,
    pub(crate) boot_id: String,
    pub(crate) version: String,
    pub(crate) features: Vec<Feature>,
}

pub(crate) struct LatestTunnel {
    /// Its executor's.
    pub(crate) version: String,
    pub(crate) is_held: bool,
}

impl Registry {
    /// Gives a few of the other nodes. A retry goes through both pools, since the lease's one
    /// connection may hang and the others may all be busy.
    pub(crate) async fn renew_lease(
        &self,
        node: &str,
        address: &str,
        lease: Duration,
        is_retry: bool,
    ) -> Result<Vec<Node>, ApiError> {
        let renew = |pool| {
            let renew = query(with_now!(
                "WITH renewed AS (INSERT INTO nodes (id, address, expires_at) VALUES ($1, $2, $3 +",
                ") ON CONFLICT (id) DO UPDATE SET expires_at = EXCLUDED.expires_at)
                 SELECT id, address FROM nodes WHERE id <> $1 ORDER BY random() LIMIT 8"
            ));
            let renew = renew
                .bind(node)
                .bind(address)
                .bind(lease.as_micros() as i64);
            let renew = renew.try_map(|row: AnyRow| {
                Ok(Node {
                    id: row.try_get("id")?,
                    address: row.try_get("address")?,
                })
            });
            Box::pin(renew.fetch_all(pool))
        };
        let pools = once(&self.lease_pool).chain(is_retry.then_some(&self.pool));
        let (peers, _slower) = select_ok(pools.map(renew)).answered().await?;
        Ok(peers)
    }

    pub(crate) async fn has_forgotten(&self, node: &str) -> Result<bool, ApiError> {
        let select = query("SELECT id FROM nodes WHERE id = $1").bind(node);
        Ok(select
            .fetch_optional(&self.pool)
            .answered()
            .await?
            .is_none())
    }

    /// Forgets the nodes whose lease has run out, and the node `leaving`. Their executors count as
    /// seen just now, since no one could note when they last were.
    pub(crate) async fn forget_nodes(&self, leaving: Option<&str>) -> Result<(), ApiError> {
        let forget = query(concat!(
            with_now!("WITH clock AS (SELECT", "AS now),"),
            "dead AS (SELECT id FROM nodes, clock WHERE ($1 = '' AND expires_at < now) OR id = $1
                 FOR UPDATE OF nodes SKIP LOCKED),
             gone AS (DELETE FROM nodes WHERE id IN (SELECT id FROM dead) RETURNING id),
             held AS (SELECT id FROM instances WHERE id IN (SELECT instance_id FROM tunnels JOIN gone ON gone.id = node)
                 ORDER BY id COLLATE \"C\" FOR NO KEY UPDATE),
             seen AS (UPDATE instances SET last_seen = now FROM clock WHERE id IN (SELECT id FROM held) RETURNING id)
             UPDATE tunnels SET node = NULL WHERE instance_id IN (SELECT id FROM seen) AND node IN (SELECT id FROM gone)"
        ));
        forget
            .bind(leaving.unwrap_or_default())
            .execute(&self.pool)
            .answered()
            .await
            .map(drop)
    }

    /// Makes `node` the holder, and gives the tunnel's epoch. `None` means that the instance has been
    /// deleted or rotated, or claimed since the epoch `after`: a claim that was held up may be a dead
    /// executor's. The row lock keeps any of those from slipping in before this is visible.
    pub(crate) async fn claim_tunnel(
        &self,
        node: &str,
        hello: &Hello,
        after: i64,
    ) -> Result<Option<i64>, ApiError> {
        let claim = query_scalar(
            "INSERT INTO tunnels (instance_id, node, epoch, boot_id, boots, version, features)
             SELECT id, $3, 1, $4, $4, $5, $6 FROM instances WHERE id = $1 AND secret_hash = $2 FOR SHARE
             ON CONFLICT (instance_id) DO UPDATE SET node = $3, epoch = tunnels.epoch + 1, boot_id = $4, version = $5, features = $6,
                 boots = CASE WHEN $4 = ANY(string_to_array(tunnels.boots, ',')) THEN tunnels.boots
                     ELSE array_to_string(($4 || string_to_array(tunnels.boots, ','))[1:$7], ',') END
             WHERE tunnels.epoch = $8 RETURNING epoch",
        );
        let claim = claim
            .bind(hello.instance.to_string())
            .bind(hello.secret.fingerprint().to_string())
            .bind(node);
        claim
            .bind(&hello.boot_id)
            .bind(&hello.version)
            .bind(Feature::join(&hello.features))
            .bind(MAX_BOOTS as i32)
            .bind(after)
            .fetch_optional(&self.pool)
            .answered()
            .await
    }

    /// Does nothing if a later tunnel has been claimed. The instance counts as seen in the same step,
    /// so that no other node finds it both free and long unseen.
    pub(crate) async fn release_tunnel(&self, id: InstanceId, epoch: i64) -> Result<(), ApiError> {
        let release = query(with_now!(
            "WITH seen AS (UPDATE instances SET executor_version = version, last_seen =",
            "FROM tunnels WHERE id = $1 AND instance_id = $1 AND epoch = $2 RETURNING id)
             UPDATE tunnels SET node = NULL WHERE instance_id IN (SELECT id FROM seen) AND epoch = $2"
        ));
        release
            .bind(id.to_string())
            .bind(epoch)
            .execute(&self.pool)
            .answered()
            .await
            .map(drop)
    }

    /// The epoch of the instance's latest tunnel, or 0. `None` means that it is held by an executor that
    /// first joined after this one did.
    pub(crate) async fn epoch_to_follow(
        &self,
        id: InstanceId,
        boot_id: &str,
    ) -> Result<Option<i64>, ApiError> {
        let select = query_scalar(
            "SELECT CASE WHEN node IN (SELECT id FROM nodes)
                 AND array_position(known, $2) > array_position(known, boot_id) THEN 0 ELSE epoch END
             FROM tunnels, string_to_array(boots, ',') AS known WHERE instance_id = $1",
        );
        let select = select.bind(id.to_string()).bind(boot_id);
        Ok(match select.fetch_optional(&self.pool).answered().await? {
            None => Some(0),
            Some(0) => None,
            epoch => epoch,
        })
    }

    /// `None` unless a node holds it. A lease that has run out is no matter until its node is forgotten,
    /// since all of them have after the database was down.
    pub(crate) async fn whereabouts(
        &self,
        id: InstanceId,
    ) -> Result<Option<Whereabouts>, ApiError> {
        let select = query(
            "SELECT node, address, epoch, tenant, boot_id, version, features FROM tunnels
             JOIN nodes ON nodes.id = node JOIN instances ON instances.id = instance_id
             WHERE instance_id = $1",
        );
        let select = select.bind(id.to_string()).try_map(|row: AnyRow| {
            Ok(Whereabouts {
                node: row.try_get("node")?,
                address: row.try_get("address")?,
                epoch: row.try_get("epoch")?,
                tenant: row.try_get("tenant")?,
                boot_id: row.try_get("boot_id")?,
                version: row.try_get("version")?,
                features: Feature::split(&row.try_get::<String, _>("features")?),
            })
        });
        select.fetch_optional(&self.pool).answered().await
    }

    /// For those of `ids` that have ever had one.
    pub(crate) async fn latest_tunnels(
        &self,
        ids: &[InstanceId],
    ) -> Result<HashMap<InstanceId, LatestTunnel>, ApiError> {
        let select = query(
            "SELECT instance_id, version, nodes.id IS NOT NULL AS is_held
             FROM tunnels LEFT JOIN nodes ON nodes.id = node
             WHERE instance_id = ANY(string_to_array($1, ','))",
        );
        let ids: Vec<_> = ids.iter().map(ToString::to_string).collect();
        let select = select.bind(ids.join(",")).try_map(|row: AnyRow| {
            let (version, is_held) = (row.try_get("version")?, row.try_get("is_held")?);
            Ok((
                columns::id(&row, "instance_id")?,
                LatestTunnel { version, is_held },
            ))
        });
        Ok(select
            .fetch_all(&self.pool)
            .answered()
            .await?
            .into_iter()
            .collect())
    }

    /// Gives `node` back those of its `tunnels` that no one has claimed or rotated since it was forgotten.
    pub(crate) async fn reclaim_tunnels(
        &self,
        node: &str,
        tunnels: &[(InstanceId, i64)],
    ) -> Result<Vec<(InstanceId, i64)>, ApiError> {
        let (ids, epochs): (Vec<_>, Vec<_>) = tunnels
            .iter()
            .map(|(id, epoch)| (id.to_string(), epoch.to_string()))
            .unzip();
        let reclaim = query(
            "UPDATE tunnels SET node = $1 WHERE node IS NULL AND (instance_id, epoch) IN
                 (SELECT * FROM unnest(string_to_array($2, ','), string_to_array($3, ',')::BIGINT[]))
             RETURNING instance_id, epoch",
        );
        let reclaim = reclaim
            .bind(node)
            .bind(ids.join(","))
            .bind(epochs.join(","));
        reclaim
            .try_map(with_epoch)
            .fetch_all(&self.pool)
            .answered()
            .await
    }

    /// The tunnels that `node` is on record as holding, with their epochs.
    pub(crate) async fn held_by(&self, node: &str) -> Result<HashMap<InstanceId, i64>, ApiError> {
        let select = query("SELECT instance_id, epoch FROM tunnels WHERE node = $1").bind(node);
        let select = select.try_map(with_epoch);
        Ok(select
            .fetch_all(&self.pool)
            .answered()
            .await?
            .into_iter()
            .collect())
    }
}

fn with_epoch(row: AnyRow) -> sqlx::Result<(InstanceId, i64)> {
    Ok((columns::id(&row, "instance_id")?, row.try_get("epoch")?))
}

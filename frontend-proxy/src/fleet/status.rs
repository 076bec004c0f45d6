//! An instance as callers see it: its record, joined with its tunnel and its launch.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use towline_shared::api::instances::{Instance, InstanceStatus};
use towline_shared::{ApiError, InstanceId};

use super::Fleet;
use crate::registry::{LatestTunnel, Life, Phase, Record, as_stored};

impl Fleet {
    pub(super) async fn latest_in_cluster(
        &self,
        records: &[Record],
    ) -> Result<HashMap<InstanceId, LatestTunnel>, ApiError> {
        if self.cluster.is_none() {
            return Ok(HashMap::new());
        }
        let ids: Vec<_> = records.iter().map(|record| record.instance_id).collect();
        self.registry.latest_tunnels(&ids).await
    }

    pub(super) fn with_status(
        &self,
        mut record: Record,
        latest: &HashMap<InstanceId, LatestTunnel>,
    ) -> Instance {
        let id = record.instance_id;
        let tunnel = self.tunnels.get(id);
        let used = tunnel.as_ref().and_then(|tunnel| tunnel.activity().last());
        let (is_running, heard) = match (tunnel, latest.get(&id)) {
            (Some(tunnel), _) => (true, Some((tunnel.silence(), tunnel.version().to_owned()))),
            // A first tunnel may have ended since the record was read.
            (None, Some(latest)) if latest.is_held || record.last_seen.is_none() => (
                latest.is_held,
                Some((Duration::ZERO, latest.version.clone())),
            ),
            (None, _) => (false, None),
        };
        if let Some((ago, version)) = heard {
            record.last_seen = Some(Timestamp::now() - ago);
            record.executor_version = Some(version);
        }
        let (status, status_reason) = match (is_running, record.last_seen) {
            (true, _) => (InstanceStatus::Running, None),
            (false, Some(_)) => (
                InstanceStatus::Disconnected,
                Some("its executor has no tunnel"),
            ),
            (false, None) => (InstanceStatus::Pending, Some("no executor has joined yet")),
        };
        let of_launch = record.launch.as_ref().and_then(launch_status);
        let (status, status_reason) = of_launch.unwrap_or((status, status_reason));
        let idle_stop = record.launch.as_ref().and_then(|life| life.idle_stop);
        let used = used.map(as_stored).or(record.last_activity);
        Instance {
            status_reason: status_reason.map(str::to_owned),
            status,
            instance_id: id,
            tenant: record.tenant,
            name: record.description.name,
            namespace: record.description.namespace,
            labels: record.description.labels,
            created_at: record.created_at,
            last_seen: record.last_seen,
            // A warm sandbox booted before its instance was created.
            last_activity: used.filter(|&time| time >= record.created_at),
            idle_stop: idle_stop.map(|time| time.as_secs_f64()),
            gateway: record.description.gateway,
            executor_version: record.executor_version,
            expires_at: record.description.expires_at,
            join_key: record.description.join_key,
            launched: record.launch.is_some(),
        }
    }
}

/// `None` where the tunnel decides.
fn launch_status(life: &Life) -> Option<(InstanceStatus, Option<&str>)> {
    use InstanceStatus::{Failed, Pending, Stopped};

    let (status, usual) = match life.phase {
        Phase::Ready => return None,
        Phase::Starting => (
            Pending,
            "its image is being fetched or its container started",
        ),
        Phase::Booting => (Pending, "its container is booting"),
        Phase::Stopping | Phase::Idling => (Pending, "its container is stopping"),
        Phase::Stopped => (Stopped, "it was told to stop"),
        Phase::Idle => (Stopped, "it was idle, and the next request wakes it"),
        Phase::Failed => (Failed, "its container failed"),
    };
    Some((status, life.reason.as_deref().or(Some(usual))))
}

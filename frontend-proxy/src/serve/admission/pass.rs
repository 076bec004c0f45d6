//! Whether an executor is welcome, and which of its instance's tunnels it then has.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use http::HeaderMap;
use towline_shared::tunnel::Goodbye;
use towline_shared::tunnel::handshake::Hello;
use towline_shared::{ApiError, Reason};

use super::Admission;
use crate::cluster::Claim;
use crate::metrics::METRICS;
use crate::phases::stopping;
use crate::registry::{Member, Standing};
use crate::tunnels::Trust;

/// An executor that is to be welcomed.
pub(super) struct Pass {
    pub(super) hello: Hello,
    pub(super) member: Member,
    pub(super) trust: Trust,
    /// Settled before the welcome, so that no connection loses to one that was welcomed before it.
    pub(super) epoch: i64,
    pub(super) claim: Option<Claim>,
}

/// An executor's secret is right for as long as `trust` holds.
pub(super) struct Checked {
    pub(super) member: Member,
    pub(super) trust: Trust,
    /// In a cluster, that of the instance's latest tunnel at the time.
    latest_epoch: i64,
}

impl Admission {
    pub(super) async fn greet(
        &self,
        headers: &HeaderMap,
        peer: SocketAddr,
    ) -> Result<Pass, ApiError> {
        let pass = async { self.admit(Hello::from_headers(headers)?).await };
        pass.await.inspect_err(|error| {
            let reason = error.reason().name();
            METRICS.tunnel_refused(reason);
            match error.reason() {
                Reason::Stopping => tracing::debug!(%peer, reason, "tunnel refused: {error}"),
                _ => tracing::warn!(%peer, reason, "tunnel refused: {error}"),
            }
        })
    }

    async fn admit(&self, hello: Hello) -> Result<Pass, ApiError> {
        if let Some(cluster) = &self.cluster {
            cluster.check_not_stranded()?;
        }
        let Checked {
            member,
            trust,
            latest_epoch,
        } = self.check(&hello).await?;
        let claim = match &self.cluster {
            Some(cluster) => Some(cluster.claim(&hello, latest_epoch).await?),
            None => None,
        };
        let epoch = claim
            .as_ref()
            .map_or_else(|| self.next_epoch.fetch_add(1, Relaxed), Claim::epoch);
        Ok(Pass {
            hello,
            member,
            trust,
            epoch,
            claim,
        })
    }

    pub(super) async fn check(&self, hello: &Hello) -> Result<Checked, ApiError> {
        if self.tunnels.is_sealed() {
            return Err(stopping());
        }
        let (id, trust) = (hello.instance, self.tunnels.trust(hello.instance));
        let member = self.member(hello).await?;
        let latest_epoch = match self.cluster {
            Some(_) => self.registry.epoch_to_follow(id, &hello.boot_id).await?,
            None => Some(0),
        };
        match latest_epoch.filter(|_| !self.tunnels.has_replaced(id, &hello.boot_id)) {
            Some(latest_epoch) => Ok(Checked {
                member,
                trust,
                latest_epoch,
            }),
            None => Err(ApiError::new(
                Reason::Replaced,
                Goodbye::Replaced.to_string(),
            )),
        }
    }

    /// Makes the instance first, for an executor with a join key.
    async fn member(&self, hello: &Hello) -> Result<Member, ApiError> {
        let id = hello.instance;
        let refuse = |reason, message: String| Err(ApiError::new(reason, message));
        let mut standing = self.registry.standing(id, &hello.secret).await?;
        if let (Standing::Stranger, Some(enrolment)) = (&standing, &hello.enrolment)
            && id == hello.secret.instance()
        {
            let enrolled = self.registry.enrol(enrolment, &hello.secret).await;
            standing = self.registry.standing(id, &hello.secret).await?;
            // An attempt that the executor gave up on may have made the instance meanwhile.
            if matches!(standing, Standing::Stranger) {
                enrolled?;
            }
        }
        match standing {
            Standing::Member(member) => Ok(member),
            Standing::Idling => refuse(
                Reason::Stopping,
                "the sandbox is being stopped, since it was idle".to_owned(),
            ),
            Standing::Deleted => refuse(Reason::InstanceDeleted, Goodbye::Deleted.to_string()),
            Standing::Lapsed => refuse(
                Reason::InstanceLapsed,
                format!("the instance {id} was deleted for having no tunnel"),
            ),
            Standing::Stranger => refuse(
                Reason::InvalidJoin,
                format!(
                    "the join string for {id} is unknown here, or was rotated. Get a new one from \
                     POST /api/agent or POST /api/agent/{id}/rotate"
                ),
            ),
        }
    }
}

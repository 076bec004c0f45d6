//! Requests and raw streams that go on over an executor's next tunnel.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::header::{CONNECTION, UPGRADE};
use http::{Request, StatusCode};
use serde::Deserialize;
use tokio::time::Instant;
use towline_shared::limits::MAX_HEAD_SIZE;
use towline_shared::tunnel::handshake::Feature;
use towline_shared::tunnel::tether::{Carried, Carrier, Opening, Tether};
use towline_shared::websocket::{Raw, RawUpgrade};
use towline_shared::{ApiError, InstanceId, Reason, body};

use super::Fleet;
use super::reach::LOOK_AGAIN;
use crate::auth::Caller;
use crate::tunnels::{Lease, Opened, explain, unacceptable, upgraded};

impl Fleet {
    /// The right to one request on a tether, which goes on over the executor's next tunnel if that
    /// comes within the wait.
    pub(crate) async fn tether(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        id: InstanceId,
        needs: impl AsRef<[Feature]>,
    ) -> Result<Lease, ApiError> {
        let needs = needs.as_ref();
        let first = self.reach(caller, id, |tunnel| async move {
            tunnel.require(needs)?;
            Ok(tunnel.open().await)
        });
        let (first, (tether, carrier)) = (first.await?, Tether::new());
        let (fleet, caller) = (self.clone(), caller.clone());
        tokio::spawn(async move {
            // An executor that never confirms the end must not keep the stream and its buffers.
            let overdue = async {
                carrier.abandoned().await;
                tokio::time::sleep(fleet.limits.stall_timeout).await;
            };
            tokio::select! {
                biased;
                () = fleet.carry(&carrier, first, caller, id) => {}
                () = overdue => {}
            }
        });
        Lease::on(tether)
            .await
            .ok_or_else(|| ApiError::internal("a new tether takes no request"))
    }

    /// A raw stream to one of the executor's `/raw` routes, which only the frontend calls.
    pub(crate) async fn open(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        id: InstanceId,
        feature: Feature,
        target: &str,
    ) -> Result<Raw, ApiError> {
        #[derive(Deserialize)]
        struct Refusal {
            message: String,
        }

        let request = Request::get(target)
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, RawUpgrade::PROTOCOL);
        let request = request.body(Body::empty()).map_err(ApiError::internal)?;
        let answer = self
            .tether(caller, id, feature)
            .await?
            .send(request)
            .await
            .map_err(explain)?;
        if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
            return upgraded(answer).await.map_err(explain);
        }
        let refusal = body::read(Body::new(answer.into_body()), MAX_HEAD_SIZE as u64).await;
        let Refusal { message } = refusal
            .and_then(|json| body::parse_json(&json))
            .map_err(unacceptable)?;
        Err(ApiError::new(Reason::RefusedBySandbox, message))
    }

    async fn carry(
        &self,
        carrier: &Carrier,
        mut opened: Opened,
        caller: Arc<Caller>,
        id: InstanceId,
    ) {
        // The executor may notice a cut a whole timeout before the frontend does.
        let mut opening = Opening::new(self.limits.tunnel_timeout + self.limits.tunnel_wait);
        loop {
            let Opened {
                stream,
                boot_id,
                permit,
            } = opened;
            if carrier
                .carry(stream, opening.is_first, opening.encode())
                .await
                == Carried::ToTheEnd
            {
                return;
            }
            drop(permit);
            opening.is_first = false;
            let cut = Instant::now();
            opened = loop {
                match self
                    .reach(&caller, id, |tunnel| async move { Ok(tunnel.open().await) })
                    .await
                {
                    Ok(next) if next.boot_id == boot_id => break next,
                    Err(error)
                        if error.reason() == Reason::RegistryUnavailable
                            && cut.elapsed() < self.limits.tunnel_wait =>
                    {
                        tokio::time::sleep(LOOK_AGAIN).await;
                    }
                    _ => return,
                }
            };
            // An executor that resets every stream must not make this spin.
            tokio::time::sleep_until(cut + Duration::from_millis(20)).await;
        }
    }
}

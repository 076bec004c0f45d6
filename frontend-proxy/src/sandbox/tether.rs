//! The frontend's end of a [`Tether`]: carrying it over one tunnel after another.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use towline_shared::api::Feature;
use towline_shared::tunnel::tether::{Carried, Carrier, Opening, Tether};
use towline_shared::{ApiError, InstanceId, Reason};

use super::reach::{AnyTunnel, LOOK_AGAIN};
use super::{Place, Sandboxes};
use crate::auth::Caller;
use crate::tunnels::{BorrowedStream, Lane, Opened, Shelf};

impl Sandboxes {
    /// A tether for one request. It goes on over the executor's next tunnel if that comes within
    /// the wait. Requests to ports are many and small, so their tethers are kept for the next.
    pub(super) async fn tether(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        id: InstanceId,
        lane: Lane,
        needs: &[Feature],
        place: Option<&Place>,
    ) -> Result<BorrowedStream, ApiError> {
        let borrowed = self.reach(caller, id, lane != Lane::Passive, |tunnel| async move {
            tunnel.require(needs)?;
            let home = match &tunnel {
                AnyTunnel::Local(tunnel) if lane == Lane::Ports && place.is_none() => Some(tunnel),
                _ => None,
            };
            if let Some(home) = home
                && let Some(kept) = home.borrow_tether().await
            {
                return Ok(Some(kept));
            }
            let Some(first) = tunnel.open(lane).await else {
                return Ok(None);
            };
            let tether = self
                .start_tether(first, caller, id, lane, place.cloned())
                .await?;
            Ok(Some(match home {
                Some(home) => tether.kept_in(home.clone(), Shelf::Tethers),
                None => tether,
            }))
        });
        borrowed.await
    }

    async fn start_tether(
        self: &Arc<Self>,
        first: Opened,
        caller: &Arc<Caller>,
        id: InstanceId,
        lane: Lane,
        place: Option<Place>,
    ) -> Result<BorrowedStream, ApiError> {
        let (tether, carrier) = Tether::new(first.flow, &self.tunnels.buffers.of(id));
        let busy = first.permit.busy();
        let (sandboxes, caller) = (self.clone(), caller.clone());
        tokio::spawn(async move {
            let _place = place;
            // An executor that never confirms the end must not keep the stream and its buffers.
            let overdue = async {
                carrier.abandoned().await;
                tokio::time::sleep(sandboxes.limits.stall_timeout).await;
            };
            tokio::select! {
                biased;
                () = sandboxes.carry(&carrier, first, caller, id, lane) => {}
                () = overdue => {}
            }
        });
        BorrowedStream::on(tether, busy)
            .await
            .ok_or_else(|| ApiError::internal("a new tether takes no request"))
    }

    async fn carry(
        &self,
        carrier: &Carrier,
        mut opened: Opened,
        caller: Arc<Caller>,
        id: InstanceId,
        lane: Lane,
    ) {
        // The executor may notice a cut a whole timeout before the frontend does.
        let patience = self.limits.tunnel_timeout + self.limits.tunnel_wait;
        let mut opening = Opening::new(opened.flow, patience);
        loop {
            let Opened {
                stream,
                boot_id,
                permit,
                ..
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
                    .reach(&caller, id, false, |tunnel| async move {
                        Ok(tunnel.open(lane).await)
                    })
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

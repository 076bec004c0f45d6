//! One stream, from the node that has the caller to the node that has the tunnel.
//!
//! It begins with the instance's ID as text, the tunnel's epoch in eight bytes and a [`Purpose`] with
//! its lane in one. The holder answers with one byte once it has a stream on exactly that tunnel, and from then
//! on copies both ways. Until that byte nothing has been sent, so a failure costs only another try.
//!
//! With a node's ID and the purpose [`ROLL_CALL`], that byte says that the node has been forgotten.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::Context as _;
use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use towline_shared::api::Feature;
use towline_shared::tunnel::{Buffers, Driver, Flow, Stream};
use towline_shared::{ApiError, InstanceId};

use super::Cluster;
use super::link::Links;
use super::ration::Ration;
use crate::registry::{Node, Whereabouts};
use crate::tunnels::{Lane, Opened, Owner, require};

const ID_SIZE: usize = 36;
const READY: u8 = 1;

/// In place of a [`Purpose`].
const ROLL_CALL: u8 = 3;

/// After a hop has failed, unless news of the tunnel comes sooner.
const PAUSE: Duration = Duration::from_millis(100);

/// A hop that takes longer may be to a frozen node, whose loss of the tunnel this one has missed.
const SLOW: Duration = Duration::from_millis(500);

/// How often a hop that waits for its executor looks whether the caller is still there.
const LOOK_BACK: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Request = 0,
    /// Once the executor has it, it can go on over the next tunnel. A node that is stopping waits
    /// only for that, which the executor's first bytes show.
    Tether = 2,
}

/// A request's purpose in the lane [`Lane::Control`].
const URGENT_REQUEST: u8 = 1;

/// Any other lane's number stands above the purpose's four bits.
const LANE_SHIFT: u8 = 4;

/// One tunnel on another node.
pub(crate) struct RemoteTunnel {
    instance: InstanceId,
    owner: Owner,
    to: Whereabouts,
    links: Arc<Links>,
    is_in_doubt: AtomicBool,
    abandoned: CancellationToken,
}

impl RemoteTunnel {
    pub(super) fn new(instance: InstanceId, to: Whereabouts, links: Arc<Links>) -> Self {
        Self {
            instance,
            owner: Owner::new(to.tenant.clone()),
            to,
            links,
            is_in_doubt: AtomicBool::new(false),
            abandoned: CancellationToken::new(),
        }
    }

    pub(crate) fn owner(&self) -> &Owner {
        &self.owner
    }

    pub(crate) fn boot_id(&self) -> &str {
        &self.to.boot_id
    }

    pub(crate) fn require(&self, feature: Feature) -> Result<(), ApiError> {
        require(feature, &self.to.features, &self.to.version)
    }

    /// A stream to the executor. `None` means that the tunnel should be looked for again.
    pub(crate) async fn open(&self, purpose: Purpose, lane: Lane) -> Option<Opened> {
        let mut hop = pin!(self.abandoned.run_until_cancelled(self.hop(purpose, lane)));
        let opened = match timeout(SLOW, &mut hop).await {
            Ok(opened) => opened?,
            Err(_) => {
                self.doubt();
                hop.await?
            }
        };
        self.is_in_doubt.store(opened.is_err(), Relaxed);
        if let Err(error) = &opened {
            tracing::debug!(instance = %self.instance, node = self.to.address, "no hop: {error:#}");
            self.abandoned.run_until_cancelled(sleep(PAUSE)).await;
        }
        opened.ok()
    }

    pub(super) fn epoch(&self) -> i64 {
        self.to.epoch
    }

    /// Has the next request ask the registry first.
    pub(super) fn doubt(&self) {
        self.is_in_doubt.store(true, Relaxed);
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.load(Relaxed)
    }

    /// Frees those who wait for a node that no longer has the tunnel, and may be frozen.
    pub(super) fn abandon(&self) {
        self.abandoned.cancel();
    }

    async fn hop(&self, purpose: Purpose, lane: Lane) -> anyhow::Result<Opened> {
        let link = timeout(SLOW, self.links.open(&self.to.node, &self.to.address));
        let (mut stream, permit, link_flow) = link.await.context("there is no link yet")??;
        let (id, epoch) = (self.instance.to_string(), self.to.epoch);
        let purpose = match (purpose, lane, link_flow) {
            (Purpose::Request, Lane::Control, _)
            | (Purpose::Request, Lane::Passive, Flow::Standard) => URGENT_REQUEST,
            // A node that knows this flow knows lanes.
            (.., Flow::Frugal) => purpose as u8 | (lane as u8) << LANE_SHIFT,
            (.., Flow::Standard) => purpose as u8,
        };
        begin(&mut stream, &id, epoch, purpose)
            .await
            .context("that node no longer has the tunnel")?;
        Ok(Opened {
            stream,
            boot_id: self.to.boot_id.clone(),
            flow: Flow::of(&self.to.features),
            permit: permit.into(),
        })
    }
}

/// Returns once the other node has said yes.
async fn begin(stream: &mut Stream, id: &str, epoch: i64, purpose: u8) -> io::Result<()> {
    let opening = [id.as_bytes(), &epoch.to_be_bytes(), &[purpose]].concat();
    stream.write_all(&opening).await?;
    stream.read_u8().await.map(drop)
}

impl Cluster {
    /// `None` unless `peer` reads in the database that this node has been forgotten.
    pub(super) async fn hear_of_being_forgotten(&self, peer: &Node) -> Option<()> {
        let (mut stream, _permit, _) = self.links.open(&peer.id, &peer.address).await.ok()?;
        begin(&mut stream, &self.id, 0, ROLL_CALL).await.ok()
    }

    /// Serves a link that another node has dialled.
    pub(crate) async fn serve_link(self: &Arc<Self>, link: Driver, stop: &CancellationToken) {
        let flow = link.flow();
        link.run_executor(
            Buffers::of_frontend(),
            |stream| drop(tokio::spawn(self.clone().serve_hop(stream, flow))),
            stop.cancelled(),
        )
        .await;
    }

    async fn serve_hop(self: Arc<Self>, mut outer: Stream, flow: Flow) -> Option<()> {
        let mut id = [0; ID_SIZE];
        outer.read_exact(&mut id).await.ok()?;
        let (epoch, purpose) = (outer.read_i64().await.ok()?, outer.read_u8().await.ok()?);
        let id = std::str::from_utf8(&id).ok()?;
        if purpose == ROLL_CALL {
            self.registry.has_forgotten(id).await.ok()?.then_some(())?;
            return outer.write_u8(READY).await.ok();
        }
        let tunnel = self
            .tunnels
            .get(id.parse().ok()?)
            .filter(|tunnel| tunnel.epoch() == epoch)?;
        let is_request = purpose % (1 << LANE_SHIFT) != Purpose::Tether as u8;
        let mut guest = Some(tunnel.guests().token());
        let lane = match purpose {
            URGENT_REQUEST => Lane::Control,
            _ => *Lane::ALL.get(usize::from(purpose >> LANE_SHIFT))?,
        };
        let Opened {
            stream: mut inner,
            permit: _permit,
            ..
        } = timeout(self.limits.tunnel_wait, tunnel.open(lane))
            .await
            .ok()??;
        outer.write_u8(READY).await.ok()?;
        // A tether is always being read, so it may trickle.
        let mut ration = (is_request && flow == Flow::Standard).then(Ration::full);
        loop {
            // Whichever ends first has had all its bytes passed on, and dropping both resets the other.
            let copy = poll_fn(|cx| {
                if pour(&mut outer, &mut inner, None, cx).is_ready() {
                    return Poll::Ready(());
                }
                if !is_request && guest.is_some() {
                    let _ = ready!(Pin::new(&mut inner).poll_fill_buf(cx));
                    guest = None;
                }
                pour(&mut inner, &mut outer, ration.as_mut(), cx)
            });
            if timeout(LOOK_BACK, copy).await.is_ok() || outer.is_closed() {
                return Some(());
            }
        }
    }
}

/// Ready at the end of `from` or of the ration. If `to` has ended, the other direction has its last
/// bytes to deliver.
fn pour(
    from: &mut Stream,
    to: &mut Stream,
    mut ration: Option<&mut Ration>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    loop {
        let coop = ready!(tokio::task::coop::poll_proceed(cx));
        let Ok(bytes @ [_, ..]) = ready!(Pin::new(&mut *from).poll_fill_buf(cx)) else {
            return Poll::Ready(());
        };
        let Ok(count) = ready!(Pin::new(&mut *to).poll_write(cx, bytes)) else {
            return Poll::Pending;
        };
        if ration
            .as_mut()
            .is_some_and(|ration| ration.spend(count).is_none())
        {
            return Poll::Ready(());
        }
        Pin::new(&mut *from).consume(count);
        coop.made_progress();
    }
}

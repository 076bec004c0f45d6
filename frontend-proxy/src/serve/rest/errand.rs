//! One request on its way into a sandbox, in a form that can be sent again.

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use http::{HeaderMap, Method, Request, Uri};
use towline_shared::api::{Route, Transport};
use towline_shared::tunnel::handshake::Feature;
use towline_shared::{ApiError, InstanceId, Reason};

use super::bodies;
use crate::auth::Caller;
use crate::fleet::Fleet;
use crate::tunnels::{Answer, Line, explain};

/// How often a request that changes nothing is sent before a lost tunnel is the answer. Each try
/// has its own wait for a tunnel.
const TRIES: usize = 4;

#[derive(Clone)]
pub(super) struct Errand {
    pub(super) fleet: Arc<Fleet>,
    pub(super) caller: Arc<Caller>,
    pub(super) instance: InstanceId,
    pub(super) route: &'static Route,
    /// The route's feature, and those of the options in use.
    pub(super) needs: Vec<Feature>,
    pub(super) method: Method,
    pub(super) target: Uri,
    pub(super) headers: HeaderMap,
}

impl Errand {
    /// Sends it once if it could change anything, and otherwise again when a tunnel is lost under it.
    pub(super) async fn run(&self, body: Body) -> Result<Response<Answer>, ApiError> {
        let mut outcome = self.send(body).await;
        // Opening a WebSocket does nothing yet either: what it does comes in its messages.
        let only_reads =
            self.method.is_safe() && !self.headers.contains_key("x-http-method-override");
        let retries = if only_reads { TRIES - 1 } else { 0 };
        for _ in 0..retries {
            if !outcome
                .as_ref()
                .is_err_and(|error| error.reason() == Reason::TunnelLost)
            {
                break;
            }
            match Box::pin(self.send(Body::empty())).await {
                // That would say that it was never sent.
                Err(error) if error.reason() == Reason::NoTunnel => break,
                again => outcome = again,
            }
        }
        outcome
    }

    async fn send(&self, body: Body) -> Result<Response<Answer>, ApiError> {
        let Self {
            fleet,
            caller,
            instance,
            needs,
            ..
        } = self;
        let lease = match self.route.transport {
            Transport::Stream => {
                fleet
                    .lease(caller, *instance, needs, Line::Ordinary)
                    .await?
            }
            Transport::Urgent => fleet.lease(caller, *instance, needs, Line::Urgent).await?,
            Transport::Tether => Box::pin(fleet.tether(caller, *instance, needs)).await?,
        };
        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = self.headers.clone();
        if self.headers.contains_key(http::header::EXPECT) {
            request = bodies::hold_until_asked(request);
        }
        lease.send(request).await.map_err(explain)
    }
}

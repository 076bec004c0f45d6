//! One request on its way into a sandbox, in a form that can be sent again.

use axum::body::Body;
use axum::response::Response;
use http::header::EXPECT;
use http::{HeaderMap, Method, Request, StatusCode, Uri};
use percent_encoding::utf8_percent_encode;
use serde::Serialize;
use towline_shared::api::ports::{RAW_TCP, TCP};
use towline_shared::api::tus::header::METHOD_OVERRIDE;
use towline_shared::api::{Feature, ReplyKind, Route, Transport, query_pairs};
use towline_shared::text::ESCAPED;
use towline_shared::websocket::Raw;
use towline_shared::{ApiError, Reason};

use super::fault::explain;
use super::{Sandbox, expect, options, resume, vet};
use crate::tunnels::{BorrowedStream, ExecutorBody, Lane, upgraded};

/// How often a request that changes nothing is sent before a lost tunnel is the answer. Each try
/// has its own wait for a tunnel.
const TRIES: usize = 4;

#[derive(Clone)]
pub(crate) struct SandboxRequest {
    sandbox: Sandbox,
    route: &'static Route,
    needs: Vec<Feature>,
    method: Method,
    target: Uri,
    pub(super) headers: HeaderMap,
}

pub(crate) enum SandboxReply {
    Response(Response),
    /// The stream that follows a 101.
    Upgraded(Raw),
}

/// The route's path with `values` in its placeholders, and one of the contract's query types.
pub(crate) fn target_of(
    route: &Route,
    values: &[&str],
    query: &impl Serialize,
) -> Result<Uri, ApiError> {
    let mut target = route.path_with(values);
    for (index, (name, value)) in query_pairs(query).iter().enumerate() {
        target.extend([if index == 0 { "?" } else { "&" }, name, "="]);
        target.extend(utf8_percent_encode(value, ESCAPED));
    }
    let too_long = |_| ApiError::invalid_parameter("a path, a user or another option is too long");
    target.try_into().map_err(too_long)
}

impl SandboxRequest {
    /// Gives only an answer that the route allows. A download in it goes on after a cut.
    /// `own_address` is how a `Location` in the answer names the route.
    pub(crate) async fn send(
        self,
        body: Body,
        own_address: &str,
    ) -> Result<SandboxReply, ApiError> {
        let answer = self.send_with_retries(body).await?;
        let route = self.route;
        if route.reply == ReplyKind::WebSocket && answer.status() == StatusCode::SWITCHING_PROTOCOLS
        {
            let stream = upgraded(answer).await.map_err(explain)?;
            return Ok(SandboxReply::Upgraded(stream));
        }
        let response = vet::vet(answer, route, own_address)?;
        Ok(SandboxReply::Response(match route.reply {
            ReplyKind::File(_) => resume::after_cuts(response, self),
            _ => response,
        }))
    }

    /// Sends it once if it could change anything, and otherwise again when a tunnel is lost under it.
    pub(super) async fn send_with_retries(
        &self,
        body: Body,
    ) -> Result<Response<ExecutorBody>, ApiError> {
        let mut outcome = self.send_once(body).await;
        // Opening a WebSocket does nothing yet either: what it does comes in its messages.
        let only_reads = self.method.is_safe() && !self.headers.contains_key(METHOD_OVERRIDE);
        let retries = if only_reads { TRIES - 1 } else { 0 };
        for _ in 0..retries {
            if !outcome
                .as_ref()
                .is_err_and(|error| error.reason() == Reason::TunnelLost)
            {
                break;
            }
            match Box::pin(self.send_once(Body::empty())).await {
                // `no_tunnel` means that the request did not run, but the first try may have.
                Err(error) if error.reason() == Reason::NoTunnel => break,
                again => outcome = again,
            }
        }
        outcome
    }

    pub(super) async fn send_once(&self, body: Body) -> Result<Response<ExecutorBody>, ApiError> {
        let stream = self
            .sandbox
            .stream(self.route.transport, Lane::of(self.route), &self.needs)
            .await?;
        if let Some(listening) = self.port().and_then(|port| self.sandbox.port_wait(port)) {
            listening.await;
        }
        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = self.headers.clone();
        if self.headers.contains_key(EXPECT) {
            request = expect::hold_until_asked(request);
        }
        stream.send(request).await.map_err(explain)
    }

    /// The sandbox's own port that it connects to, if it does.
    fn port(&self) -> Option<u16> {
        match self.route.id {
            id if id == TCP.id() => self.target.path().rsplit('/').next()?.parse().ok(),
            id if id == RAW_TCP.id() && !self.sandbox.caller.is_frontend() => {
                let to = RAW_TCP.query(&self.target).ok()?;
                let is_own = |host: String| ["localhost", "127.0.0.1", "::1"].contains(&&*host);
                to.host.is_none_or(is_own).then_some(to.port)
            }
            _ => None,
        }
    }
}

impl Sandbox {
    /// `target` is the path and query, as the executor sees them.
    pub(crate) fn request(
        self,
        route: &'static Route,
        method: Method,
        target: Uri,
        headers: HeaderMap,
    ) -> SandboxRequest {
        SandboxRequest {
            sandbox: self,
            route,
            needs: options::needs(route, &target, &headers),
            method,
            target,
            headers,
        }
    }

    /// Waits for a tunnel whose executor has what the request `needs`, and for room on it.
    pub(super) async fn stream(
        &self,
        transport: Transport,
        lane: Lane,
        needs: &[Feature],
    ) -> Result<BorrowedStream, ApiError> {
        let Self {
            sandboxes,
            caller,
            instance,
            place,
        } = self;
        if transport == Transport::Tether {
            return Box::pin(sandboxes.tether(caller, *instance, lane, needs, place.as_ref()))
                .await;
        }
        let borrowed = sandboxes.reach(
            caller,
            *instance,
            lane != Lane::Passive,
            |tunnel| async move {
                tunnel.require(needs)?;
                Ok(tunnel.borrow_stream(lane).await)
            },
        );
        borrowed.await
    }
}

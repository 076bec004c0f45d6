//! Passing a request on to a port, without the caller's tokens. The doors for port routes and for
//! previews each add their own changes to the headers.

pub(super) mod headers;

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use http::header::EXPECT;
use http::request::Parts;
use http::{HeaderMap, Request};
use towline_shared::websocket::{self, Upgrade};
use towline_shared::{ApiError, TRACE_ID};

use self::headers::{BEYOND_THE_APP, for_next_hop};
use super::audit::Audit;
use super::splice::WebSockets;
use crate::auth::{Caller, Gate};
use crate::preview_url::Site;
use crate::sandbox::Sandboxes;

#[derive(Clone)]
pub(super) struct Proxy {
    pub(super) gate: Arc<Gate>,
    pub(super) sandboxes: Arc<Sandboxes>,
    pub(super) websockets: WebSockets,
}

/// A request that is ready to be sent.
pub(super) struct Outbound {
    request: Request<Body>,
    /// The path without its first slash, and the query.
    target: String,
    upgrade: Option<Upgrade>,
    audit: Arc<Audit>,
}

/// For a door at which every path is the program's own: the request's, without its first slash.
pub(super) fn whole_path(head: &Parts) -> Result<String, ApiError> {
    let path = head.uri.path().strip_prefix('/').map(str::to_owned);
    path.ok_or_else(|| ApiError::invalid_parameter("a path must begin with /"))
}

impl Proxy {
    /// `path` is the program's own, without its first slash. The query loses `own_parameters`.
    pub(super) fn prepare(
        &self,
        mut head: Parts,
        body: Body,
        audit: Arc<Audit>,
        path: &str,
        own_parameters: &[&str],
    ) -> Result<Outbound, ApiError> {
        let upgrade = websocket::is_asked_for(&head.headers)
            .then(|| Upgrade::of(&mut head))
            .transpose()?;
        let query = self.gate.remove_tokens(&mut head, own_parameters);
        let mark = if query.is_empty() { "" } else { "?" };
        let mut request = Request::new(body);
        *request.method_mut() = head.method;
        let headers = request.headers_mut();
        *headers = head.headers;
        for_next_hop(headers, upgrade.is_some());
        headers.remove(EXPECT);
        headers.insert(TRACE_ID, audit.trace().clone());
        Ok(Outbound {
            request,
            target: format!("{path}{mark}{query}"),
            upgrade,
            audit,
        })
    }

    /// The request's body has no stall timer, since its server decides how long it may be quiet.
    pub(super) async fn send(
        &self,
        outbound: Outbound,
        caller: Arc<Caller>,
        to: Site,
    ) -> Result<Response, ApiError> {
        let sandbox = self.sandboxes.get(caller.clone(), to.instance);
        let sent = sandbox.send_to_port(to.port, &outbound.target, outbound.request);
        let (mut response, inner) = sent.await?;
        for_next_hop(response.headers_mut(), inner.is_some());
        for name in BEYOND_THE_APP {
            response.headers_mut().remove(name);
        }
        if let Some((upgrade, inner)) = outbound.upgrade.zip(inner) {
            self.websockets
                .splice(upgrade.accept().1, inner, caller, outbound.audit);
        }
        Ok(response)
    }
}

impl Outbound {
    pub(super) fn headers(&mut self) -> &mut HeaderMap {
        self.request.headers_mut()
    }
}

//! The one place where an HTTP request's head chooses the door that answers it.

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use towline_shared::ApiError;
use towline_shared::api::{self, Access, ReplyKind, Server};

use super::admission::Admission;
use super::audit::Audit;
use super::console;
use super::guard::Routed;
use super::mcp::Mcp;
use super::ports::Ports;
use super::preview::PreviewDoor;
use super::rest::Api;
use super::router::ROUTER;
use super::ssh::SshSockets;
use crate::auth::Gate;
use crate::cors::Cors;
use crate::metrics::RouteName;
use crate::ownership::not_found;
use crate::sandbox::Sandboxes;

pub(super) struct Doors {
    pub(super) gate: Arc<Gate>,
    pub(super) sandboxes: Arc<Sandboxes>,
    pub(super) rest: Arc<Api>,
    pub(super) ports: Ports,
    pub(super) previews: PreviewDoor,
    pub(super) cors: Cors,
    pub(super) ssh: SshSockets,
    pub(super) mcp: Arc<Mcp>,
    pub(super) admission: Arc<Admission>,
}

enum Door {
    /// The part of the API that needs no token.
    Public,
    Rest(Access),
    Ports(Access),
    Ssh(Access),
    Mcp(Access),
    /// For executors, who show a join string's secret and no token.
    Tunnel,
}

impl Doors {
    /// A preview's host belongs to its app. On any other, the console or the API answers.
    pub(super) async fn answer(&self, head: Parts, body: Body, audit: Arc<Audit>) -> Response {
        if let Some(address) = self.previews.address(&head.headers) {
            return Box::pin(self.previews.answer(address, head, body, audit)).await;
        }
        if console::has_path(head.uri.path()) {
            let _ = audit.route.set(RouteName::CONSOLE);
            return console::answer(&head).into_response();
        }
        let origin = self.cors.allowed(&head.headers);
        let mut response = match self.cors.preflight(&head) {
            Some(response) => response,
            None => self.answer_route(head, body, audit).await.into_response(),
        };
        self.cors.share(origin, response.headers_mut());
        response
    }

    async fn answer_route(
        &self,
        head: Parts,
        body: Body,
        audit: Arc<Audit>,
    ) -> Result<Response, ApiError> {
        let (door, request) = choose(head, body, audit)?;
        let (row, gate, sandboxes) = (request.row, &self.gate, &self.sandboxes);
        let answer = async {
            match door {
                Door::Public => self.rest.answer_public(row),
                Door::Rest(access) => {
                    let request = request.authorize(access, gate, sandboxes).await?;
                    self.rest.clone().answer(request).await
                }
                Door::Ports(access) => {
                    let request = request.authorize(access, gate, sandboxes).await?;
                    // Boxed, so that other requests' futures have no room for this one's.
                    Box::pin(self.ports.answer(request)).await
                }
                Door::Ssh(access) => {
                    let request = request.authorize(access, gate, sandboxes).await?;
                    Box::pin(self.ssh.accept(request)).await
                }
                Door::Mcp(access) => {
                    let request = request.authorize(access, gate, sandboxes).await?;
                    Box::pin(self.mcp.clone().answer(request)).await
                }
                Door::Tunnel => {
                    let admission = self.admission.clone();
                    admission
                        .accept_websocket(request.head, request.audit.peer)
                        .await
                }
            }
        };
        answer.await.map_err(|error| row.shape(error))
    }
}

/// By the method and the path.
fn choose(head: Parts, body: Body, audit: Arc<Audit>) -> Result<(Door, Routed), ApiError> {
    let (row, named) = ROUTER.find(&head.method, head.uri.path())?;
    let _ = audit.route.set(row.name());
    let door = match (row.route.access, row.route.server) {
        (None, _) if row.route.id == api::frontend::TUNNEL.id() => Door::Tunnel,
        (None, _) => Door::Public,
        (Some(access), _) if row.route.id == api::ssh::CONNECT.id() => Door::Ssh(access),
        (Some(access), _) if row.route.reply == ReplyKind::JsonRpc => Door::Mcp(access),
        (Some(access), Server::Port) => Door::Ports(access),
        (Some(access), Server::Frontend | Server::Executor(_)) => Door::Rest(access),
    };
    let instance = named.map(|id| id.parse().map_err(|_| not_found(id)));
    Ok((
        door,
        Routed {
            row,
            instance,
            audit,
            head,
            body,
        },
    ))
}

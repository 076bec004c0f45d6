//! The REST door: a request is answered here, or passed on to an executor.

mod conditions;
mod file_headers;
mod forward;
mod handlers;
mod health;
mod instances;
mod join_keys;
mod previews;
mod query;
mod snapshots;
mod ssh_keys;
mod tokens;

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use http::request::Parts;
use tokio_util::sync::CancellationToken;
use towline_shared::api::Server;
use towline_shared::{ApiError, InstanceId};

use super::audit::Audit;
use super::guard::{self, Authorized};
use super::routes::Row;
use super::splice::WebSockets;
use super::stalls;
use crate::auth::{Caller, Gate};
use crate::fleet::Fleet;
use crate::previews::Previews;
use crate::sandbox::Sandboxes;
use crate::settings::Limits;
use crate::ssh_keys::SshKeys;

pub(crate) struct Api {
    pub(super) gate: Arc<Gate>,
    pub(super) fleet: Arc<Fleet>,
    pub(super) sandboxes: Arc<Sandboxes>,
    pub(super) ssh_keys: SshKeys,
    pub(super) previews: Arc<Previews>,
    pub(super) websockets: WebSockets,
    pub(super) limits: Limits,
    pub(super) unready: CancellationToken,
    pub(super) e2b_port: Option<u16>,
}

/// What a handler is given. Its caller has the scope for its route.
struct Call {
    api: Arc<Api>,
    caller: Arc<Caller>,
    instance: Option<InstanceId>,
    audit: Arc<Audit>,
    head: Parts,
    body: Body,
}

impl Api {
    pub(super) fn answer_public(&self, row: &Row) -> Result<Response, ApiError> {
        Ok(handlers::find(handlers::PUBLIC, row.route)?(self))
    }

    pub(super) async fn answer(self: Arc<Self>, request: Authorized) -> Result<Response, ApiError> {
        let Authorized {
            row,
            caller,
            instance,
            audit,
            head,
            body,
        } = request;
        let body = stalls::while_sent(body, self.limits.stall_timeout);
        let call = Call {
            api: self,
            caller,
            instance,
            audit,
            head,
            body,
        };
        match row.route.server {
            Server::Executor(_) => forward::forward(call, row.route).await,
            _ => handlers::find(handlers::GUARDED, row.route)?(call).await,
        }
    }
}

impl Call {
    /// The instance that the route's path names.
    fn instance(&self) -> Result<InstanceId, ApiError> {
        guard::named(self.instance)
    }

    /// The ID or name that ends the route's path, as it was sent.
    fn last_segment(&self) -> &str {
        self.head.uri.path().rsplit('/').next().unwrap_or_default()
    }
}

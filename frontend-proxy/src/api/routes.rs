//! Every route, with who may call it and what it does. What is not in this table is not served.

use std::future::ready;
use std::sync::LazyLock;

use axum::response::Response;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method};
use towline_shared::tunnel::handshake::{self, Feature};
use towline_shared::{ApiError, websocket};

use super::options::{self, RouteOption};
use super::passage::{Carriage, Gives, Passage, Takes};
use super::{Api, Call, health, instances, join_keys, openapi, ports, ssh_keys, tokens};
use crate::auth::Access::{self, AnyToken};
use crate::auth::Scope::{Exec, FilesRead, FilesWrite, Input, Instances, Ports};
use crate::metrics::RouteName;

/// The start of every route into a sandbox. Executors see only what follows it.
pub(super) const INSTANCE: &str = "/api/agent/{id}";

/// Each row also needs its lines in `openapi/descriptions.rs`, and its rule in `tests/e2e/access`.
pub(super) static TABLE: LazyLock<Vec<Route>> = LazyLock::new(table);

#[rustfmt::skip]
fn table() -> Vec<Route> {
    use Method as M;
    let [manage, read, write, input, exec] = [Instances, FilesRead, FilesWrite, Input, Exec].map(Access::Scope);
    let (files, agent) = (Passage::to(Feature::FILES), Passage::to(Feature::INPUT));
    let processes = Passage::to(Feature::EXEC);
    vec![
        public("/healthz", health::alive),
        public("/readyz", health::readiness),
        public("/openapi.json", openapi::serve),
        local(M::GET, "/metrics", Access::Operator, |call| Box::pin(ready(health::metrics(&call.api)))),
        Route { method: Some(M::GET), path: handshake::PATH.to_owned(), rule: Rule::Tunnel },

        local(M::POST, "/api/agent", manage, |call| Box::pin(instances::create(call))),
        local(M::GET, "/api/agent", manage, |call| Box::pin(instances::list(call))),
        local(M::GET, INSTANCE, AnyToken, |call| Box::pin(instances::get(call))),
        local(M::DELETE, INSTANCE, manage, |call| Box::pin(instances::delete(call))),
        local(M::POST, "/api/agent/{id}/rotate", manage, |call| Box::pin(instances::rotate(call))),
        local(M::POST, "/api/agent/{id}/renew", manage, |call| Box::pin(instances::renew(call))),
        local(M::POST, "/api/join-keys", manage, |call| Box::pin(join_keys::create(call))),
        local(M::GET, "/api/join-keys", manage, |call| Box::pin(join_keys::list(call))),
        local(M::DELETE, "/api/join-keys/{key}", manage, |call| Box::pin(join_keys::delete(call))),

        local(M::POST, "/api/tokens", AnyToken, |call| Box::pin(tokens::mint(call))),
        local(M::POST, "/api/tokens/revoke", Access::Full, |call| Box::pin(tokens::revoke(call))),
        local(M::POST, "/api/ssh-keys", Access::Full, |call| Box::pin(ssh_keys::add(call))),
        local(M::GET, "/api/ssh-keys", Access::Full, |call| Box::pin(ssh_keys::list(call))),
        local(M::DELETE, "/api/ssh-keys/{key}", Access::Full, |call| Box::pin(ssh_keys::delete(call))),

        inside(M::POST, "/files/upload", write, files.taking(Takes::Upload).with(options::UPLOAD)),
        inside(M::PUT, "/files/upload", write, files.taking(Takes::Upload).with(options::UPLOAD)),
        inside(M::GET, "/files/download", Access::Download, files.giving(Gives::File).with(options::DOWNLOAD)),
        inside(M::GET, "/files/list", read, files.by(Carriage::Tether).with(options::LIST)),
        inside(M::POST, "/files/mkdir", write, files.with(options::MKDIR)),
        inside(M::GET, "/files/stat", read, files.with(options::STAT)),
        inside(M::POST, "/files/remove", write, files.with(options::REMOVE)),
        inside(M::POST, "/files/move", write, files.with(options::MOVE)),
        inside(M::POST, "/files/chmod", write, files.with(options::CHMOD)),
        inside(M::GET, "/files/archive", read, files.giving(Gives::File).by(Carriage::Tether).with(options::PACK)),
        inside(M::PUT, "/files/archive", write, files.taking(Takes::Archive).with(options::UNPACK)),
        inside(M::GET, "/files/watch", read, files.giving(Gives::Events).with(options::WATCH)),
        inside(M::OPTIONS, "/files/uploads", write, files),
        inside(M::POST, "/files/uploads", write, files.with(options::TUS_CREATE)),
        inside(M::GET, "/files/uploads/{upload}", write, files.with(options::TUS_UPLOAD)),
        inside(M::PATCH, "/files/uploads/{upload}", write, files.taking(Takes::Part).with(options::TUS_UPLOAD)),
        inside(M::POST, "/files/uploads/{upload}", write, files.taking(Takes::Part).with(options::TUS_UPLOAD)),
        inside(M::DELETE, "/files/uploads/{upload}", write, files.with(options::TUS_UPLOAD)),

        inside(M::POST, "/input", input, agent.taking(Takes::Input).giving(Gives::Events)),
        inside(M::GET, "/ws", input, agent.giving(Gives::WebSocket)),
        inside(M::GET, "/ws/input", input, agent.giving(Gives::WebSocket)),
        inside(M::GET, "/info", AnyToken, agent),
        inside(M::GET, "/health", AnyToken, agent),
        inside(M::GET, "/sessions", input, agent.by(Carriage::Tether)),
        inside(M::GET, "/sessions/{sid}", input, agent.by(Carriage::Tether)),
        inside(M::GET, "/sessions/{sid}/events", input, agent.giving(Gives::Events)),
        inside(M::POST, "/sessions/{sid}/cancel", input, agent.by(Carriage::Urgent)),
        inside(M::POST, "/sessions/{sid}/answer", input, agent.taking(Takes::Input).by(Carriage::Urgent)),

        inside(M::POST, "/exec", exec, processes.taking(Takes::Input).by(Carriage::Tether)),
        inside(M::GET, "/exec", exec, processes.giving(Gives::WebSocket)),
        inside(M::POST, "/processes", exec, processes.taking(Takes::Input).by(Carriage::Tether)),
        inside(M::GET, "/processes", exec, processes),
        inside(M::GET, "/processes/{pid}", exec, processes),
        inside(M::DELETE, "/processes/{pid}", exec, processes.by(Carriage::Urgent)),
        inside(M::GET, "/processes/{pid}/output", exec, processes.by(Carriage::Tether).with(options::OUTPUT)),
        inside(M::GET, "/processes/{pid}/attach", exec, processes.giving(Gives::WebSocket).with(options::ATTACH)),
        inside(M::POST, "/processes/{pid}/signal", exec, processes.by(Carriage::Urgent).with(options::SIGNAL)),

        inside(M::GET, "/tcp/{port}", Access::Scope(Ports), Passage::to(Feature::PORTS).giving(Gives::WebSocket).with(options::TCP)),
        port(None, "/api/agent/{id}/ports/{port}/{*path}", |call| Box::pin(ports::of_instance(call))),
        port(None, "/serverless/v1/http/{*path}", |call| Box::pin(ports::serverless(call))),
        port(Some(M::GET), "/serverless/v1/ws/{*path}", |call| Box::pin(ports::serverless(call))),
    ]
}

pub(super) struct Route {
    /// `None` takes any.
    pub(super) method: Option<Method>,
    pub(super) path: String,
    pub(super) rule: Rule,
}

#[derive(Clone, Copy)]
pub(super) enum Rule {
    Public(fn(&Api) -> Response),
    /// For executors, who show a join string's secret and no token.
    Tunnel,
    Guarded(Access, Action),
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Local(Handler),
    Forward(Passage),
    Port(Handler),
}

type Handler = fn(Call) -> BoxFuture<'static, Result<Response, ApiError>>;

impl Route {
    pub(super) fn name(&'static self) -> RouteName {
        RouteName {
            method: self.method.as_ref().map_or("ANY", Method::as_str),
            route: &self.path,
        }
    }
}

impl Action {
    /// A link cannot carry a header, and nor can a browser's WebSocket.
    pub(super) fn takes_token_in_query(self, headers: &HeaderMap) -> bool {
        match self {
            Self::Forward(passage) => matches!(passage.gives, Gives::File | Gives::WebSocket),
            Self::Port(_) => websocket::is_asked_for(headers),
            Self::Local(_) => false,
        }
    }

    /// A tenant at its quota must still be able to stop the work that fills it.
    pub(super) fn counts_as_stream(self) -> bool {
        match self {
            Self::Forward(passage) => passage.carriage != Carriage::Urgent,
            Self::Port(_) => true,
            Self::Local(_) => false,
        }
    }

    pub(super) fn shape(self, error: ApiError) -> ApiError {
        match self {
            Self::Forward(passage) if passage.feature == Feature::INPUT => error.with_error_key(),
            _ => error,
        }
    }
}

/// The options of all the routes that belong to `feature`.
pub(super) fn options_of(feature: Feature) -> impl Iterator<Item = &'static RouteOption> + Clone {
    TABLE.iter().flat_map(move |route| match route.rule {
        Rule::Guarded(_, Action::Forward(passage)) if passage.feature == feature => passage.options,
        _ => &[],
    })
}

/// The executor's name for a route under [`INSTANCE`].
pub(super) fn inner_path(path: &str) -> &str {
    let slashes = INSTANCE.matches('/').count();
    path.match_indices('/')
        .nth(slashes)
        .map_or("/", |(at, _)| &path[at..])
}

fn public(path: &str, handler: fn(&Api) -> Response) -> Route {
    Route {
        method: Some(Method::GET),
        path: path.to_owned(),
        rule: Rule::Public(handler),
    }
}

fn local(method: Method, path: &str, access: Access, handler: Handler) -> Route {
    Route {
        method: Some(method),
        path: path.to_owned(),
        rule: Rule::Guarded(access, Action::Local(handler)),
    }
}

fn port(method: Option<Method>, path: &str, handler: Handler) -> Route {
    Route {
        method,
        path: path.to_owned(),
        rule: Rule::Guarded(Access::Scope(Ports), Action::Port(handler)),
    }
}

fn inside(method: Method, path: &str, access: Access, passage: Passage) -> Route {
    Route {
        method: Some(method),
        path: format!("{INSTANCE}{path}"),
        rule: Rule::Guarded(access, Action::Forward(passage)),
    }
}

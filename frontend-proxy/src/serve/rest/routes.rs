//! The contract's routes, each with what the frontend does for it. Nothing else is served.

use std::future::ready;
use std::sync::{LazyLock, OnceLock};

use axum::response::Response;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use towline_shared::api::{self, Access, Entry, Parameter, Route, Server, Transport};
use towline_shared::tunnel::handshake::Feature;
use towline_shared::{ApiError, websocket};

use super::{Api, Call, health, instances, join_keys, ports, ssh_keys, tokens};
use crate::metrics::RouteName;

/// Each route also needs its rule in `tests/e2e/access`.
pub(super) static TABLE: LazyLock<Vec<Row>> =
    LazyLock::new(|| api::entries().map(Row::new).collect());

/// The routes that the frontend answers without a token, by their IDs.
const PUBLIC: &[(&str, Rule)] = &[
    (api::frontend::LIVENESS.id(), Rule::Public(health::alive)),
    (
        api::frontend::READINESS.id(),
        Rule::Public(health::readiness),
    ),
    (api::frontend::OPENAPI.id(), Rule::Public(health::openapi)),
    (api::frontend::TUNNEL.id(), Rule::Tunnel),
];

/// The others that no executor answers.
#[rustfmt::skip]
const HANDLERS: &[(&str, Handler)] = &[
    (api::frontend::METRICS.id(), |call| Box::pin(ready(health::metrics(&call.api)))),
    (api::instances::CREATE.id(), |call| Box::pin(instances::create(call))),
    (api::instances::LIST.id(), |call| Box::pin(instances::list(call))),
    (api::instances::GET.id(), |call| Box::pin(instances::get(call))),
    (api::instances::DELETE.id(), |call| Box::pin(instances::delete(call))),
    (api::instances::ROTATE.id(), |call| Box::pin(instances::rotate(call))),
    (api::instances::RENEW.id(), |call| Box::pin(instances::renew(call))),
    (api::keys::CREATE_JOIN_KEY.id(), |call| Box::pin(join_keys::create(call))),
    (api::keys::LIST_JOIN_KEYS.id(), |call| Box::pin(join_keys::list(call))),
    (api::keys::DELETE_JOIN_KEY.id(), |call| Box::pin(join_keys::delete(call))),
    (api::keys::MINT_TOKEN.id(), |call| Box::pin(tokens::mint(call))),
    (api::keys::REVOKE_TOKENS.id(), |call| Box::pin(tokens::revoke(call))),
    (api::keys::ADD_SSH_KEY.id(), |call| Box::pin(ssh_keys::add(call))),
    (api::keys::LIST_SSH_KEYS.id(), |call| Box::pin(ssh_keys::list(call))),
    (api::keys::DELETE_SSH_KEY.id(), |call| Box::pin(ssh_keys::delete(call))),
    (api::ports::HTTP.id(), |call| Box::pin(ports::of_instance(call))),
    (api::ports::SERVERLESS_HTTP.id(), |call| Box::pin(ports::serverless(call))),
    (api::ports::SERVERLESS_SOCKET.id(), |call| Box::pin(ports::serverless(call))),
];

pub(super) struct Row {
    pub(super) route: &'static Route,
    pub(super) path: String,
    pub(super) rule: Rule,
    entry: &'static Entry,
    parameters: OnceLock<Vec<Parameter>>,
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
    /// To an executor that has this feature.
    Forward(Feature),
    Port(Handler),
}

type Handler = fn(Call) -> BoxFuture<'static, Result<Response, ApiError>>;

impl Row {
    fn new(entry: &'static Entry) -> Self {
        let route = &entry.route;
        let rule = match route.access {
            None => lookup(PUBLIC, route),
            Some(access) => Rule::Guarded(
                access,
                match route.server {
                    Server::Frontend => Action::Local(lookup(HANDLERS, route)),
                    Server::Port => Action::Port(lookup(HANDLERS, route)),
                    Server::Executor(feature) => Action::Forward(feature),
                },
            ),
        };
        Self {
            route,
            path: route.public_path(),
            rule,
            entry,
            parameters: OnceLock::new(),
        }
    }

    pub(super) fn name(&'static self) -> RouteName {
        RouteName {
            method: self.route.verb.name(),
            route: &self.path,
        }
    }

    /// Those of its query.
    pub(super) fn parameters(&self) -> &[Parameter] {
        self.parameters.get_or_init(|| self.entry.parameters())
    }

    /// The query parameters of all the routes that need the same of an executor.
    pub(super) fn related_parameters(&self) -> impl Iterator<Item = &'static Parameter> + Clone {
        let related = TABLE
            .iter()
            .filter(|row| row.route.server == self.route.server);
        related.flat_map(Row::parameters)
    }

    pub(super) fn takes_token_in_query(&self, headers: &HeaderMap) -> bool {
        match self.route.server {
            Server::Port => websocket::is_asked_for(headers),
            _ => self.route.takes_token_in_query(),
        }
    }

    /// A tenant at its quota must still be able to stop the work that fills it.
    pub(super) fn counts_as_stream(&self) -> bool {
        self.route.server != Server::Frontend && self.route.transport != Transport::Urgent
    }

    pub(super) fn shape(&self, error: ApiError) -> ApiError {
        match self.route.server {
            Server::Executor(Feature::INPUT) => error.with_error_key(),
            _ => error,
        }
    }
}

/// The executor's name for a route under [`api::INSTANCE`].
pub(super) fn inner_path(path: &str) -> &str {
    let slashes = api::INSTANCE.matches('/').count();
    path.match_indices('/')
        .nth(slashes)
        .map_or("/", |(at, _)| &path[at..])
}

fn lookup<T: Copy>(table: &[(&str, T)], route: &Route) -> T {
    let found = table.iter().find(|(id, _)| *id == route.id);
    found
        .expect("each of the frontend's own routes has a handler")
        .1
}

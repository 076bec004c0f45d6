//! The contract's routes, as the frontend serves them.

use std::sync::LazyLock;

use http::HeaderMap;
use towline_shared::api::{self, Entry, Feature, Route, Server, Transport};
use towline_shared::{ApiError, websocket};

use crate::metrics::RouteName;

/// Each route also needs its rule in `tests/e2e/access`.
pub(super) static TABLE: LazyLock<Vec<Row>> =
    LazyLock::new(|| api::entries().map(Row::new).collect());

pub(super) struct Row {
    pub(super) route: &'static Route,
    pub(super) path: String,
}

impl Row {
    fn new(entry: &'static Entry) -> Self {
        let route = &entry.route;
        Self {
            route,
            path: route.public_path(),
        }
    }

    pub(super) fn name(&'static self) -> RouteName {
        RouteName {
            method: self.route.verb.name(),
            route: &self.path,
        }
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

    /// Agent routes repeat an error's message under the key `error`.
    pub(super) fn shape(&self, error: ApiError) -> ApiError {
        match self.route.server {
            Server::Executor(Feature::INPUT | Feature::SESSION_MESSAGES) => error.with_error_key(),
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

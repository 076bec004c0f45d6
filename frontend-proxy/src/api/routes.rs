//! Every route, with who may call it and what it does. What is not in this table is not served.

use std::collections::BTreeMap;

use axum::response::Response;
use futures_util::future::BoxFuture;
use http::header::ALLOW;
use http::{HeaderValue, Method, StatusCode};
use towline_shared::ApiError;
use towline_shared::tunnel::handshake::Feature;

use super::passage::{Carriage, Gives, Passage, Takes};
use super::{Api, Call, health, instances};
use crate::auth::Access::{self, AnyToken};
use crate::auth::Scope::{FilesRead, FilesWrite, Input, Instances};

/// The start of every route into a sandbox. Executors see only what follows it.
const INSTANCE: &str = "/api/agent/{id}";

#[rustfmt::skip]
fn table() -> Vec<Route> {
    use Method as M;
    let [manage, read, write, input] = [Instances, FilesRead, FilesWrite, Input].map(Access::Scope);
    let (files, agent) = (Passage::to(Feature::FILES), Passage::to(Feature::INPUT));
    vec![
        public("/healthz", health::alive),

        local(M::POST, "/api/agent", manage, |call| Box::pin(instances::create(call))),
        local(M::GET, "/api/agent", manage, |call| Box::pin(instances::list(call))),
        local(M::GET, INSTANCE, AnyToken, |call| Box::pin(instances::get(call))),
        local(M::DELETE, INSTANCE, manage, |call| Box::pin(instances::delete(call))),
        local(M::POST, "/api/agent/{id}/rotate", manage, |call| Box::pin(instances::rotate(call))),

        inside(M::POST, "/files/upload", write, files.taking(Takes::Upload)),
        inside(M::PUT, "/files/upload", write, files.taking(Takes::Upload)),
        inside(M::GET, "/files/download", read, files.giving(Gives::File)),
        inside(M::GET, "/files/list", read, files),
        inside(M::POST, "/files/mkdir", write, files),

        inside(M::POST, "/input", input, agent.taking(Takes::Input).giving(Gives::Events)),
        inside(M::GET, "/ws", input, agent.giving(Gives::WebSocket)),
        inside(M::GET, "/ws/input", input, agent.giving(Gives::WebSocket)),
        inside(M::GET, "/info", AnyToken, agent),
        inside(M::GET, "/health", AnyToken, agent),
        inside(M::GET, "/sessions", input, agent),
        inside(M::GET, "/sessions/{sid}", input, agent),
        inside(M::GET, "/sessions/{sid}/events", input, agent.giving(Gives::Events)),
        inside(M::POST, "/sessions/{sid}/cancel", input, agent.by(Carriage::Urgent)),
        inside(M::POST, "/sessions/{sid}/answer", input, agent.taking(Takes::Input).by(Carriage::Urgent)),
    ]
}

pub(super) struct Route {
    method: Method,
    path: String,
    pub(super) rule: Rule,
}

#[derive(Clone, Copy)]
pub(super) enum Rule {
    Public(fn(&Api) -> Response),
    Guarded(Access, Action),
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Local(Handler),
    Forward(Passage),
}

type Handler = fn(Call) -> BoxFuture<'static, Result<Response, ApiError>>;

pub(super) struct Routes(matchit::Router<Vec<Route>>);

impl Routes {
    pub(super) fn new() -> Self {
        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        for route in table() {
            by_path.entry(route.path.clone()).or_default().push(route);
        }
        let mut router = matchit::Router::new();
        for (path, routes) in by_path {
            router
                .insert(path, routes)
                .expect("the table's paths do not conflict");
        }
        Self(router)
    }

    /// The route, and the instance that its path names. `HEAD` goes wherever `GET` does.
    pub(super) fn find<'p>(
        &self,
        method: &Method,
        path: &'p str,
    ) -> Result<(&Route, Option<&'p str>), ApiError> {
        let found = self.0.at(path).map_err(|_| {
            ApiError::new(
                StatusCode::NOT_FOUND,
                "route_not_found",
                format!("no such route: {path}"),
            )
        })?;
        let wanted = if method == Method::HEAD {
            &Method::GET
        } else {
            method
        };
        let route = found
            .value
            .iter()
            .find(|route| route.method == wanted)
            .ok_or_else(|| {
                let allowed: Vec<_> = found
                    .value
                    .iter()
                    .map(|route| route.method.as_str())
                    .collect();
                let allowed = allowed.join(", ");
                let message = format!("{path} takes {allowed}, not {method}");
                ApiError::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "method_not_allowed",
                    message,
                )
                .with_header(
                    ALLOW,
                    HeaderValue::try_from(allowed).expect("methods are valid"),
                )
            })?;
        Ok((route, found.params.get("id")))
    }
}

impl Action {
    /// A link cannot carry a header, and nor can a browser's WebSocket.
    pub(super) fn takes_token_in_query(self) -> bool {
        matches!(self, Self::Forward(passage) if matches!(passage.gives, Gives::File | Gives::WebSocket))
    }

    pub(super) fn shape(self, error: ApiError) -> ApiError {
        match self {
            Self::Forward(passage) if passage.feature == Feature::INPUT => error.with_error_key(),
            _ => error,
        }
    }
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
        method: Method::GET,
        path: path.to_owned(),
        rule: Rule::Public(handler),
    }
}

fn local(method: Method, path: &str, access: Access, handler: Handler) -> Route {
    Route {
        method,
        path: path.to_owned(),
        rule: Rule::Guarded(access, Action::Local(handler)),
    }
}

fn inside(method: Method, path: &str, access: Access, passage: Passage) -> Route {
    Route {
        method,
        path: format!("{INSTANCE}{path}"),
        rule: Rule::Guarded(access, Action::Forward(passage)),
    }
}

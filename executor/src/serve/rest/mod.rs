//! The executor's HTTP service. Its paths are the frontend's, less `/api/agent/{id}`.

pub(crate) mod agent;
pub(crate) mod files;
pub(crate) mod ports;
pub(crate) mod process;
pub(crate) mod stats;

use std::convert::Infallible;

use axum::Router;
use axum::handler::Handler;
use axum::response::Response;
use axum::routing::{MethodFilter, any, on};
use futures_util::future::BoxFuture;
use http::{Request, Uri};
use hyper::body::Incoming;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower_service::Service as _;
use towline_shared::api::{Endpoint, Route};
use towline_shared::{ApiError, Reason, TRACE_ID, VERSION};

use crate::users::User;

#[derive(Clone)]
pub(crate) struct Routes(Router);

/// Adds one of the contract's routes to a router.
pub(super) trait Serve<S: Clone + Send + Sync + 'static>: Sized {
    fn serve<T: 'static>(self, route: &Route, handler: impl Handler<T, S>) -> Self;

    /// For an `operation` that takes the query and gives the answer. It runs on a blocking thread,
    /// as the request's user if the route takes one.
    fn serve_blocking<Q, A>(
        self,
        endpoint: &'static Endpoint<Q, (), A>,
        operation: fn(Q) -> Result<A, ApiError>,
    ) -> Self
    where
        Q: DeserializeOwned + Send,
        A: Serialize,
    {
        self.serve(endpoint, move |user: User, uri: Uri| async move {
            let query = endpoint.query(&uri)?;
            let user = if endpoint.takes_user {
                user
            } else {
                User::own()
            };
            user.spawn_blocking(move || operation(query).map(|answer| endpoint.respond(answer)))
                .await?
        })
    }
}

impl<S: Clone + Send + Sync + 'static> Serve<S> for Router<S> {
    fn serve<T: 'static>(self, route: &Route, handler: impl Handler<T, S>) -> Self {
        let method = route.verb.method().map(MethodFilter::try_from);
        let handler = match method.and_then(Result::ok) {
            Some(method) => on(method, handler),
            None => any(handler),
        };
        self.route(route.path, handler)
    }
}

impl Routes {
    pub(crate) fn new(parts: impl IntoIterator<Item = Router>) -> Self {
        let router = parts
            .into_iter()
            .fold(Router::new(), Router::merge)
            .fallback(unsupported)
            .method_not_allowed_fallback(unsupported);
        Self(router.with_state(()))
    }
}

impl hyper::service::Service<Request<Incoming>> for Routes {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let trace = request.headers().get(TRACE_ID).cloned();
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let answer = self.0.clone().call(request);
        Box::pin(async move {
            let response = answer.await?;
            tracing::info!(
                trace = trace.as_ref().and_then(|trace| trace.to_str().ok()),
                %method,
                route = uri.path(),
                status = response.status().as_u16(),
                reason = response.extensions().get().copied().map(Reason::name),
                "served"
            );
            Ok(response)
        })
    }
}

/// The frontend passes on only the routes that it knows, so this one is newer than the executor.
async fn unsupported() -> ApiError {
    let message = format!("this sandbox's executor ({VERSION}) lacks the route; upgrade it");
    ApiError::new(Reason::ExecutorTooOld, message)
}

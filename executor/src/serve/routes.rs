//! The executor's HTTP service, to which each door adds its routes.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::handler::Handler;
use axum::response::Response;
use axum::routing::{MethodFilter, any, on};
use futures_util::future::BoxFuture;
use http::{Request, Uri};
use hyper::body::Incoming;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower_service::Service;
use towline_shared::api::{Endpoint, Route};
use towline_shared::{ApiError, Reason, TRACE_ID, VERSION};

use crate::users::User;

type Answer = BoxFuture<'static, Response>;

#[derive(Clone)]
pub(crate) struct Routes(pub(super) Router);

/// Some of the contract's routes, and the state that the next to be added get.
pub(super) struct Handlers<S> {
    router: Router,
    state: S,
}

/// A handler with its state. axum compiles kilobytes for each type of either, so it sees only this.
#[derive(Clone)]
struct Erased(Arc<dyn Fn(Request<Body>) -> Answer + Send + Sync>);

impl<S: Clone + Send + Sync + 'static> Handlers<S> {
    pub(super) fn with(state: S) -> Self {
        let router = Router::new();
        Self { router, state }
    }

    pub(super) fn then_with<Next>(self, state: Next) -> Handlers<Next> {
        let router = self.router;
        Handlers { router, state }
    }

    pub(super) fn serve<T: 'static>(
        mut self,
        route: &Route,
        handler: impl Handler<T, S, Future = Answer>,
    ) -> Self {
        let state = self.state.clone();
        let call = move |request: Request<Body>| -> Answer {
            Handler::<T, S>::call(handler.clone(), request, state.clone())
        };
        self.router = Erased(Arc::new(call)).add_to(self.router, route);
        self
    }

    /// For an `operation` that takes the query and gives the answer. It runs on a blocking thread,
    /// as the request's user if the route takes one.
    pub(super) fn serve_blocking<Q, A>(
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

    pub(super) fn finish(self) -> Router {
        self.router
    }
}

impl Erased {
    fn add_to(self, router: Router, route: &Route) -> Router {
        let method = route.verb.method().map(MethodFilter::try_from);
        let handler = match method.and_then(Result::ok) {
            Some(method) => on::<Self, (), ()>(method, self),
            None => any::<Self, (), ()>(self),
        };
        router.route(route.path, handler)
    }
}

impl Handler<(), ()> for Erased {
    type Future = Answer;

    fn call(self, request: Request<Body>, (): ()) -> Answer {
        (self.0)(request)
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
        let answer = Service::call(&mut self.0.clone(), request);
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

//! The executor's HTTP service. Its paths are the frontend's, less `/api/agent/{id}`.

use std::convert::Infallible;

use axum::Router;
use axum::response::Response;
use futures_util::future::BoxFuture;
use http::Request;
use hyper::body::Incoming;
use tower_service::Service as _;
use towline_shared::{ApiError, Reason, TRACE_ID, VERSION};

use crate::unread::Unread;

#[derive(Clone)]
pub(crate) struct Routes(Router);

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
        let (unread, request) = Unread::watch(request);
        let answer = self.0.clone().call(request);
        Box::pin(async move {
            let mut response = answer.await?;
            unread.mark(&mut response);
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

//! What load balancers and monitors ask.

use std::convert::Infallible;
use std::future::ready;
use std::sync::{Arc, LazyLock};

use axum::response::{IntoResponse, Response};
use http::Request;
use http::header::CONTENT_TYPE;
use hyper::service::service_fn;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use towline_shared::api::frontend::{
    self, E2B, E2bListener, LIVENESS, Liveness, READINESS, Readiness,
};
use towline_shared::{ApiError, Reason, api, server};

use super::Api;
use crate::metrics::{self, METRICS};
use crate::phases::stopping;
use crate::serve::router::ROUTER;

pub(super) fn alive(_: &Api) -> Response {
    LIVENESS.respond(Liveness::default())
}

pub(super) fn readiness(api: &Api) -> Response {
    if api.unready.is_cancelled() {
        return stopping().into_response();
    }
    if let Err(stranded) = api.fleet.check_not_stranded() {
        return stranded.into_response();
    }
    READINESS.respond(Readiness::default())
}

pub(super) fn openapi(_: &Api) -> Response {
    static DOCUMENT: LazyLock<String> =
        LazyLock::new(|| api::openapi::document(api::entries()).to_string());
    ([(CONTENT_TYPE, "application/json")], DOCUMENT.as_str()).into_response()
}

pub(super) fn metrics(api: &Api) -> Result<Response, ApiError> {
    let page = METRICS.encode(api.fleet.census());
    let page = page.map_err(ApiError::internal)?;
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], page).into_response())
}

impl Api {
    /// A connection to the metrics listener, which asks for no token and reaches no instance.
    pub(crate) async fn serve_monitor(self: Arc<Self>, tcp: TcpStream, stop: CancellationToken) {
        let head_timeout = Some(self.limits.header_timeout);
        let service = service_fn(move |request| {
            ready(Ok::<_, Infallible>(self.report(&request).into_response()))
        });
        server::serve(tcp, service, server::Buffer::Small, head_timeout, &stop).await;
    }

    fn report<B>(&self, request: &Request<B>) -> Result<Response, ApiError> {
        let path = request.uri().path();
        let page: fn(&Self) -> Result<Response, ApiError> = match path {
            _ if path == LIVENESS.path => |api| Ok(alive(api)),
            _ if path == READINESS.path => |api| Ok(readiness(api)),
            _ if path == frontend::METRICS.path => metrics,
            _ => {
                let message = "the metrics listener has only /metrics, /healthz and /readyz";
                return Err(ApiError::new(Reason::RouteNotFound, message));
            }
        };
        // The router refuses a method that the route does not take.
        ROUTER.find(request.method(), path)?;
        page(self)
    }
}

pub(super) fn e2b(api: &Api) -> Result<Response, ApiError> {
    let message = "this frontend does not serve E2B's API; start it with --e2b-listen";
    let port = api
        .e2b_port
        .ok_or_else(|| ApiError::new(Reason::NoE2b, message))?;
    Ok(E2B.respond(E2bListener { port }))
}

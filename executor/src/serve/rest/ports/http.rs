//! HTTP to a port. The frontend has already taken out whatever must not pass.

use std::pin::pin;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use http::header::HOST;
use http::{HeaderValue, Request, StatusCode, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use towline_shared::api::ports::PROXY;
use towline_shared::limits::MAX_HEAD_SIZE;
use towline_shared::{ApiError, Reason, parse_port};

use super::copy::join;
use super::kept::Kept;
use super::metered::{self, Metered};
use crate::ports::connect;
use crate::task;

/// A new connection that has no answer after this long may be waiting for the kept ones to close.
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) async fn proxy(
    State(kept): State<Kept>,
    mut request: Request<Body>,
) -> Result<Response, ApiError> {
    let target = request
        .uri()
        .path_and_query()
        .map_or("", |target| target.as_str());
    let (prefix, _) = PROXY.path.split_once('{').unwrap_or_default();
    let (port, rest) = target
        .trim_start_matches(prefix)
        .split_once('/')
        .unwrap_or_default();
    let (port, target) = (parse_port(port)?, format!("/{rest}"));
    *request.uri_mut() = target.parse().map_err(ApiError::internal)?;
    // Development servers refuse any name but their own.
    request.headers_mut().insert(
        HOST,
        HeaderValue::try_from(format!("localhost:{port}")).map_err(ApiError::internal)?,
    );
    let outer = hyper::upgrade::on(&mut request);

    let mut response = send(&kept, port, request).await?;
    // An HTTP/1.0 body ends with its connection. On the tunnel it gets an end of its own.
    *response.version_mut() = Version::HTTP_11;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let inner = hyper::upgrade::on(&mut response);
        task::spawn(async {
            if let Ok((outer, inner)) = tokio::try_join!(outer, inner) {
                join(&mut TokioIo::new(outer), &mut TokioIo::new(inner)).await;
            }
        });
    }
    Ok(response.map(metered::body))
}

/// The server may be closing a kept connection just then, so only a request that can be sent again
/// goes on one.
async fn send(
    kept: &Kept,
    port: u16,
    request: Request<Body>,
) -> Result<Response<Incoming>, ApiError> {
    if can_repeat(&request)
        && let Some(mut connection) = kept.take(port)
    {
        let mut copy = Request::new(Body::empty());
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.uri().clone();
        *copy.headers_mut() = request.headers().clone();
        if let Ok(response) = connection.send_request(copy).await {
            kept.keep(port, connection);
            return Ok(response);
        }
    }
    Box::pin(send_on_new(kept, port, request)).await
}

fn can_repeat(request: &Request<Body>) -> bool {
    request.method().is_safe() && request.body().is_end_stream()
}

async fn send_on_new(
    kept: &Kept,
    port: u16,
    request: Request<Body>,
) -> Result<Response<Incoming>, ApiError> {
    let failed = |cause: hyper::Error| {
        let message = format!("port {port} gave no HTTP answer: {cause}");
        ApiError::new(Reason::PortFailed, message)
    };
    let tcp = TokioIo::new(Metered::new(connect(None, port).await?));
    let (mut connection, work) = http1::Builder::new()
        .max_header_size(MAX_HEAD_SIZE)
        .max_buf_size(MAX_HEAD_SIZE)
        .handshake(tcp)
        .await
        .map_err(failed)?;
    // It ends when no one waits for the answer, and when that is over and it is no longer kept.
    task::spawn(work.with_upgrades());
    let is_worth_keeping = can_repeat(&request);
    let mut response = pin!(connection.send_request(request));
    let response = match timeout(PATIENCE, &mut response).await {
        Ok(response) => response,
        Err(_) => {
            let _pause = kept.pause(port);
            return response.await.map_err(failed);
        }
    };
    if is_worth_keeping {
        kept.keep(port, connection);
    }
    response.map_err(failed)
}

//! HTTP to a port. The frontend has already taken out whatever must not pass.

use axum::body::Body;
use axum::response::Response;
use http::header::HOST;
use http::{HeaderValue, Request, StatusCode, Version};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use towline_shared::api::ports::PROXY;
use towline_shared::limits::MAX_HEAD_SIZE;
use towline_shared::{ApiError, Reason, parse_port};

use super::copy::join;
use crate::ports::connect;

pub(super) async fn proxy(mut request: Request<Body>) -> Result<Response, ApiError> {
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

    let failed = |cause: hyper::Error| {
        let message = format!("port {port} gave no HTTP answer: {cause}");
        ApiError::new(Reason::PortFailed, message)
    };
    let tcp = TokioIo::new(connect(None, port).await?);
    let (mut sender, connection) = http1::Builder::new()
        .max_header_size(MAX_HEAD_SIZE)
        .handshake(tcp)
        .await
        .map_err(failed)?;
    // It ends when the answer does, or when no one waits for that.
    tokio::spawn(connection.with_upgrades());
    let mut response = sender.send_request(request).await.map_err(failed)?;
    // An HTTP/1.0 body ends with its connection. On the tunnel it gets an end of its own.
    *response.version_mut() = Version::HTTP_11;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let inner = hyper::upgrade::on(&mut response);
        tokio::spawn(async {
            if let Ok((outer, inner)) = tokio::try_join!(outer, inner) {
                join(&mut TokioIo::new(outer), &mut TokioIo::new(inner)).await;
            }
        });
    }
    Ok(response.map(Body::new))
}

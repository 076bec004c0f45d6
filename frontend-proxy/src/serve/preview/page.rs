//! What a person sees in place of an error's JSON.

use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use http::header::{
    ACCEPT, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY,
};
use http::{HeaderMap, HeaderValue};
use http_body::Body as _;
use towline_shared::api::ErrorBody;
use towline_shared::{ApiError, Reason};

const TEMPLATE: &str = include_str!("page.html");

/// An executor's refusal is no longer.
const MAX_ERROR: u64 = 1024;

pub(super) fn is_wanted(request: &HeaderMap) -> bool {
    let accepted = request.get(ACCEPT).and_then(|value| value.to_str().ok());
    accepted.is_some_and(|types| types.contains("text/html"))
}

/// Makes a page of the frontend's errors and the executor's. An app's own pass as they are.
pub(super) async fn explain(answer: Result<Response, ApiError>) -> Response {
    let error = match answer {
        Ok(response) => match executors_error(response).await {
            Ok(response) => return response,
            Err(error) => error,
        },
        Err(error) => error,
    };
    let (title, advice) = words(error.reason());
    let page = TEMPLATE
        .replace("{title}", title)
        .replace("{advice}", advice)
        .replace("{detail}", &escape(error.message()));
    let mut response = error.into_response().map(|_| Body::from(page));
    let headers = response.headers_mut();
    headers.remove(CONTENT_LENGTH);
    for (name, value) in [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CACHE_CONTROL, "no-store"),
        (
            CONTENT_SECURITY_POLICY,
            "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
        ),
        // The page's address can be a link.
        (REFERRER_POLICY, "no-referrer"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

/// An executor says that a port is closed in an answer like any other.
async fn executors_error(response: Response) -> Result<Response, ApiError> {
    let size = response.body().size_hint().exact();
    if response.status() != Reason::PortClosed.status() || size.is_none_or(|n| n > MAX_ERROR) {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let bytes = to_bytes(body, MAX_ERROR as usize).await;
    let bytes = bytes.map_err(|cause| ApiError::new(Reason::PortFailed, cause.to_string()))?;
    if let Ok(error) = serde_json::from_slice::<ErrorBody>(&bytes)
        && let Some(reason @ (Reason::PortClosed | Reason::PortFailed)) = error.reason()
    {
        return Err(ApiError::new(reason, error.message));
    }
    Ok(Response::from_parts(head, bytes.into()))
}

fn words(reason: Reason) -> (&'static str, &'static str) {
    match reason {
        Reason::NoAccess | Reason::ForeignOrigin => (
            "No access",
            "Open the whole link that you were given, or ask for a new one.",
        ),
        Reason::UnknownHost => (
            "There is no preview at this address",
            "Check that the whole link was copied.",
        ),
        Reason::PortClosed => (
            "Nothing listens on this port",
            "The app may still be starting, or may have stopped. Reload once it runs.",
        ),
        Reason::NoTunnel | Reason::TunnelLost | Reason::InstanceFailed => (
            "The sandbox is away",
            "It is not connected just now. Reload once it is back.",
        ),
        Reason::InstanceStopped => (
            "The sandbox is away",
            "It has been stopped. Reload once it has been started again.",
        ),
        _ => ("The preview did not open", "Reload to try again."),
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

//! What MCP's HTTP transport needs beyond `rmcp`: a check of `Origin`, limits on a message, and an
//! answer that is never silent for long.

use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, HOST, ORIGIN};
use http::{HeaderMap, HeaderName, StatusCode};
use tokio::time::timeout;
use towline_shared::limits::MB;
use towline_shared::text::strip_bom;
use towline_shared::{ApiError, Reason, body};

use crate::cors::Cors;
use crate::sandbox::is_event_stream;

/// Well under the idle limits of proxies and clients.
pub(super) const LONGEST_SILENCE: Duration = Duration::from_secs(5);

/// A message is held whole, and holds the content of `write`.
const MAX_MESSAGE: u64 = 16 * MB;

/// Of the values in a message. Parsed, each takes a hundred times its two bytes.
const MAX_VALUES: usize = 10_000;

const COMMENT: &str = ":\n\n";

/// `None` for a call that was withdrawn, which gets no answer.
type Answer = BoxFuture<'static, Option<Response>>;

pub(super) fn check_origin(headers: &HeaderMap, cors: &Cors) -> Result<(), ApiError> {
    let Some(origin) = headers.get(ORIGIN) else {
        return Ok(());
    };
    let address = origin.to_str().unwrap_or_default().split_once("://");
    let is_own = address
        .zip(headers.get(HOST))
        .is_some_and(|((_, address), host)| address.as_bytes().eq_ignore_ascii_case(host.as_ref()));
    if is_own || cors.allowed(headers).is_some() {
        return Ok(());
    }
    let message = "MCP is refused to a page whose Origin is not one of cors_origins";
    Err(ApiError::new(Reason::ForeignOrigin, message))
}

pub(super) async fn read_message(body: Body, limit: u64) -> Result<Bytes, ApiError> {
    let message = Bytes::from(body::read(body, limit.min(MAX_MESSAGE)).await?);
    if count_values(&message) > MAX_VALUES {
        let message = format!("an MCP message may hold {MAX_VALUES} JSON values");
        return Err(ApiError::too_large(message));
    }
    Ok(message.slice_ref(strip_bom(&message)))
}

/// About as many as there are: one for each comma and opening bracket outside a string.
fn count_values(json: &[u8]) -> usize {
    let (mut count, mut is_in_string, mut is_escaped) = (0, false, false);
    for byte in json {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// `rmcp` sends not even a head until it has a message. So a slow answer becomes an event stream here.
pub(super) async fn respond(mut answer: Answer) -> Result<Response, ApiError> {
    match timeout(LONGEST_SILENCE, &mut answer).await {
        Ok(Some(refusal)) if is_plain_refusal(&refusal) => Err(in_envelope(refusal).await),
        Ok(Some(response)) => Ok(response),
        Ok(None) => Ok(event_stream(Body::empty())),
        Err(_) => {
            let rest = stream::unfold(Some(answer), async |answer| {
                let mut answer = answer?;
                match timeout(LONGEST_SILENCE, &mut answer).await {
                    Ok(response) => Some((as_events(response?), None)),
                    Err(_) => Some((COMMENT.into(), Some(answer))),
                }
            });
            let parts = stream::iter([Body::from(COMMENT)]).chain(rest);
            let body = Body::from_stream(parts.flat_map(Body::into_data_stream));
            Ok(event_stream(body))
        }
    }
}

fn event_stream(body: Body) -> Response {
    let headers = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-cache"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, body).into_response()
}

fn as_events(response: Response) -> Body {
    if is_event_stream(&response) {
        return response.into_body();
    }
    let parts = ["data: ".into(), response.into_body(), "\n\n".into()];
    Body::from_stream(stream::iter(parts).flat_map(Body::into_data_stream))
}

/// `rmcp` refuses a wrong header in plain text, and a wrong message in JSON-RPC.
fn is_plain_refusal(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE);
    !response.status().is_success() && kind.is_none_or(|kind| kind != "application/json")
}

async fn in_envelope(refusal: Response) -> ApiError {
    let reason = match refusal.status() {
        StatusCode::UNSUPPORTED_MEDIA_TYPE => Reason::WrongContentType,
        status if status.is_client_error() => Reason::InvalidParameter,
        _ => Reason::Internal,
    };
    match body::read(refusal.into_body(), MB).await {
        Ok(text) => ApiError::new(reason, String::from_utf8_lossy(&text)),
        Err(error) => error,
    }
}

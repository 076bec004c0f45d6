//! Passing a request into a sandbox.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_TYPE, EXPECT, IF_NONE_MATCH, IF_RANGE, RANGE};
use http::{HeaderName, Request, StatusCode};
use http_body::{Body as _, Frame, SizeHint};
use tokio::sync::Notify;
use towline_shared::limits::UPLOAD_FRAMING;
use towline_shared::{ApiError, TRACE_ID, body};

use super::routes::{Passage, inner_path};
use super::{Call, reply};
use crate::auth::query_without_token;
use crate::settings::Limits;

/// The only headers that a sandbox gets, so none that could hold a credential.
const PASSED: [HeaderName; 4] = [CONTENT_TYPE, RANGE, IF_RANGE, IF_NONE_MATCH];

pub(super) async fn forward(call: Call, passage: Passage) -> Result<Response, ApiError> {
    let id = call.instance()?;
    let Call {
        api,
        caller,
        trace,
        head,
        body,
        ..
    } = call;
    let body = admit(body, passage, &api.limits)?;
    let lease = api.fleet.lease(&caller, id, passage.feature()).await?;

    let target = format!(
        "{}?{}",
        inner_path(head.uri.path()),
        query_without_token(&head.uri)
    );
    let request = Request::builder()
        .method(head.method)
        .uri(target)
        .header(TRACE_ID, trace);
    let mut request = request.body(body).map_err(ApiError::internal)?;
    for (name, value) in head
        .headers
        .iter()
        .filter(|(name, _)| PASSED.contains(name))
    {
        request.headers_mut().append(name, value.clone());
    }
    let expect = head.headers.get(EXPECT);
    if let Some(expect) =
        expect.filter(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
    {
        request.headers_mut().insert(EXPECT, expect.clone());
        request = hold_body_until_asked(request);
    }
    reply::vet(lease.send(request).await.map_err(explain)?, passage)
}

/// Refuses a body that declares more than its route takes, and drops one where none is taken. The
/// executor counts what really arrives.
fn admit(body: Body, passage: Passage, limits: &Limits) -> Result<Body, ApiError> {
    let (limit, framing) = match passage {
        Passage::Upload => (limits.max_upload_size, UPLOAD_FRAMING),
        Passage::Prompt => (limits.max_input_size, 0),
        Passage::Files | Passage::Download | Passage::Agent => return Ok(Body::empty()),
    };
    if body.size_hint().lower() > limit.saturating_add(framing) {
        return Err(body::too_large(limit));
    }
    Ok(body)
}

fn explain(error: hyper::Error) -> ApiError {
    if error.is_user() {
        return body::incomplete(error);
    }
    if error.is_parse() {
        return reply::unacceptable(error);
    }
    let message = "the tunnel was lost before the answer; the request may have run";
    ApiError::new(StatusCode::BAD_GATEWAY, "tunnel_lost", message)
}

/// hyper says `100 Continue` to the caller when its body is first read. Putting that off until the
/// executor says the same lets the executor's refusals, too, come before any body.
fn hold_body_until_asked(mut request: Request<Body>) -> Request<Body> {
    let asked = Arc::new(Notify::new());
    let asking = asked.clone();
    hyper::ext::on_informational(&mut request, move |_| asking.notify_one());
    let until = Some(Box::pin(asked.notified_owned()) as _);
    request.map(|body| Body::new(Held { until, body }))
}

struct Held {
    until: Option<BoxFuture<'static, ()>>,
    body: Body,
}

impl http_body::Body for Held {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.until
            .take_if(|until| until.as_mut().poll(cx).is_ready());
        match self.until {
            Some(_) => Poll::Pending,
            None => Pin::new(&mut self.body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

//! Passing a request into a sandbox.

use axum::body::Body;
use axum::response::Response;
use http::header::{
    ACCEPT, CONTENT_TYPE, EXPECT, IF_NONE_MATCH, IF_RANGE, RANGE, SEC_WEBSOCKET_KEY,
};
use http::{HeaderName, Request, StatusCode};
use http_body::Body as _;
use towline_shared::limits::UPLOAD_FRAMING;
use towline_shared::websocket::{self, Upgrade};
use towline_shared::{ApiError, TRACE_ID, body};

use super::passage::{Carriage, Gives, Passage, Takes};
use super::routes::inner_path;
use super::{Call, bodies, reply, splice};
use crate::auth::query_without_token;
use crate::settings::Limits;
use crate::tunnels::{Line, explain};

/// The only headers that a sandbox gets, so none that could hold a credential.
const PASSED: [HeaderName; 9] = [
    ACCEPT,
    CONTENT_TYPE,
    IF_NONE_MATCH,
    IF_RANGE,
    RANGE,
    SEC_WEBSOCKET_KEY,
    HeaderName::from_static("idempotency-key"),
    HeaderName::from_static("last-event-id"),
    HeaderName::from_static("prefer"),
];

pub(super) async fn forward(call: Call, passage: Passage) -> Result<Response, ApiError> {
    let id = call.instance()?;
    let Call {
        api,
        caller,
        audit,
        mut head,
        body,
        ..
    } = call;
    let body = admit(body, passage.takes, &api.limits)?;
    let upgrade = (passage.gives == Gives::WebSocket)
        .then(|| Upgrade::of(&mut head))
        .transpose()?;
    let lease = match passage.carriage {
        Carriage::Stream => {
            api.fleet
                .lease(&caller, id, passage.feature, Line::Ordinary)
                .await?
        }
        Carriage::Urgent => {
            api.fleet
                .lease(&caller, id, passage.feature, Line::Urgent)
                .await?
        }
        Carriage::Tether => api.fleet.tether(&caller, id, passage.feature).await?,
    };

    let target = format!(
        "{}?{}",
        inner_path(head.uri.path()),
        query_without_token(&head.uri)
    );
    let request = Request::builder()
        .method(head.method)
        .uri(target)
        .header(TRACE_ID, audit.trace());
    let mut request = request.body(body).map_err(ApiError::internal)?;
    let headers = request.headers_mut();
    for (name, value) in head
        .headers
        .iter()
        .filter(|(name, _)| PASSED.contains(name))
    {
        headers.append(name, value.clone());
    }
    if upgrade.is_some() {
        websocket::ask_for(headers);
    }
    let expect = head.headers.get(EXPECT);
    if let Some(expect) =
        expect.filter(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
    {
        headers.insert(EXPECT, expect.clone());
        request = bodies::hold_until_asked(request);
    }

    let answer = lease.send(request).await.map_err(explain)?;
    if let (Some(upgrade), StatusCode::SWITCHING_PROTOCOLS) = (upgrade, answer.status()) {
        let inner = crate::tunnels::upgraded(answer).await.map_err(explain)?;
        let (response, outer) = upgrade.accept();
        splice::start(outer, inner, caller, audit);
        return Ok(response);
    }
    let response = reply::vet(answer, passage)?;
    Ok(match reply::is_event_stream(&response) {
        true => response.map(|events| bodies::end_with_token(events, caller)),
        false => response,
    })
}

/// Refuses a body that declares more than its route takes, and drops one where none is taken. The
/// executor counts what really arrives.
fn admit(body: Body, takes: Takes, limits: &Limits) -> Result<Body, ApiError> {
    let (limit, framing) = match takes {
        Takes::Upload => (limits.max_upload_size, UPLOAD_FRAMING),
        Takes::Input => (limits.max_input_size, 0),
        Takes::Nothing => return Ok(Body::empty()),
    };
    if body.size_hint().lower() > limit.saturating_add(framing) {
        return Err(body::too_large(limit));
    }
    Ok(body)
}

//! Passing a request into a sandbox.

use axum::body::Body;
use axum::response::Response;
use http::header::{
    ACCEPT, CONTENT_TYPE, EXPECT, IF_MATCH, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE, RANGE,
    SEC_WEBSOCKET_KEY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, StatusCode};
use http_body::Body as _;
use towline_shared::limits::UPLOAD_FRAMING;
use towline_shared::tunnel::handshake::Feature;
use towline_shared::websocket::{self, Upgrade};
use towline_shared::{ApiError, TRACE_ID, body};

use super::errand::Errand;
use super::passage::{Gives, Passage, Takes};
use super::routes::{inner_path, options_of};
use super::{Api, Call, bodies, conditions, file_headers, options, reply, resume, splice};
use crate::settings::Limits;
use crate::tunnels::{explain, upgraded};

/// The only headers that a sandbox gets, so none that could hold a credential.
static PASSED: [HeaderName; 19] = [
    ACCEPT,
    CONTENT_TYPE,
    IF_MATCH,
    IF_NONE_MATCH,
    IF_RANGE,
    IF_UNMODIFIED_SINCE,
    RANGE,
    SEC_WEBSOCKET_KEY,
    HeaderName::from_static("content-digest"),
    HeaderName::from_static("digest"),
    HeaderName::from_static("idempotency-key"),
    HeaderName::from_static("last-event-id"),
    HeaderName::from_static("prefer"),
    HeaderName::from_static("repr-digest"),
    HeaderName::from_static("tus-resumable"),
    HeaderName::from_static("upload-length"),
    HeaderName::from_static("upload-metadata"),
    HeaderName::from_static("upload-offset"),
    HeaderName::from_static("x-http-method-override"),
];

pub(super) async fn forward(call: Call, passage: Passage) -> Result<Response, ApiError> {
    let unknown = options::check_query(passage.options, options_of(passage.feature), &call.head)?;
    if passage.feature == Feature::FILES {
        file_headers::check(passage, &call.head)?;
    }
    let mut response = send(call, passage).await?;
    if let Some(names) = unknown {
        response.headers_mut().insert(options::UNKNOWN, names);
    }
    Ok(response)
}

async fn send(call: Call, passage: Passage) -> Result<Response, ApiError> {
    let instance = call.instance()?;
    let Call {
        api,
        caller,
        audit,
        mut head,
        body,
        ..
    } = call;
    let method = match passage.takes {
        Takes::Upload => file_headers::upload_method(&head, &body)?,
        _ => head.method.clone(),
    };
    let body = admit(body, passage.takes, &api.limits)?;
    let upgrade = (passage.gives == Gives::WebSocket)
        .then(|| Upgrade::of(&mut head))
        .transpose()?;
    let mut headers = HeaderMap::new();
    headers.insert(TRACE_ID, audit.trace().clone());
    for (name, value) in &head.headers {
        let asks_first =
            || name == EXPECT && value.as_bytes().eq_ignore_ascii_case(b"100-continue");
        if PASSED.contains(name) || asks_first() {
            headers.append(name, value.clone());
        }
    }
    if upgrade.is_some() {
        websocket::ask_for(&mut headers);
    }
    let target = [
        inner_path(head.uri.path()),
        "?",
        &caller.query_for_sandbox(&head.uri)?,
    ]
    .concat();
    let target = target.try_into().map_err(ApiError::internal)?;
    let errand = Errand {
        fleet: api.fleet.clone(),
        caller,
        instance,
        passage,
        needs: options::needs(passage.options, &head)
            .chain([passage.feature])
            .collect(),
        method,
        target,
        headers,
    };

    let answer = errand.run(body).await?;
    if let (Some(upgrade), StatusCode::SWITCHING_PROTOCOLS) = (upgrade, answer.status()) {
        let inner = upgraded(answer).await.map_err(explain)?;
        let (response, outer) = upgrade.accept();
        splice::start(&api, outer, inner, errand.caller, audit);
        return Ok(response);
    }
    let response = reply::vet(answer, passage, own_address(&api, &head))?;
    Ok(match passage.gives {
        Gives::File => resume::after_cuts(conditions::apply(&head.headers, response)?, errand),
        Gives::Events if reply::is_event_stream(&response) => {
            response.map(|events| bodies::end_with_token(events, errand.caller))
        }
        _ => response,
    })
}

/// How a `Location` in the answer names the route that was called. Behind an ingress that takes a
/// prefix off, the path here is not the caller's, and only a relative reference leads back.
fn own_address<'a>(api: &Api, request: &'a Parts) -> &'a str {
    let path = request.uri.path();
    let has_prefix =
        request.headers.contains_key("x-forwarded-prefix") || api.fleet.is_under_prefix();
    match path.rsplit_once('/') {
        Some((_, name)) if has_prefix => name,
        _ => path,
    }
}

/// Refuses a body that declares more than its route takes, and drops one where none is taken. The
/// executor counts what really arrives.
fn admit(body: Body, takes: Takes, limits: &Limits) -> Result<Body, ApiError> {
    let (limit, framing) = match takes {
        Takes::Upload => (limits.max_upload_size, UPLOAD_FRAMING),
        Takes::Input => (limits.max_input_size, 0),
        Takes::Archive | Takes::Part => return Ok(body),
        Takes::Nothing => return Ok(Body::empty()),
    };
    if body.size_hint().lower() > limit.saturating_add(framing) {
        return Err(body::too_large(limit));
    }
    Ok(body)
}

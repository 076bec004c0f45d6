//! Passing a request into a sandbox.

use axum::response::Response;
use http::header::{ACCEPT, CONTENT_TYPE, EXPECT, SEC_WEBSOCKET_KEY};
use http::request::Parts;
use http::{HeaderMap, HeaderName};
use towline_shared::api::{ReplyKind, RequestBody, Route};
use towline_shared::websocket::{self, Upgrade};
use towline_shared::{ApiError, TRACE_ID};

use super::{Api, Call, conditions, file_headers, query};
use crate::sandbox::SandboxReply;
use crate::serve::events;
use crate::serve::guard::admit_body;
use crate::serve::routes::inner_path;

/// Only these and a route's own headers reach a sandbox, so none that could hold a credential.
static ALWAYS_PASSED: [HeaderName; 3] = [ACCEPT, CONTENT_TYPE, SEC_WEBSOCKET_KEY];

pub(super) async fn forward(call: Call, route: &'static Route) -> Result<Response, ApiError> {
    let unknown = query::check(route, &call.head)?;
    if route.path.starts_with("/files/") {
        file_headers::check(route, &call.head)?;
    }
    let mut response = send(call, route).await?;
    if let Some(names) = unknown {
        response.headers_mut().insert(query::UNKNOWN, names);
    }
    Ok(response)
}

async fn send(call: Call, route: &'static Route) -> Result<Response, ApiError> {
    let instance = call.instance()?;
    let Call {
        api,
        caller,
        audit,
        mut head,
        body,
        ..
    } = call;
    let method = match route.body {
        RequestBody::Upload => file_headers::upload_method(&head, &body)?,
        _ => head.method.clone(),
    };
    let body = admit_body(body, route.body, &api.limits)?;
    let upgrade = (route.reply == ReplyKind::WebSocket)
        .then(|| Upgrade::of(&mut head))
        .transpose()?;
    let mut headers = HeaderMap::new();
    headers.insert(TRACE_ID, audit.trace().clone());
    for (name, value) in &head.headers {
        let asks_first =
            || name == EXPECT && value.as_bytes().eq_ignore_ascii_case(b"100-continue");
        if ALWAYS_PASSED.contains(name) || route.takes_header(name) || asks_first() {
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
    let sandbox = api.sandboxes.get(caller.clone(), instance);
    let request = sandbox.request(route, method, target, headers);

    match request.send(body, own_address(&api, &head)).await? {
        SandboxReply::Upgraded(inner) => {
            let upgrade =
                upgrade.ok_or_else(|| ApiError::internal("the route has no WebSocket"))?;
            let (response, outer) = upgrade.accept();
            api.websockets.splice(outer, inner, caller, audit);
            Ok(response)
        }
        SandboxReply::Response(response) => match route.reply {
            ReplyKind::File(_) => conditions::apply(&head.headers, response),
            ReplyKind::Events => Ok(events::end_with_token(response, caller)),
            _ => Ok(response),
        },
    }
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

//! HTTP and WebSockets to a port in a sandbox. Almost anything passes, except what would give the
//! sandbox a token or a hold on the frontend's origin.

mod cookies;
mod prefix;

use axum::body::Body;
use axum::response::Response;
use http::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, EXPECT, HOST, TRANSFER_ENCODING,
};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode};
use towline_shared::tunnel::handshake::Feature;
use towline_shared::websocket::{self, Upgrade};
use towline_shared::{ApiError, InstanceId, Query, TRACE_ID, parse_port};

use self::cookies::{Confinement, Route};
use self::prefix::{FORWARDED_HOST, FORWARDED_PREFIX};
use super::routes::inner_path;
use super::{Call, bodies, reply, splice};
use crate::fleet::not_found;
use crate::{cors, tunnels};

/// Where the `/serverless/v1` routes go when they name no port.
const DEFAULT_PORT: &str = "18092";

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Headers by which one answer would change how a browser treats the whole origin. With the last,
/// nginx would send the request, and its token, to any other path.
const ORIGIN_WIDE: [&str; 16] = [
    "accept-ch",
    "alt-svc",
    "clear-site-data",
    "critical-ch",
    "nel",
    "origin-agent-cluster",
    "report-to",
    "sec-session-registration",
    "secure-session-registration",
    "service-worker-allowed",
    "set-cookie2",
    "set-login",
    "strict-transport-security",
    "use-as-dictionary",
    "www-authenticate",
    "x-accel-redirect",
];

/// `…/ports/{port}/{path}`.
pub(super) async fn of_instance(call: Call) -> Result<Response, ApiError> {
    let rest = inner_path(call.head.uri.path()).trim_start_matches("/ports/");
    let (port, path) = rest.split_once('/').unwrap_or((rest, ""));
    // As the caller spelt it, since a client matches a cookie's path letter by letter.
    let route = call.head.uri.path().strip_suffix(path).unwrap_or_default();
    let route = Route::Own(outer_path(&call, route.trim_end_matches('/')));
    let (port, path) = (parse_port(port)?, path.to_owned());
    proxy(
        Destination {
            instance: call.instance()?,
            port,
            path,
            route,
            own_parameters: &[],
        },
        call,
    )
    .await
}

/// `/serverless/v1/http/{path}` and `/serverless/v1/ws/{path}`.
pub(super) async fn serverless(call: Call) -> Result<Response, ApiError> {
    let query = Query::named(&call.head.uri, &["instance", "port"])?;
    let named = query
        .get("instance")
        .ok_or_else(|| ApiError::invalid_parameter("instance is missing or empty"))?;
    let instance = named.parse().map_err(|_| not_found(named))?;
    let _ = call.audit.instance.set(instance);
    let port = parse_port(query.get("port").unwrap_or(DEFAULT_PORT))?;
    let path = call
        .head
        .uri
        .path()
        .splitn(5, '/')
        .nth(4)
        .unwrap_or_default()
        .to_owned();
    proxy(
        Destination {
            instance,
            port,
            path,
            route: Route::Shared(outer_path(&call, "/serverless/v1")),
            own_parameters: &["instance", "port", "tenant_id"],
        },
        call,
    )
    .await
}

/// `path` as it is in the caller's URL.
fn outer_path(call: &Call, path: &str) -> String {
    prefix::of(&call.head.headers, call.api.advertised.as_ref()) + path
}

struct Destination {
    instance: InstanceId,
    port: u16,
    /// Without its first slash.
    path: String,
    route: Route,
    own_parameters: &'static [&'static str],
}

async fn proxy(to: Destination, call: Call) -> Result<Response, ApiError> {
    let Call {
        api,
        caller,
        audit,
        mut head,
        body,
        ..
    } = call;
    let upgrade = websocket::is_asked_for(&head.headers)
        .then(|| Upgrade::of(&mut head))
        .transpose()?;
    let query = api.gate.remove_tokens(&mut head, to.own_parameters);
    let mark = if query.is_empty() { "" } else { "?" };
    let request = Request::builder()
        .method(head.method)
        .uri(format!("/ports/{}/{}{mark}{query}", to.port, to.path));
    let mut request = request.body(body).map_err(ApiError::internal)?;
    let headers = request.headers_mut();
    *headers = head.headers;
    for_next_hop(headers, upgrade.is_some());
    headers.remove(EXPECT);
    headers.insert(TRACE_ID, audit.trace().clone());
    if let Some(host) = headers.remove(HOST) {
        headers.entry(FORWARDED_HOST).or_insert(host);
    }
    if let Route::Own(route) = &to.route {
        let route = HeaderValue::try_from(route).map_err(ApiError::internal)?;
        headers.insert(FORWARDED_PREFIX, route);
    }
    let cookies = Confinement::new(to.instance, to.port, to.route, &to.path);
    cookies.on_request(headers);

    let lease = api
        .fleet
        .tether(&caller, to.instance, Feature::PORTS)
        .await?;
    let answer = lease.send(request).await.map_err(tunnels::explain)?;
    let mut response = Response::new(Body::empty());
    (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
    let is_upgraded = answer.status() == StatusCode::SWITCHING_PROTOCOLS;
    let headers = response.headers_mut();
    for_next_hop(headers, is_upgraded);
    cors::remove_grants(headers);
    cookies.on_answer(headers);
    for name in ORIGIN_WIDE {
        headers.remove(name);
    }
    headers.append(
        CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("sandbox allow-scripts allow-forms"),
    );
    if is_upgraded {
        let upgrade =
            upgrade.ok_or_else(|| tunnels::unacceptable("an upgrade that was not asked for"))?;
        let inner = tunnels::upgraded(answer).await.map_err(tunnels::explain)?;
        splice::start(&api, upgrade.accept().1, inner, caller, audit);
        return Ok(response);
    }
    *response.body_mut() = Body::new(answer.into_body());
    Ok(match reply::is_event_stream(&response) {
        true => response.map(|events| bodies::end_with_token(events, caller)),
        false => response,
    })
}

/// Takes out the headers that were about the last connection.
fn for_next_hop(headers: &mut HeaderMap, is_upgrade: bool) {
    let lists = headers
        .get_all(CONNECTION)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    let named: Vec<HeaderName> = lists
        .flat_map(|list| list.split(','))
        .filter_map(|name| name.trim().parse().ok())
        .collect();
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    for name in named.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if is_upgrade {
        websocket::ask_for(headers);
    }
}

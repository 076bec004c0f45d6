//! The ports door: HTTP and WebSockets to a port in a sandbox. Almost anything passes, except what
//! would give the sandbox a token or a hold on the frontend's origin.

mod cookies;
mod prefix;

use std::sync::Arc;

use axum::response::Response;
use http::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, EXPECT, HOST, TRANSFER_ENCODING,
};
use http::{HeaderMap, HeaderName, HeaderValue, Request};
use towline_shared::api::ports::HTTP;
use towline_shared::websocket::{self, Upgrade};
use towline_shared::{ApiError, InstanceId, Query, TRACE_ID, TunnelAddress, parse_port};

use self::cookies::{Confinement, Mount};
use self::prefix::{FORWARDED_HOST, FORWARDED_PREFIX};
use super::events;
use super::guard::{self, Authorized};
use super::splice::WebSockets;
use crate::auth::Gate;
use crate::cors;
use crate::ownership::not_found;
use crate::sandbox::Sandboxes;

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

pub(crate) struct Ports {
    pub(crate) gate: Arc<Gate>,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) websockets: WebSockets,
    pub(crate) advertised: Option<TunnelAddress>,
}

struct Destination {
    instance: InstanceId,
    port: u16,
    /// Without its first slash.
    path: String,
    mount: Mount,
    own_parameters: &'static [&'static str],
}

impl Ports {
    /// The request's body has no stall timer, since its server decides how long it may be quiet.
    pub(super) async fn answer(&self, request: Authorized) -> Result<Response, ApiError> {
        let to = match request.row.route.id == HTTP.id() {
            true => self.named_in_path(&request)?,
            false => self.named_in_query(&request)?,
        };
        self.proxy(to, request).await
    }

    /// For the route under an instance.
    fn named_in_path(&self, request: &Authorized) -> Result<Destination, ApiError> {
        let rest = path_from(request, "{port}");
        let (port, path) = rest.split_once('/').unwrap_or((rest, ""));
        // As the caller spelt it, since a client matches a cookie's path letter by letter.
        let mount = request
            .head
            .uri
            .path()
            .strip_suffix(path)
            .unwrap_or_default();
        Ok(Destination {
            port: parse_port(port)?,
            instance: guard::named(request.instance)?,
            path: path.to_owned(),
            mount: Mount::Own(self.outer_path(request, mount.trim_end_matches('/'))),
            own_parameters: &[],
        })
    }

    /// For the serverless routes.
    fn named_in_query(&self, request: &Authorized) -> Result<Destination, ApiError> {
        let query = Query::named(&request.head.uri, &["instance", "port"])?;
        let named = query
            .get("instance")
            .ok_or_else(|| ApiError::invalid_parameter("instance is missing or empty"))?;
        let instance = named.parse().map_err(|_| not_found(named))?;
        let _ = request.audit.instance.set(instance);
        // What both have in common: all but `http` or `ws`, and the program's own path.
        let mount = request.row.path.rsplitn(3, '/').nth(2).unwrap_or_default();
        Ok(Destination {
            instance,
            port: parse_port(query.get("port").unwrap_or(DEFAULT_PORT))?,
            path: path_from(request, "{*path}").to_owned(),
            mount: Mount::Shared(self.outer_path(request, mount)),
            own_parameters: &["instance", "port", "tenant_id"],
        })
    }

    /// `path` as it is in the caller's URL.
    fn outer_path(&self, request: &Authorized, path: &str) -> String {
        prefix::of(&request.head.headers, self.advertised.as_ref()) + path
    }

    async fn proxy(&self, to: Destination, request: Authorized) -> Result<Response, ApiError> {
        let Authorized {
            caller,
            audit,
            mut head,
            body,
            ..
        } = request;
        let upgrade = websocket::is_asked_for(&head.headers)
            .then(|| Upgrade::of(&mut head))
            .transpose()?;
        let query = self.gate.remove_tokens(&mut head, to.own_parameters);
        let mark = if query.is_empty() { "" } else { "?" };
        let target = format!("{}{mark}{query}", to.path);
        let mut request = Request::new(body);
        *request.method_mut() = head.method;
        let headers = request.headers_mut();
        *headers = head.headers;
        for_next_hop(headers, upgrade.is_some());
        headers.remove(EXPECT);
        headers.insert(TRACE_ID, audit.trace().clone());
        if let Some(host) = headers.remove(HOST) {
            headers.entry(FORWARDED_HOST).or_insert(host);
        }
        if let Mount::Own(mount) = &to.mount {
            let mount = HeaderValue::try_from(mount).map_err(ApiError::internal)?;
            headers.insert(FORWARDED_PREFIX, mount);
        }
        let cookies = Confinement::new(to.instance, to.port, to.mount, &to.path);
        cookies.on_request(headers);

        let sandbox = self.sandboxes.get(caller.clone(), to.instance);
        let (mut response, inner) = sandbox.send_to_port(to.port, &target, request).await?;
        let headers = response.headers_mut();
        for_next_hop(headers, inner.is_some());
        cors::remove_grants(headers);
        cookies.on_answer(headers);
        for name in ORIGIN_WIDE {
            headers.remove(name);
        }
        headers.append(
            CONTENT_SECURITY_POLICY,
            HeaderValue::from_static("sandbox allow-scripts allow-forms"),
        );
        if let Some((upgrade, inner)) = upgrade.zip(inner) {
            self.websockets
                .splice(upgrade.accept().1, inner, caller, audit);
            return Ok(response);
        }
        Ok(events::end_with_token(response, caller))
    }
}

/// The request's path, from where its route has `placeholder` to the end.
fn path_from<'r>(request: &'r Authorized, placeholder: &str) -> &'r str {
    let at = request
        .row
        .path
        .split('/')
        .position(|part| part == placeholder);
    let rest = at.and_then(|at| request.head.uri.path().splitn(at + 1, '/').nth(at));
    rest.unwrap_or_default()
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

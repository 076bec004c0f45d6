//! The ports door: HTTP and WebSockets to a port in a sandbox. Almost anything passes, except what
//! would give the sandbox a token or a hold on the frontend's origin.

mod cookies;
mod prefix;

use axum::response::Response;
use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use towline_shared::api::ports::HTTP;
use towline_shared::{ApiError, Query, TunnelAddress, parse_port};

use self::cookies::{Confinement, Mount};
use self::prefix::{FORWARDED_HOST, FORWARDED_PREFIX};
use super::events;
use super::guard::{self, Authorized};
use super::proxy::Proxy;
use super::proxy::headers::{inner_origin, keep_off_origin};
use crate::ownership::not_found;
use crate::preview_url::Site;

const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Where the `/serverless/v1` routes go when they name no port.
const DEFAULT_PORT: &str = "18092";

pub(super) struct Ports {
    pub(super) proxy: Proxy,
    pub(super) advertised: Option<TunnelAddress>,
    pub(super) has_tls: bool,
}

struct Destination {
    site: Site,
    /// Without its first slash.
    path: String,
    mount: Mount,
    own_parameters: &'static [&'static str],
}

impl Ports {
    pub(super) async fn answer(&self, request: Authorized) -> Result<Response, ApiError> {
        let to = match request.row.route.id == HTTP.id() {
            true => self.named_in_path(&request)?,
            false => self.named_in_query(&request)?,
        };
        self.pass_on(to, request).await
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
            site: Site {
                port: parse_port(port)?,
                instance: guard::named(request.instance)?,
            },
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
            site: Site {
                instance,
                port: parse_port(query.get("port").unwrap_or(DEFAULT_PORT))?,
            },
            path: path_from(request, "{*path}").to_owned(),
            mount: Mount::Shared(self.outer_path(request, mount)),
            own_parameters: &["instance", "port", "tenant_id"],
        })
    }

    /// `path` as it is in the caller's URL.
    fn outer_path(&self, request: &Authorized, path: &str) -> String {
        prefix::of(&request.head.headers, self.advertised.as_ref()) + path
    }

    async fn pass_on(&self, to: Destination, request: Authorized) -> Result<Response, ApiError> {
        let Authorized {
            caller,
            audit,
            head,
            body,
            ..
        } = request;
        let (proxy, site) = (&self.proxy, to.site);
        let mut outbound = proxy.prepare(head, body, audit, &to.path, to.own_parameters)?;
        let headers = outbound.headers();
        if let Some(host) = headers.remove(HOST) {
            headers.entry(FORWARDED_HOST).or_insert(host);
        }
        let by_url = prefix::advertised(headers, self.advertised.as_ref()).is_some();
        let scheme = HeaderValue::from_static(if self.has_tls || by_url {
            "https"
        } else {
            "http"
        });
        headers.entry(FORWARDED_PROTO).or_insert(scheme);
        if is_same_origin(headers) == Some(true) {
            let scheme = String::from_utf8_lossy(headers[FORWARDED_PROTO].as_bytes());
            let origin = HeaderValue::try_from(inner_origin(&scheme, site.port));
            headers.insert(ORIGIN, origin.map_err(ApiError::internal)?);
        }
        if let Mount::Own(mount) = &to.mount {
            let mount = HeaderValue::try_from(mount).map_err(ApiError::internal)?;
            headers.insert(FORWARDED_PREFIX, mount);
        }
        let cookies = Confinement::new(site.instance, site.port, to.mount, &to.path);
        cookies.on_request(headers);

        let mut response = proxy.send(outbound, caller.clone(), site).await?;
        let headers = response.headers_mut();
        cookies.on_answer(headers);
        keep_off_origin(headers);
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

/// Whether `Origin` names the host that the caller asked for. An ingress may have left out its port.
fn is_same_origin(headers: &HeaderMap) -> Option<bool> {
    let origin = Uri::try_from(headers.get(ORIGIN)?.as_bytes()).ok()?;
    let host = Authority::try_from(headers.get(FORWARDED_HOST)?.as_bytes()).ok()?;
    let usual_port = if origin.scheme_str()? == "https" {
        443
    } else {
        80
    };
    let port = origin.port_u16().unwrap_or(usual_port);
    let is_same_name = origin.host()?.eq_ignore_ascii_case(host.host());
    Some(is_same_name && host.port_u16().is_none_or(|asked| asked == port))
}

//! The preview door: a port of a sandbox on a host name of its own, where every path is the app's.

mod cookie;
mod framing;
mod page;
mod source;
mod translate;

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, HOST, LOCATION, SET_COOKIE};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, Method, StatusCode};
use towline_shared::api::{Access, Scope};
use towline_shared::{ApiError, Reason, Secret};

use self::source::Source;
use super::audit::Audit;
use super::events;
use super::proxy::headers::TRAFFIC_TOKEN;
use super::proxy::{Proxy, whole_path};
use crate::auth::{Caller, query_value};
use crate::cors::Origin;
use crate::metrics::RouteName;
use crate::preview_url::{PreviewUrl, Site};
use crate::previews::{Previews, SECRET_PARAMETER, Visit};

/// The same for an instance that does not exist.
const NO_ACCESS: &str = "this preview opens only with its link, which may have expired or been ended. \
                         A browser must accept its cookie, and a program can send a token in X-Auth";

pub(super) struct PreviewDoor {
    pub(super) previews: Arc<Previews>,
    pub(super) proxy: Proxy,
    pub(super) frame_origins: Vec<Origin>,
}

/// Where a request was sent.
pub(super) struct Address {
    site: Site,
    /// With the port that the browser used.
    url: PreviewUrl,
    origin: String,
}

impl PreviewDoor {
    /// `None` if the request's host is not one of the previews'.
    pub(super) fn address(&self, headers: &HeaderMap) -> Option<Result<Address, ApiError>> {
        let url = self.previews.url()?;
        let host = Authority::try_from(headers.get(HOST)?.as_bytes()).ok()?;
        Some(url.site(&host)?.map(|site| {
            // An ingress may leave the port out, and a forwarded port is another one.
            let url = url.clone();
            let url = host.port_u16().into_iter().fold(url, PreviewUrl::at_port);
            let origin = url.origin(site);
            Address { site, url, origin }
        }))
    }

    pub(super) async fn answer(
        &self,
        address: Result<Address, ApiError>,
        head: Parts,
        body: Body,
        audit: Arc<Audit>,
    ) -> Response {
        let _ = audit.route.set(RouteName::PREVIEW);
        let wants_page = page::is_wanted(&head.headers);
        let answer = async { self.visit(&address?, head, body, audit).await };
        match wants_page {
            true => page::explain(answer.await).await,
            false => answer.await.into_response(),
        }
    }

    async fn visit(
        &self,
        address: &Address,
        head: Parts,
        body: Body,
        audit: Arc<Audit>,
    ) -> Result<Response, ApiError> {
        let _ = audit.instance.set(address.site.instance);
        let path = whole_path(&head)?;
        if let Some(secret) = secret_in_link(&head) {
            return self.open_link(address, &secret, head, &audit).await;
        }
        let (caller, is_private) = self.admit(address, &head, &audit).await?;
        let _ = audit.caller.set(caller.clone());
        audit.take_slot(&self.proxy.sandboxes, &caller)?;

        let mut outbound = self.proxy.prepare(head, body, audit, &path, &[])?;
        translate::request(outbound.headers(), address);
        let mut response = tokio::select! {
            sent = self.proxy.send(outbound, caller.clone(), address.site) => sent?,
            () = caller.lapsed() => return Err(no_access()),
        };
        translate::answer(response.headers_mut(), address);
        if is_private {
            source::keep_to_own_origin(response.headers_mut());
            framing::allow_only(response.headers_mut(), &self.frame_origins)?;
        }
        Ok(events::end_with(response, caller))
    }

    /// Moves the secret from the address to a cookie.
    async fn open_link(
        &self,
        address: &Address,
        secret: &Secret,
        mut head: Parts,
        audit: &Audit,
    ) -> Result<Response, ApiError> {
        let visits = self
            .previews
            .admit(address.site, std::slice::from_ref(secret));
        let visit = visits.await?.into_iter().find(Visit::is_private);
        let visit = visit.ok_or_else(no_access)?;
        let _ = audit.caller.set(visit.caller);
        let _ = audit.preview.set(visit.preview.id);
        let is_framed = Source::of(&head, &address.origin).is_frame();
        let cookie = cookie::set(address, secret, visit.preview.expires_at, is_framed);
        let gate = &self.proxy.gate;
        let query = gate.remove_tokens(&mut head, &[SECRET_PARAMETER]);
        let mark = if query.is_empty() { "" } else { "?" };
        // With its origin, since a path that begins with two slashes would name another host.
        let location = format!("{}{}{mark}{query}", address.origin, head.uri.path());
        let status = match head.method {
            Method::GET | Method::HEAD => StatusCode::SEE_OTHER,
            _ => StatusCode::TEMPORARY_REDIRECT,
        };
        let headers = [
            (LOCATION, location),
            (SET_COOKIE, cookie),
            (CACHE_CONTROL, "no-store".to_owned()),
        ];
        Ok((status, headers).into_response())
    }

    /// Who is visiting, and whether that took a credential.
    async fn admit(
        &self,
        address: &Address,
        head: &Parts,
        audit: &Audit,
    ) -> Result<(Arc<Caller>, bool), ApiError> {
        let secrets = cookie::secrets(&head.headers, address);
        let visits = self.previews.admit(address.site, &secrets).await?;
        let has_cookie = visits.iter().any(Visit::is_private);
        let source = Source::of(head, &address.origin).check(&self.frame_origins);
        let is_open = |visit: &Visit| source.is_ok() || !visit.is_private();
        if let Some(visit) = visits.into_iter().find(is_open) {
            let is_private = visit.is_private();
            let _ = audit.preview.set(visit.preview.id);
            return Ok((visit.caller, is_private));
        }
        if has_cookie {
            source?;
        }
        let gate = &self.proxy.gate;
        let caller = match head.headers.get(TRAFFIC_TOKEN) {
            Some(pass) => {
                let pass = pass.to_str().unwrap_or_default();
                let pass = gate.tokens().check_pass(pass).await?;
                gate.uphold(&pass)?;
                pass.caller
            }
            None => {
                let caller = gate.identify_by_x_auth(&head.headers).await;
                caller.ok_or_else(no_access)??
            }
        };
        caller.require(Access::Scope(Scope::Ports))?;
        Ok((caller, true))
    }
}

fn secret_in_link(head: &Parts) -> Option<Secret> {
    query_value(&head.uri, SECRET_PARAMETER).map(|text| Secret::new(&text))
}

fn no_access() -> ApiError {
    ApiError::new(Reason::NoAccess, NO_ACCESS)
}

//! The control plane's routes, and the key that opens them.

use std::sync::Arc;

use axum::response::Response;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderValue, Method};
use percent_encoding::percent_decode_str;
use towline_shared::api::e2b::token_in_key;
use towline_shared::api::{Access, Scope};
use towline_shared::{ApiError, InstanceId, Reason};

use super::{E2bDoor, Incoming, create, metrics, name_route, not_served, sandboxes, snapshots};
use crate::auth::Caller;
use crate::ownership::not_found;
use crate::serve::audit::Audit;
use crate::serve::{fields, stalls};

pub(super) const API_KEY: &str = "x-api-key";

/// What a handler is given. Its caller has the scope for its route.
pub(super) struct Call<'a> {
    pub(super) door: &'a E2bDoor,
    pub(super) caller: Arc<Caller>,
    pub(super) head: Parts,
    pub(super) audit: Arc<Audit>,
    /// What stands for `{id}` in the route's path, decoded.
    pub(super) named: String,
}

#[derive(Clone, Copy)]
enum Action {
    /// With the timeout in seconds for a request that gives none.
    Create(u32),
    List,
    Get,
    Kill,
    Connect,
    SetTimeout,
    Pause,
    Metrics,
    TakeSnapshot,
    ListSnapshots,
    DeleteSnapshot,
    FindTemplate,
}

/// Each also needs its rule in `tests/e2e/e2b/access.rs`.
#[rustfmt::skip]
static ROUTES: [(Method, &str, Action); 14] = [
    (Method::POST, "/v2/sandboxes", Action::Create(300)),
    (Method::POST, "/sandboxes", Action::Create(15)),
    (Method::GET, "/v2/sandboxes", Action::List),
    (Method::GET, "/sandboxes/{id}", Action::Get),
    (Method::DELETE, "/sandboxes/{id}", Action::Kill),
    (Method::POST, "/v2/sandboxes/{id}/connect", Action::Connect),
    (Method::POST, "/sandboxes/{id}/connect", Action::Connect),
    (Method::POST, "/sandboxes/{id}/timeout", Action::SetTimeout),
    (Method::POST, "/sandboxes/{id}/pause", Action::Pause),
    (Method::GET, "/sandboxes/{id}/metrics", Action::Metrics),
    (Method::POST, "/sandboxes/{id}/snapshots", Action::TakeSnapshot),
    (Method::GET, "/snapshots", Action::ListSnapshots),
    (Method::DELETE, "/templates/{id}", Action::DeleteSnapshot),
    (Method::GET, "/templates/aliases/{id}", Action::FindTemplate),
];

impl E2bDoor {
    pub(super) async fn control(&self, request: Incoming) -> Result<Response, ApiError> {
        let Incoming {
            mut head,
            body,
            audit,
        } = request;
        let found = find(&head);
        if let Some((route, ..)) = found {
            name_route(&audit, route);
        }
        let caller = self.identify(&mut head).await?;
        let _ = audit.caller.set(caller.clone());
        let unknown = || not_served(format_args!("{} {}", head.method, head.uri.path()));
        let (_, action, named) = found.ok_or_else(unknown)?;
        caller.require(match action {
            Action::Get | Action::Metrics => Access::AnyToken,
            _ => Access::Scope(Scope::Instances),
        })?;
        fields::check_text("the path", &named)?;
        let call = Call {
            door: self,
            caller,
            head,
            audit,
            named,
        };
        let body = stalls::while_sent(body, self.limits.stall_timeout);
        match action {
            Action::Create(timeout) => create::create(call, body, timeout).await,
            Action::List => sandboxes::list(call).await,
            Action::Get => sandboxes::get(call).await,
            Action::Kill => sandboxes::kill(call).await,
            Action::Connect => sandboxes::connect(call, body).await,
            Action::SetTimeout => sandboxes::set_timeout(call, body).await,
            Action::Pause => sandboxes::pause(call, body).await,
            Action::Metrics => metrics::sample(call).await,
            Action::TakeSnapshot => snapshots::take(call, body).await,
            Action::ListSnapshots => snapshots::list(call).await,
            Action::DeleteSnapshot => snapshots::delete(call).await,
            Action::FindTemplate => snapshots::find_template(call).await,
        }
    }

    async fn identify(&self, head: &mut Parts) -> Result<Arc<Caller>, ApiError> {
        let headers = &mut head.headers;
        if let Some(key) = headers.remove(API_KEY) {
            let token = HeaderValue::try_from(token_in_key(key.as_bytes()));
            headers.insert("x-auth", token.unwrap_or(key));
        } else if self.gate.anyone().is_none() && !headers.contains_key(AUTHORIZATION) {
            let message = "no API key: send a token in X-API-Key, as `towline e2b-env` prints it";
            return Err(ApiError::new(Reason::MissingToken, message));
        }
        self.gate.identify(head, false).await
    }
}

impl Call<'_> {
    /// The sandbox that the route's path names.
    pub(super) fn sandbox(&self) -> Result<InstanceId, ApiError> {
        let id = self.named.parse().map_err(|_| not_found(&self.named))?;
        let _ = self.audit.instance.set(id);
        Ok(id)
    }
}

/// The route's path, its action, and what stands for its `{id}`.
fn find(head: &Parts) -> Option<(&'static str, Action, String)> {
    let path = head.uri.path();
    let mut routes = ROUTES.iter().filter(|(method, ..)| method == head.method);
    routes.find_map(|&(_, route, action)| {
        let named = match route.split_once("{id}") {
            Some((before, after)) => path.strip_prefix(before)?.strip_suffix(after)?,
            None => path.strip_prefix(route).filter(|rest| rest.is_empty())?,
        };
        // Other routes of E2B's, which have the same shape.
        let is_other = ["/templates/tags", "/sandboxes/metrics"].contains(&path);
        let decoded = percent_decode_str(named).decode_utf8_lossy().into_owned();
        (!named.contains('/') && !is_other).then_some((route, action, decoded))
    })
}

//! A request's right to its route: its token, its scope, its tenant's quota of streams and its size.

use std::sync::Arc;

use axum::body::Body;
use http::request::Parts;
use http_body::Body as _;
use towline_shared::api::{Access, RequestBody};
use towline_shared::limits::UPLOAD_FRAMING;
use towline_shared::{ApiError, InstanceId, body};

use super::audit::Audit;
use super::routes::Row;
use crate::auth::{Caller, Gate};
use crate::sandbox::Sandboxes;
use crate::settings::Limits;

/// A request that has found its route.
pub(super) struct Routed {
    pub(super) row: &'static Row,
    /// The instance that its path names. A bad ID is refused only once the token has been checked.
    pub(super) instance: Option<Result<InstanceId, ApiError>>,
    pub(super) audit: Arc<Audit>,
    pub(super) head: Parts,
    pub(super) body: Body,
}

/// A request whose caller has the scope for its route.
pub(super) struct Authorized {
    pub(super) row: &'static Row,
    pub(super) caller: Arc<Caller>,
    pub(super) instance: Option<InstanceId>,
    pub(super) audit: Arc<Audit>,
    pub(super) head: Parts,
    pub(super) body: Body,
}

impl Routed {
    pub(super) async fn authorize(
        self,
        access: Access,
        gate: &Gate,
        sandboxes: &Sandboxes,
    ) -> Result<Authorized, ApiError> {
        let Self {
            row,
            instance,
            audit,
            head,
            body,
        } = self;
        if let Some(Ok(id)) = instance {
            let _ = audit.instance.set(id);
        }
        let caller = gate
            .identify(&head, row.takes_token_in_query(&head.headers))
            .await?;
        let _ = audit.caller.set(caller.clone());
        caller.require(access)?;
        let instance = instance.transpose()?;
        if row.counts_as_stream() {
            audit.take_slot(sandboxes, &caller)?;
        }
        Ok(Authorized {
            row,
            caller,
            instance,
            audit,
            head,
            body,
        })
    }
}

/// For a route whose path has an instance's ID.
pub(super) fn named(instance: Option<InstanceId>) -> Result<InstanceId, ApiError> {
    instance.ok_or_else(|| ApiError::internal("the route names no instance"))
}

/// Refuses a body that declares more than its route takes, and drops one where none is taken. The
/// executor counts what really arrives.
pub(super) fn admit_body(
    body: Body,
    takes: RequestBody,
    limits: &Limits,
) -> Result<Body, ApiError> {
    let (limit, framing) = match takes {
        RequestBody::Upload => (limits.max_upload_size, UPLOAD_FRAMING),
        RequestBody::Input => (limits.max_input_size, 0),
        RequestBody::Archive | RequestBody::Part | RequestBody::Bytes => return Ok(body),
        RequestBody::Nothing => return Ok(Body::empty()),
    };
    if body.size_hint().lower() > limit.saturating_add(framing) {
        return Err(body::too_large(limit));
    }
    Ok(body)
}

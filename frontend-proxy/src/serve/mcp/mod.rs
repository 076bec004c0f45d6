//! The MCP door: tools with which an agent elsewhere works in sandboxes.
//!
//! It keeps no session. Each request gets an `rmcp` service of its own, whose [`Handler`] knows the
//! caller, and whatever a later call needs, such as a process's ID, goes back to the model as text.

mod bounded;
mod call;
mod cancel;
mod failure;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod handler;
mod tools;
mod transport;

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use http::Request;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio_util::sync::CancellationToken;
use towline_shared::limits::MAX_HEAD_SIZE;
use towline_shared::{ApiError, Reason};

pub(super) use self::cancel::OpenCalls;
use self::handler::Handler;
use super::guard::Authorized;
use super::stalls;
use crate::auth::Gate;
use crate::cors::Cors;
use crate::fleet::Fleet;
use crate::previews::Previews;
use crate::sandbox::Sandboxes;
use crate::settings::Limits;

pub(super) struct Mcp {
    pub(super) gate: Arc<Gate>,
    pub(super) cors: Cors,
    pub(super) fleet: Arc<Fleet>,
    pub(super) sandboxes: Arc<Sandboxes>,
    pub(super) previews: Arc<Previews>,
    pub(super) limits: Limits,
    /// Ends the tools' waits early, so that the model comes back to another node.
    pub(super) unready: CancellationToken,
    pub(super) open_calls: OpenCalls,
}

impl Mcp {
    pub(super) async fn answer(self: Arc<Self>, request: Authorized) -> Result<Response, ApiError> {
        let Authorized {
            caller,
            instance,
            audit,
            head,
            body,
            ..
        } = request;
        // Without tokens, the gate has made a stricter check.
        if self.gate.anyone().is_none() {
            transport::check_origin(&head.headers, &self.cors)?;
        }
        // A connected sandbox is served without the registry. Each tool checks the instance too.
        if let Some(id) = instance
            && let Err(error) = self.fleet.get(&caller, id).await
            && error.reason() != Reason::RegistryUnavailable
        {
            return Err(error);
        }
        // A short message may be one that stops work, which a tenant at its quota can still send.
        let length = body.size_hint().exact();
        if length.is_none_or(|length| length > MAX_HEAD_SIZE as u64) {
            audit.take_slot(&self.sandboxes, &caller)?;
        }
        let body = stalls::while_sent(body, self.limits.stall_timeout);
        let message = transport::read_message(body, self.limits.max_input_size).await?;
        let withdrawn = CancellationToken::new();
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            // Python's client refuses an event of over 1 MB, which an image may be.
            .with_json_response(true)
            .with_sse_keep_alive(Some(transport::LONGEST_SILENCE))
            .with_max_request_body_bytes(message.len())
            .with_cancellation_token(withdrawn.clone())
            .disable_allowed_hosts();
        let handler = Handler {
            instance: instance.or(caller.confined_to()),
            door: self,
            caller,
            audit,
            withdrawn: withdrawn.clone(),
        };
        if let Some(id) = cancel::withdrawn_by(&message) {
            handler.door.open_calls.withdraw(&handler.key_of(id));
        }
        let sessions = Arc::new(NeverSessionManager::default());
        let service = StreamableHttpService::new(move || Ok(handler.clone()), sessions, config);
        let request = Request::from_parts(head, Body::from(message));
        transport::respond(Box::pin(async move {
            let answer = withdrawn.run_until_cancelled(service.handle(request)).await;
            let answer = answer.filter(|_| !withdrawn.is_cancelled())?;
            Some(answer.map(Body::new))
        }))
        .await
    }
}

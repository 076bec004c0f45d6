//! The door for programs that were written for E2B, on a listener of its own.
//!
//! E2B has two planes. The control plane takes an API key, which here is a token, and is answered
//! from the fleet. The sandbox plane takes a pass, and is forwarded to the executor or to a port.

mod control;
mod create;
mod envd;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod metrics;
mod ports;
mod sandboxes;
mod signature;
mod snapshots;

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_LENGTH, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::json;
use towline_shared::{ApiError, Reason, parse_port};

use super::audit::Audit;
use super::proxy::Proxy;
use crate::auth::{Gate, Pass};
use crate::cors::Cors;
use crate::fleet::Fleet;
use crate::metrics::RouteName;
use crate::passes::Passes;
use crate::previews::Previews;
use crate::settings::Limits;

const SANDBOX_ID: &str = "e2b-sandbox-id";
const SANDBOX_PORT: &str = "e2b-sandbox-port";
const ACCESS_TOKEN: &str = "x-access-token";

/// Where E2B's own daemon, envd, listens in a sandbox. The executor answers in its place.
const ENVD_PORT: u16 = 49983;

pub(super) struct E2bDoor {
    pub(super) gate: Gate,
    pub(super) fleet: Arc<Fleet>,
    pub(super) passes: Passes,
    pub(super) previews: Arc<Previews>,
    pub(super) proxy: Proxy,
    pub(super) cors: Cors,
    pub(super) limits: Limits,
}

struct Incoming {
    head: Parts,
    body: Body,
    audit: Arc<Audit>,
}

impl E2bDoor {
    pub(super) async fn answer(&self, head: Parts, body: Body, audit: Arc<Audit>) -> Response {
        let origin = self.cors.allowed(&head.headers);
        let names_sandbox = head.headers.contains_key(SANDBOX_ID) || head.uri.path() == "/files";
        let preflight = self.cors.preflight(&head);
        let request = Incoming { head, body, audit };
        let mut response = match preflight {
            Some(response) => response,
            None if names_sandbox => self.enter(request).await.unwrap_or_else(in_sandbox),
            None => self.control(request).await.unwrap_or_else(in_control),
        };
        self.cors.share(origin, response.headers_mut());
        response
    }

    async fn enter(&self, request: Incoming) -> Result<Response, ApiError> {
        let port = text(&request.head.headers, SANDBOX_PORT).map(parse_port);
        match port.transpose()?.unwrap_or(ENVD_PORT) {
            ENVD_PORT => self.envd(request).await,
            port => self.port(port, request).await,
        }
    }

    /// The pass in the first of the headers `names` that the request has.
    async fn pass(&self, head: &Parts, names: &[&str]) -> Result<Pass, ApiError> {
        let given = names.iter().find_map(|name| text(&head.headers, name));
        let missing = "no access token: send the sandbox's envdAccessToken in X-Access-Token";
        let given = given.ok_or_else(|| ApiError::new(Reason::MissingToken, missing))?;
        self.passes.check(given).await
    }

    /// Holds a pass against the gate and the sandbox that the request names, and notes both for the log.
    fn admit(&self, pass: &Pass, head: &Parts, audit: &Audit) -> Result<(), ApiError> {
        self.gate.uphold(pass)?;
        let _ = audit.caller.set(pass.caller.clone());
        let _ = audit.instance.set(pass.instance);
        match text(&head.headers, SANDBOX_ID) {
            Some(named) if named.parse().ok() != Some(pass.instance) => Err(ApiError::new(
                Reason::InvalidToken,
                "invalid access token: it is for another sandbox",
            )),
            _ => Ok(()),
        }
    }
}

fn text<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    Some(headers.get(name)?.to_str().unwrap_or_default())
}

fn name_route(audit: &Audit, route: &'static str) {
    let method = "ANY";
    let _ = audit.route.set(RouteName { method, route });
}

fn not_served(what: impl std::fmt::Display) -> ApiError {
    let message = format!("Towline does not serve this part of E2B's API: {what}");
    ApiError::new(Reason::NotSupported, message)
}

/// Clients repeat a request after 429, 502, 503 and 504 unless they are told not to, even a create.
fn in_control(error: ApiError) -> Response {
    let mut response = refusal(&error, error.status(), error.message());
    if !response.headers().contains_key(RETRY_AFTER) {
        let no = HeaderValue::from_static("false");
        response.headers_mut().insert("should-retry", no);
    }
    response
}

/// Here 404 means a missing file. Clients tell a sandbox that is gone from one that cannot be reached
/// by these words in a 502.
fn in_sandbox(error: ApiError) -> Response {
    let state = match error.reason() {
        Reason::InstanceNotFound | Reason::InstanceFailed => "The sandbox was not found",
        Reason::InstanceStopped => {
            let message = "The sandbox was not found: it is paused, and connecting resumes it";
            return refusal(&error, StatusCode::BAD_GATEWAY, message);
        }
        Reason::NoTunnel => "The sandbox is running but its port is not open",
        _ => return refusal(&error, error.status(), error.message()),
    };
    let message = format!("{state}: {error}");
    refusal(&error, StatusCode::BAD_GATEWAY, &message)
}

fn refusal(error: &ApiError, status: StatusCode, message: &str) -> Response {
    let (mut head, _) = error.clone().into_response().into_parts();
    head.headers.remove(CONTENT_LENGTH);
    head.status = status;
    let body = json!({"code": status.as_u16(), "message": message});
    (head, Json(body)).into_response()
}

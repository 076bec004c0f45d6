//! The requests that E2B's daemon would answer, on their way to the executor.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use http::header::{AUTHORIZATION, CACHE_CONTROL};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde::Serialize;
use towline_shared::api::e2b::{DOWNLOAD, FILESYSTEM, FileAsUser, PROCESS, SandboxNames, UPLOAD};
use towline_shared::api::{Access, Feature, Route, Scope};
use towline_shared::{ApiError, Query, Reason, TRACE_ID};

use super::signature::Signature;
use super::{ACCESS_TOKEN, E2bDoor, Incoming, name_route, not_served};
use crate::auth::Pass;
use crate::sandbox::{SandboxReply, target_of};
use crate::serve::guard::admit_body;
use crate::serve::{events, stalls};

/// Only these and `X-Metadata-*` reach a sandbox, so none that could hold a credential.
const PASSED: [&str; 7] = [
    "content-type",
    "content-encoding",
    "connect-content-encoding",
    "connect-timeout-ms",
    "keepalive-ping-interval",
    "range",
    "if-range",
];

/// A request for the executor.
struct Target {
    route: &'static Route,
    scope: Scope,
    /// The remote procedure, or empty for a transfer.
    procedure: String,
}

/// Its query.
#[derive(Serialize)]
struct Options {
    #[serde(flatten)]
    file: FileAsUser,
    #[serde(flatten)]
    names: SandboxNames,
}

impl E2bDoor {
    pub(super) async fn envd(&self, request: Incoming) -> Result<Response, ApiError> {
        let Incoming { head, body, audit } = request;
        let (target, query) = (Target::of(&head), Query::of(&head.uri)?);
        name_route(&audit, target.as_ref().map_or("e2b", |it| it.route.path));
        let signature = match &target {
            Some(target) if target.procedure.is_empty() => {
                let reads = target.scope == Scope::FilesRead;
                Signature::of(&query, if reads { "read" } else { "write" })?
            }
            _ => None,
        };
        // A signature covers the user in the query, and no header may name another.
        let (pass, user) = match signature {
            Some(signature) => (self.passes.find(move |it| signature.is_by(it)).await?, None),
            None => (self.pass(&head, &[ACCESS_TOKEN]).await?, user_of(&head)?),
        };
        self.admit(&pass, &head, &audit)?;
        let sandboxes = &self.proxy.sandboxes;
        let sandbox = sandboxes.get(pass.caller.clone(), pass.instance);
        let Some(target) = target else {
            if head.method != Method::GET || head.uri.path() != "/health" {
                let (method, path) = (&head.method, head.uri.path());
                return Err(not_served(format_args!("{method} {path}")));
            }
            sandbox.has(Feature::E2B).await?;
            return Ok(StatusCode::NO_CONTENT.into_response());
        };
        pass.caller.require(Access::Scope(target.scope))?;
        // A tenant at its quota must still be able to stop the work that fills it.
        if target.procedure != "SendSignal" {
            audit.take_slot(sandboxes, &pass.caller)?;
        }

        let mut headers = passed(&head.headers);
        headers.insert(TRACE_ID, audit.trace().clone());
        let user = query.get("username").or(user.as_deref());
        let uri = target.uri(&pass, query.get("path"), user)?;
        let request = sandbox.request(target.route, head.method.clone(), uri, headers);
        let body = events::end_body_with(self.body(&target, body)?, pass.caller.clone());
        let reply = events::unless_lapsed(&pass.caller, request.send(body, "")).await?;
        let SandboxReply::Response(mut response) = reply else {
            return Err(ApiError::internal("the route has no WebSocket"));
        };
        // All sandboxes have the same URLs here, so a cache would mix theirs up.
        let headers = response.headers_mut();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        Ok(events::end_with(response, pass.caller))
    }

    fn body(&self, target: &Target, body: Body) -> Result<Body, ApiError> {
        // It lasts as long as its process, and may be quiet for all of that.
        if target.procedure == "StreamInput" {
            return Ok(body);
        }
        let body = admit_body(body, target.route.body, &self.limits)?;
        Ok(stalls::while_sent(body, self.limits.stall_timeout))
    }
}

impl Target {
    /// Each also needs its rule in `tests/e2e/e2b/access.rs`.
    fn of(head: &Parts) -> Option<Self> {
        let path = head.uri.path().strip_prefix('/')?;
        let (service, procedure) = path.split_once('/').unwrap_or((path, ""));
        let (route, scope): (&'static Route, _) = match (&head.method, service, procedure) {
            (&Method::GET | &Method::HEAD, "files", "") => (&DOWNLOAD, Scope::FilesRead),
            (&Method::POST, "files", "") => (&UPLOAD, Scope::FilesWrite),
            (
                &Method::POST,
                "process.Process",
                "Start" | "Connect" | "List" | "SendInput" | "StreamInput" | "CloseStdin"
                | "SendSignal" | "Update",
            ) => (&PROCESS, Scope::Exec),
            (
                &Method::POST,
                "filesystem.Filesystem",
                "Stat" | "ListDir" | "WatchDir" | "CreateWatcher" | "GetWatcherEvents"
                | "RemoveWatcher",
            ) => (&FILESYSTEM, Scope::FilesRead),
            (&Method::POST, "filesystem.Filesystem", "MakeDir" | "Move" | "Remove") => {
                (&FILESYSTEM, Scope::FilesWrite)
            }
            _ => return None,
        };
        Some(Self {
            route,
            scope,
            procedure: procedure.to_owned(),
        })
    }

    /// The query is written afresh, so that the executor acts on just what was checked or signed.
    fn uri(
        &self,
        pass: &Pass,
        path: Option<&str>,
        user: Option<&str>,
    ) -> Result<http::Uri, ApiError> {
        let is_start = self.procedure == "Start";
        let options = Options {
            file: FileAsUser {
                path: path
                    .filter(|_| self.procedure.is_empty())
                    .map(str::to_owned),
                user: user.map(str::to_owned),
            },
            names: SandboxNames {
                sandbox_id: is_start.then(|| pass.instance.to_string()),
                template_id: is_start.then(|| pass.template.to_string()),
            },
        };
        target_of(self.route, &[&self.procedure], &options)
    }
}

/// Here `Authorization` holds no credential, only a name.
fn user_of(head: &Parts) -> Result<Option<String>, ApiError> {
    match head.headers.typed_get::<Authorization<Basic>>() {
        Some(basic) => Ok(Some(basic.username().to_owned())),
        None if head.headers.get(AUTHORIZATION).is_some_and(is_basic) => Err(ApiError::new(
            Reason::InvalidToken,
            "invalid Authorization: expected Basic, with a user's name and a colon in base64",
        )),
        None => Ok(None),
    }
}

fn is_basic(value: &HeaderValue) -> bool {
    let scheme = value.as_bytes().get(..6);
    scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"basic "))
}

fn passed(headers: &HeaderMap) -> HeaderMap {
    let is_passed = |name: &str| PASSED.contains(&name) || name.starts_with("x-metadata-");
    let kept = headers.iter().filter(|(name, _)| is_passed(name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

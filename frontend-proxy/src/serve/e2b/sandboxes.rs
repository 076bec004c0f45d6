//! Reading, listing, resuming, pausing and ending sandboxes.

use std::num::NonZeroUsize;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use towline_shared::{ApiError, Query};

use super::E2bDoor;
use super::control::Call;
use super::create::refuse_others;
use crate::fleet::{DEFAULT_TIMEOUT, E2bSandbox};
use crate::registry::OnTimeout;
use crate::serve::{fields, to_the_end};

/// Clients choose by this which of envd's features they use.
const ENVD_VERSION: &str = "0.6.4";

/// Without a domain in the answer, clients would use E2B's own. No name under this one resolves.
const NO_DOMAIN: &str = "no-preview-url.invalid";

/// The `endAt` of an instance that has no timeout.
const NEVER: &str = "9999-01-01T00:00:00Z";

const MAX_PAGE: usize = 100;

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Connection {
    timeout: Option<u32>,
    /// Whether to restore memory, of which none is kept.
    #[serde(rename = "memory")]
    _memory: Option<bool>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Timeout {
    timeout: u32,
}

pub(super) async fn get(call: Call<'_>) -> Result<Response, ApiError> {
    let (door, id) = (call.door, call.sandbox()?);
    let sandbox = door.fleet.e2b_sandbox(&call.caller, id).await?;
    Ok(Json(detail(door, &sandbox)).into_response())
}

pub(super) async fn list(call: Call<'_>) -> Result<Response, ApiError> {
    let query = Query::of(&call.head.uri)?;
    let metadata = metadata_filter(query.get("metadata").unwrap_or_default())?;
    let states = query.all("state").flat_map(|states| states.split(','));
    let states = states.map(|state| one_of("state", state, ["running", "paused"]));
    let paused: Vec<_> = states.collect::<Result<_, _>>()?;
    let (template, since) = (query.get("template"), query.parse("startedAfter")?);
    let order = query.get("order").unwrap_or("desc");
    let from = (
        query.parse("nextToken")?,
        one_of("order", order, ["asc", "desc"])?,
    );
    let keep = |sandbox: &E2bSandbox| {
        let own = sandbox.options.as_ref().map(|it| &it.metadata);
        let has = |(key, value): &(String, String)| own.and_then(|it| it.get(key)) == Some(value);
        metadata.iter().all(has)
            && (paused.is_empty() || paused.contains(&sandbox.is_paused))
            && template.is_none_or(|it| it.to_lowercase() == sandbox.template().to_lowercase())
            && since.is_none_or(|since: Timestamp| sandbox.created_at >= since)
    };
    let (door, limit) = (call.door, page_size(&query)?);
    let found = door.fleet.e2b_sandboxes(&call.caller, from, limit, keep);
    let (sandboxes, next) = found.await?;
    let details = sandboxes.iter().map(|it| detail(door, it)).collect();
    Ok(page(details, next.map(|next| next.to_string())))
}

pub(super) async fn kill(call: Call<'_>) -> Result<Response, ApiError> {
    let (id, fleet) = (call.sandbox()?, call.door.fleet.clone());
    let caller = call.caller;
    to_the_end(async move { fleet.delete(&caller, id).await }).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn connect(call: Call<'_>, body: Body) -> Result<Response, ApiError> {
    let (id, asked) = (call.sandbox()?, fields::read::<Connection>(body).await?);
    refuse_others("a connect's ", &asked.rest)?;
    let timeout = asked.timeout.map_or(DEFAULT_TIMEOUT, seconds);
    let (fleet, caller) = (call.door.fleet.clone(), call.caller.clone());
    let sandbox = to_the_end(async move { fleet.resume(&caller, id, timeout).await }).await?;
    opened(&call, &sandbox, StatusCode::OK).await
}

pub(super) async fn set_timeout(call: Call<'_>, body: Body) -> Result<Response, ApiError> {
    let (id, asked) = (call.sandbox()?, fields::read::<Timeout>(body).await?);
    let (fleet, timeout) = (&call.door.fleet, seconds(asked.timeout));
    fleet.set_timeout(&call.caller, id, timeout).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn pause(call: Call<'_>, body: Body) -> Result<Response, ApiError> {
    // Its options are about memory, of which none is kept.
    let (id, _) = (
        call.sandbox()?,
        fields::read::<Map<String, Value>>(body).await?,
    );
    let (fleet, caller) = (call.door.fleet.clone(), call.caller);
    to_the_end(async move { fleet.pause(&caller, id).await }).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// The answer to a create or a connect, which has the caller's passes.
pub(super) async fn opened(
    call: &Call<'_>,
    sandbox: &E2bSandbox,
    status: StatusCode,
) -> Result<Response, ApiError> {
    let passes = &call.door.passes;
    let issued = passes.issue(&call.caller, sandbox.id, sandbox.template());
    let issued = issued.await?;
    let mut answer = summary(call.door, sandbox);
    answer["envdAccessToken"] = issued.access.expose().into();
    answer["trafficAccessToken"] = issued.traffic.expose().into();
    Ok((status, Json(answer)).into_response())
}

fn summary(door: &E2bDoor, sandbox: &E2bSandbox) -> Value {
    let domain = door.previews.url().map(|url| url.authority());
    json!({
        "sandboxID": sandbox.id,
        "templateID": sandbox.template(),
        "alias": sandbox.template(),
        "clientID": "towline",
        "envdVersion": ENVD_VERSION,
        "domain": domain.as_deref().unwrap_or(NO_DOMAIN),
    })
}

fn detail(door: &E2bDoor, sandbox: &E2bSandbox) -> Value {
    let ((cpu, memory), on_timeout) = (sandbox.cpu_and_memory, sandbox.on_timeout());
    let metadata = sandbox.options.as_ref().map(|it| &it.metadata);
    let more = [
        ("startedAt", json!(sandbox.created_at)),
        (
            "endAt",
            sandbox.ends_at.map_or(json!(NEVER), |end| json!(end)),
        ),
        (
            "state",
            json!(if sandbox.is_paused {
                "paused"
            } else {
                "running"
            }),
        ),
        ("cpuCount", json!(cpu.div_ceil(1000))),
        ("memoryMB", json!(memory)),
        ("diskSizeMB", json!(0)),
        ("metadata", metadata.map_or(json!({}), |it| json!(it))),
        ("allowInternetAccess", json!(!sandbox.is_isolated)),
        (
            "lifecycle",
            json!({
                "onTimeout": if on_timeout == OnTimeout::Delete { "kill" } else { "pause" },
                "autoResume": on_timeout == OnTimeout::Idle,
            }),
        ),
        // Some clients fail if these are absent.
        ("pausedRetentionSeconds", Value::Null),
        ("expiresAt", Value::Null),
    ];
    let mut detail = summary(door, sandbox);
    for (name, value) in more {
        detail[name] = value;
    }
    detail
}

pub(super) fn page_size(query: &Query) -> Result<usize, ApiError> {
    let limit = query.parse::<NonZeroUsize>("limit")?;
    Ok(limit.map_or(MAX_PAGE, |limit| limit.get().min(MAX_PAGE)))
}

pub(super) fn page(items: Vec<Value>, next: Option<String>) -> Response {
    (next.map(|next| [("x-next-token", next)]), Json(items)).into_response()
}

/// `text` is a query of its own, whose keys and values were percent-encoded once more.
fn metadata_filter(text: &str) -> Result<Vec<(String, String)>, ApiError> {
    let decode = |text: &str| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(ApiError::invalid_parameter(
            "invalid metadata: it is not percent-encoded UTF-8",
        )),
    };
    let pairs = url::form_urlencoded::parse(text.as_bytes());
    pairs
        .map(|(key, value)| Ok((decode(&key)?, decode(&value)?)))
        .collect()
}

/// Whether `given` is the second of the two.
fn one_of(name: &str, given: &str, [first, second]: [&str; 2]) -> Result<bool, ApiError> {
    match given.trim().to_ascii_lowercase() {
        known if known == first || known == second => Ok(known == second),
        _ => Err(ApiError::invalid_parameter(format!(
            "invalid {name}: {given:?}: expected {first} or {second}"
        ))),
    }
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

//! A sandbox's metrics. No history is kept, so there is one sample, of now.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::HeaderMap;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep};
use towline_shared::api::stats::STATS;
use towline_shared::{ApiError, Query, Reason};

use super::control::Call;

/// The time over which the use of CPU is measured.
const PERIOD: Duration = Duration::from_millis(200);

pub(super) async fn sample(call: Call<'_>) -> Result<Response, ApiError> {
    let (id, query, now) = (
        call.sandbox()?,
        Query::of(&call.head.uri)?,
        Timestamp::now(),
    );
    let start = query.parse("start")?.unwrap_or(i64::MIN);
    let wanted = start..=query.parse("end")?.unwrap_or(i64::MAX);
    let sandboxes = &call.door.proxy.sandboxes;
    call.audit.take_slot(sandboxes, &call.caller)?;
    let sandbox = sandboxes.get(call.caller.clone(), id);
    let read = || async {
        let stats = sandbox
            .call(&STATS, &[], &(), HeaderMap::new(), &())
            .await?;
        let stats = stats.map_err(|it| ApiError::new(Reason::RefusedBySandbox, it.message))?;
        Ok::<_, ApiError>((stats, Instant::now()))
    };
    let (before, then) = match read().await {
        Ok(first) if wanted.contains(&now.as_second()) => first,
        Err(error) if error.reason() != Reason::InstanceStopped => return Err(error),
        _ => return Ok(Json(json!([])).into_response()),
    };
    sleep(PERIOD).await;
    let (stats, end) = read().await?;
    let available = (end - then).as_secs_f64() * stats.cpu_limit.max(0.001);
    let share = (stats.cpu_seconds - before.cpu_seconds) / available;
    let sample = json!({
        "timestamp": now,
        "timestampUnix": now.as_second(),
        "cpuCount": stats.cpu_limit.ceil() as u32,
        "cpuUsedPct": 100.0 * share.clamp(0.0, 1.0),
        "memUsed": stats.memory_used,
        "memTotal": stats.memory_limit,
        "memCache": 0,
        "diskUsed": stats.disk_used,
        "diskTotal": stats.disk_total,
    });
    Ok(Json([sample]).into_response())
}

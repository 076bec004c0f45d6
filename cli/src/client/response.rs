//! Reading an answer, with a deadline on each wait and a limit on what is held.

use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use reqwest::Response;
use serde_json::Value;
use tokio::time::timeout;
use towline_shared::units::show_duration;

use super::error::ConnectionError;

/// Longer than the frontend waits for a tunnel and then for a listing, and than an event stream is quiet.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// Longer than the frontend waits for a sandbox to wake, and then for all of that.
pub(super) const WAKE_TIMEOUT: Duration = Duration::from_secs(4 * 60);

/// For an answer that waits on a disk: syncing a large file, or removing a large tree.
pub(crate) const DISK_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// An answer or event that is held whole. A turn's last event has 16 MB each of result and history.
pub(super) const MAX_ANSWER: usize = 128 * 1024 * 1024;

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = T>,
) -> Result<T, ConnectionError> {
    timeout(limit, work).await.map_err(|_| {
        ConnectionError(format!(
            "the frontend has been silent for {}",
            show_duration(limit)
        ))
    })
}

pub(crate) async fn next_chunk(response: &mut Response) -> Result<Option<Bytes>, ConnectionError> {
    within(READ_TIMEOUT, response.chunk())
        .await?
        .map_err(|cause| ConnectionError::from("the answer broke off", &cause))
}

pub(crate) async fn read_json(mut response: Response) -> anyhow::Result<Value> {
    let mut body = Vec::new();
    while let Some(chunk) = next_chunk(&mut response).await? {
        body.extend_from_slice(&chunk);
        anyhow::ensure!(body.len() <= MAX_ANSWER, "the answer is too large");
    }
    serde_json::from_slice(&body)
        .ok()
        .filter(Value::is_object)
        .context("the answer is not Towline's; check that the URL is a frontend's")
}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

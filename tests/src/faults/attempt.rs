//! A request that a fault may break.

use crate::{Call, Reply};

pub(super) async fn attempt(call: Call) -> reqwest::Result<Reply> {
    let response = call.into_request().send().await?;
    Ok(Reply {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        body: response.bytes().await?,
    })
}

/// Null if the body is not JSON.
pub(super) fn json_in(reply: &Reply) -> serde_json::Value {
    serde_json::from_slice(&reply.body).unwrap_or_default()
}

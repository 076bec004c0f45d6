//! Withdrawing a call by a notification, as clients did before revision 2026-07-28.
//!
//! Later clients close the connection instead, which `rmcp` sees. A notification is another request,
//! and without a session only its sender and the call's ID say which call it means.

use std::collections::HashMap;
use std::net::IpAddr;

use parking_lot::Mutex;
use rmcp::model::RequestId;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use towline_shared::InstanceId;
use towline_shared::api::mcp::CANCELLED;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) tenant: String,
    pub(super) token_id: Option<String>,
    pub(super) address: IpAddr,
    pub(super) instance: Option<InstanceId>,
    pub(super) request: RequestId,
}

/// This node's. Clients that share a token and an address can have calls with one key.
#[derive(Default)]
pub(in crate::serve) struct OpenCalls(Mutex<HashMap<Key, Vec<CancellationToken>>>);

/// A call's entry, until it is dropped.
pub(super) struct OpenCall<'a> {
    calls: &'a OpenCalls,
    key: Key,
    withdrawn: &'a CancellationToken,
}

/// The request that `message` withdraws, if it is such a notification.
pub(super) fn withdrawn_by(message: &[u8]) -> Option<RequestId> {
    #[derive(Deserialize)]
    struct Notification {
        method: String,
        params: Params,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Params {
        request_id: RequestId,
    }

    let Notification { method, params } = serde_json::from_slice(message).ok()?;
    (method == CANCELLED).then_some(params.request_id)
}

impl OpenCalls {
    pub(super) fn open<'a>(&'a self, key: Key, withdrawn: &'a CancellationToken) -> OpenCall<'a> {
        let mut calls = self.0.lock();
        let same_key = calls.entry(key.clone()).or_default();
        same_key.push(withdrawn.clone());
        OpenCall {
            calls: self,
            key,
            withdrawn,
        }
    }

    /// Does nothing if it could mean several calls, rather than end another client's.
    pub(super) fn withdraw(&self, key: &Key) {
        if let Some([only]) = self.0.lock().get(key).map(Vec::as_slice) {
            only.cancel();
        }
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let mut calls = self.calls.0.lock();
        if let Some(same_key) = calls.get_mut(&self.key) {
            same_key.retain(|other| other != self.withdrawn);
            if same_key.is_empty() {
                calls.remove(&self.key);
            }
        }
    }
}

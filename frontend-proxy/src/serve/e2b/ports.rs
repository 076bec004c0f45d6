//! A request for one of a sandbox's own ports, which `E2b-Sandbox-Port` names.

use axum::response::Response;
use http::HeaderValue;
use http::header::{CACHE_CONTROL, HOST, SET_COOKIE};
use towline_shared::ApiError;
use towline_shared::api::e2b::token_in_key;
use towline_shared::api::{Access, Scope};

use super::control::API_KEY;
use super::{ACCESS_TOKEN, E2bDoor, Incoming, name_route};
use crate::preview_url::Site;
use crate::serve::events;
use crate::serve::proxy::headers::{TRAFFIC_TOKEN, keep_off_origin};
use crate::serve::proxy::whole_path;

impl E2bDoor {
    pub(super) async fn port(&self, port: u16, request: Incoming) -> Result<Response, ApiError> {
        let Incoming {
            mut head,
            body,
            audit,
        } = request;
        name_route(&audit, "e2b port");
        // The traffic token first, since the program may have its own use for the other header.
        let pass = self.pass(&head, &[TRAFFIC_TOKEN, ACCESS_TOKEN]).await?;
        self.admit(&pass, &head, &audit)?;
        let (caller, instance) = (pass.caller, pass.instance);
        caller.require(Access::Scope(Scope::Ports))?;
        audit.take_slot(&self.proxy.sandboxes, &caller)?;

        let headers = &mut head.headers;
        headers.remove(HOST);
        let key = headers.get(API_KEY).map(|key| token_in_key(key.as_bytes()));
        if key.is_some_and(|token| self.gate.is_own(&String::from_utf8_lossy(&token))) {
            headers.remove(API_KEY);
        }
        let path = whole_path(&head)?;
        let body = events::end_body_with(body, caller.clone());
        let outbound = self.proxy.prepare(head, body, audit, &path, &[])?;
        let sent = self
            .proxy
            .send(outbound, caller.clone(), Site { instance, port });
        let mut response = events::unless_lapsed(&caller, sent).await?;

        // All sandboxes have the same URLs here, so a client or a cache would mix theirs up.
        let headers = response.headers_mut();
        keep_off_origin(headers);
        headers.remove(SET_COOKIE);
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(events::end_with(response, caller))
    }
}

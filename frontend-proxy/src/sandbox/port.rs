//! A request to a program that listens in the sandbox.

use axum::body::Body;
use axum::response::Response;
use http::{Request, StatusCode};
use towline_shared::ApiError;
use towline_shared::api::Transport;
use towline_shared::api::ports::PROXY;
use towline_shared::websocket::{self, Raw};

use super::Sandbox;
use super::fault::{explain, unacceptable};
use super::options::feature_of;
use crate::tunnels::{Lane, upgraded};

impl Sandbox {
    /// Sends `request` once, to `target` at `port`. `target` is a path and query without the first
    /// slash. After a 101, the stream comes too. The answer's headers are the program's own, so the
    /// door must keep them from harming its origin.
    pub(crate) async fn send_to_port(
        &self,
        port: u16,
        target: &str,
        mut request: Request<Body>,
    ) -> Result<(Response, Option<Raw>), ApiError> {
        let target = format!("{}/{target}", PROXY.path_with(&[&port.to_string()]));
        *request.uri_mut() = target.try_into().map_err(ApiError::internal)?;
        let asks_for_upgrade = websocket::is_asked_for(request.headers());
        let needs = feature_of(&PROXY);
        let stream = self
            .stream(Transport::Tether, Lane::Ports, needs.as_slice())
            .await?;
        if let Some(listening) = self.port_wait(port) {
            listening.await;
        }
        let mut answer = stream.send(request).await.map_err(explain)?;

        let mut response = Response::new(Body::empty());
        *response.status_mut() = answer.status();
        *response.headers_mut() = std::mem::take(answer.headers_mut());
        if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
            *response.body_mut() = Body::new(answer.into_body());
            return Ok((response, None));
        }
        if !asks_for_upgrade {
            return Err(unacceptable("an upgrade that was not asked for"));
        }
        Ok((response, Some(upgraded(answer).await.map_err(explain)?)))
    }
}

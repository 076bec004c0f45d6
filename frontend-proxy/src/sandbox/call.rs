//! The requests that the frontend makes itself, from the contract's endpoints and their types.

use axum::body::Body;
use http::header::{CONNECTION, CONTENT_TYPE, UPGRADE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_shared::api::{Endpoint, ErrorBody, Feature, RequestBody, Route, Transport};
use towline_shared::limits::MAX_HEAD_SIZE;
use towline_shared::websocket::{Raw, RawUpgrade};
use towline_shared::{ApiError, Reason, body};

use super::fault::{explain, tunnel_lost, unacceptable};
use super::options::feature_of;
use super::reach::AnyTunnel;
use super::request::{SandboxRequest, target_of};
use super::{Sandbox, SandboxReply};
use crate::tunnels::{Lane, upgraded};

/// The most JSON that a sandbox can make the frontend hold for one call.
const MAX_ANSWER: u64 = MAX_HEAD_SIZE as u64;

impl Sandbox {
    /// Returns once the sandbox has an executor that serves `route`.
    pub(crate) async fn wait_for(&self, route: &Route) -> Result<(), ApiError> {
        let needs: Vec<_> = feature_of(route).into_iter().collect();
        self.stream(Transport::Stream, Lane::of(route), &needs)
            .await
            .map(drop)
    }

    /// Whether the executor has `feature`, once the sandbox has a tunnel.
    pub(crate) async fn has(&self, feature: Feature) -> Result<bool, ApiError> {
        let ask = |tunnel: AnyTunnel| async move { Ok(Some(tunnel.require(&[feature]).is_ok())) };
        self.sandboxes
            .reach(&self.caller, self.instance, true, ask)
            .await
    }

    /// Calls a JSON endpoint, with `values` in its path's placeholders. The inner error is the
    /// executor's refusal. The outer one means that no acceptable answer came.
    pub(crate) async fn call<Q: Serialize, B: Serialize, A: DeserializeOwned>(
        &self,
        endpoint: &'static Endpoint<Q, B, A>,
        values: &[&str],
        query: &Q,
        mut headers: HeaderMap,
        body: &B,
    ) -> Result<Result<A, ErrorBody>, ApiError> {
        let body = match endpoint.body {
            RequestBody::Nothing => Body::empty(),
            _ => {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                serde_json::to_vec(body).map_err(ApiError::internal)?.into()
            }
        };
        Ok(
            match self.send(endpoint, values, query, headers, body).await? {
                Ok(json) => Ok(read_json(json).await?),
                Err(refusal) => Err(refusal),
            },
        )
    }

    /// The same with any body, and with the answer's body for the caller to read and to bound. A
    /// download in it goes on after a cut.
    pub(crate) async fn send<Q: Serialize, B, A>(
        &self,
        endpoint: &'static Endpoint<Q, B, A>,
        values: &[&str],
        query: &Q,
        headers: HeaderMap,
        body: Body,
    ) -> Result<Result<Body, ErrorBody>, ApiError> {
        let request = self.request_to(endpoint, values, query, headers)?;
        let SandboxReply::Response(answer) = request.send(body, endpoint.path).await? else {
            return Err(unacceptable("an upgrade"));
        };
        Ok(match answer.status().is_success() {
            true => Ok(answer.into_body()),
            false => Err(read_json(answer.into_body()).await?),
        })
    }

    /// A stream of bytes to one of the executor's raw endpoints. It is asked for once, since a
    /// second try could connect to a port twice.
    pub(crate) async fn open<Q: Serialize>(
        &self,
        endpoint: &'static Endpoint<Q, (), ()>,
        query: &Q,
    ) -> Result<Raw, ApiError> {
        let headers = HeaderMap::from_iter([
            (CONNECTION, HeaderValue::from_static("upgrade")),
            (UPGRADE, HeaderValue::from_static(RawUpgrade::PROTOCOL)),
        ]);
        let request = self.request_to(endpoint, &[], query, headers)?;
        let answer = request.send_once(Body::empty()).await?;
        if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
            return upgraded(answer).await.map_err(explain);
        }
        let refusal: ErrorBody = read_json(Body::new(answer.into_body())).await?;
        Err(ApiError::new(Reason::RefusedBySandbox, refusal.message))
    }

    fn request_to(
        &self,
        route: &'static Route,
        values: &[&str],
        query: &impl Serialize,
        headers: HeaderMap,
    ) -> Result<SandboxRequest, ApiError> {
        let method = route.verb.method().unwrap_or(Method::GET);
        let target = target_of(route, values, query)?;
        Ok(self.clone().request(route, method, target, headers))
    }
}

/// The whole body of an executor's answer. If it breaks off, the request has run all the same.
pub(crate) async fn read_answer(answer: Body, limit: u64) -> Result<Vec<u8>, ApiError> {
    match body::read(answer, limit).await {
        Err(error) if error.reason() == Reason::IncompleteBody => Err(tunnel_lost()),
        read => read,
    }
}

async fn read_json<T: DeserializeOwned>(json: Body) -> Result<T, ApiError> {
    match read_answer(json, MAX_ANSWER).await {
        Ok(json) => body::parse_json(&json).map_err(unacceptable),
        Err(error) if error.reason() == Reason::TooLarge => Err(unacceptable(error)),
        Err(error) => Err(error),
    }
}

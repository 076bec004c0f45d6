//! One request to one of the contract's endpoints.

use std::marker::PhantomData;
use std::time::{Duration, Instant};

use reqwest::header::{CONNECTION, LOCATION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::multipart::Form;
use reqwest::{Body, RequestBuilder, Response, StatusCode, Upgraded};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use towline_shared::api::{ErrorBody, query_pairs};
use towline_shared::process::MAX_FRAME;
use towline_shared::tunnel::tls;
use towline_shared::websocket;

use super::error::{ConnectionError, Refusal};
use super::received::Received;
use super::response::{DISK_TIMEOUT, READ_TIMEOUT, WAKE_TIMEOUT, header, read_json, within};
use super::round_trip::RoundTrip;

pub(crate) type Socket = WebSocketStream<Upgraded>;

/// A request whose query is a `Q`, whose JSON body is a `B` and whose answer is an `A`. Any status
/// but success is a [`Refusal`].
pub(crate) struct Call<Q, B, A> {
    request: RequestBuilder,
    timeout: Duration,
    round_trip: Option<RoundTrip>,
    types: PhantomData<fn(Q, B) -> A>,
}

impl<Q, B, A> Call<Q, B, A> {
    pub(super) fn new(request: RequestBuilder) -> Self {
        Self {
            request,
            timeout: READ_TIMEOUT,
            round_trip: None,
            types: PhantomData,
        }
    }

    /// Notes in `round_trip` how soon its answer begins. A sandbox that has not answered yet may have
    /// to wake first.
    pub(super) fn into_sandbox(self, round_trip: &RoundTrip) -> Self {
        Self {
            timeout: round_trip.get().map_or(WAKE_TIMEOUT, |_| self.timeout),
            round_trip: Some(round_trip.clone()),
            ..self
        }
    }

    pub(crate) fn query(self, query: &Q) -> Self
    where
        Q: Serialize,
    {
        self.with(|request| request.query(&query_pairs(query)))
    }

    /// Fields that are `None` are left out, since a server refuses one that it does not know even
    /// when it is null.
    pub(crate) fn json(self, body: &B) -> Self
    where
        B: Serialize,
    {
        let mut json = serde_json::to_value(body).expect("the contract's types are JSON");
        remove_nulls(&mut json);
        self.with(|request| request.json(&json))
    }

    /// For a body in which null is a value.
    pub(crate) fn json_with_nulls(self, body: &B) -> Self
    where
        B: Serialize,
    {
        self.with(|request| request.json(body))
    }

    pub(crate) fn form(self, form: Form) -> Self {
        self.with(|request| request.multipart(form))
    }

    pub(crate) fn body(self, body: Body) -> Self {
        self.with(|request| request.body(body))
    }

    pub(crate) fn header(self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.with(|request| request.header(name.as_ref(), value.to_string()))
    }

    /// Allows [`DISK_TIMEOUT`] for the head of the answer.
    pub(crate) fn slow(self) -> Self {
        let timeout = DISK_TIMEOUT;
        Self { timeout, ..self }
    }

    pub(crate) async fn answer(self) -> anyhow::Result<Received<A>> {
        read_json(self.send().await?).await.map(Received::new)
    }

    /// Returns with the head of the answer.
    pub(crate) async fn send(self) -> anyhow::Result<Response> {
        within(self.timeout, self.send_without_deadline()).await?
    }

    pub(crate) async fn send_without_deadline(self) -> anyhow::Result<Response> {
        let began = Instant::now();
        let response = self.request.send().await.map_err(not_answered)?;
        let status = response.status();
        // With other statuses the frontend may have answered for the sandbox.
        let is_sandboxs = status.is_success() || status == StatusCode::NOT_FOUND;
        if let Some(round_trip) = self.round_trip.filter(|_| is_sandboxs) {
            round_trip.note(began.elapsed());
        }
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        Err(read_refusal(response).await.1.into())
    }

    /// The inner error is a JSON-RPC error that came with a failing status.
    pub(crate) async fn send_json_rpc(self) -> anyhow::Result<Result<Response, Value>> {
        let response = within(self.timeout, self.request.send()).await?;
        let response = response.map_err(not_answered)?;
        if response.status().is_success() {
            return Ok(Ok(response));
        }
        match read_refusal(response).await {
            (Some(error), _) if error["jsonrpc"].is_string() => Ok(Err(error)),
            (_, refusal) => Err(refusal.into()),
        }
    }

    pub(crate) async fn websocket(self) -> anyhow::Result<Socket> {
        let call = self
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_VERSION, "13")
            .header(SEC_WEBSOCKET_KEY, generate_key());
        let connection = call.send().await?.upgrade().await.map_err(|cause| {
            ConnectionError::from(
                "no WebSocket was opened; a proxy on the way must pass them",
                &cause,
            )
        })?;
        let config = websocket::limited_to(MAX_FRAME);
        Ok(WebSocketStream::from_raw_socket(connection, Role::Client, Some(config)).await)
    }

    fn with(self, change: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Self {
        let request = change(self.request);
        Self { request, ..self }
    }
}

fn remove_nulls(json: &mut Value) {
    if let Value::Object(fields) = json {
        fields.retain(|_, value| !value.is_null());
        fields.values_mut().for_each(remove_nulls);
    }
}

fn not_answered(cause: reqwest::Error) -> ConnectionError {
    let origin = cause
        .url()
        .map(|url| url.origin().ascii_serialization())
        .unwrap_or_default();
    let hint = match tls::is_untrusted(&cause) {
        true => tls::CERTIFICATE_HINT,
        false => "check the URL, and that the frontend is running",
    };
    let what = match cause.is_connect() {
        true => format!("cannot reach {origin} ({hint})"),
        false => format!("lost the connection to {origin}"),
    };
    ConnectionError::from(&what, &cause)
}

/// Also its body, if that is JSON.
async fn read_refusal(response: Response) -> (Option<Value>, Refusal) {
    let status = response.status();
    let message = match header(&response, LOCATION.as_str()) {
        Some(location) => format!(
            "the server redirects to {location}, and a token follows no redirect; use the frontend's own URL"
        ),
        None => format!("the server answered {status}; check that the URL is a Towline frontend's"),
    };
    let json = read_json(response).await.ok();
    let body = json
        .as_ref()
        .and_then(|json| ErrorBody::deserialize(json).ok());
    let refusal = Refusal(body.unwrap_or(ErrorBody {
        code: status.as_u16(),
        reason: String::new(),
        message,
        error: None,
    }));
    (json, refusal)
}

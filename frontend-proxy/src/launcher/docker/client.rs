//! Requests to Docker's API, which Podman serves too. Answers are read into types that hold only what
//! is used, with states as text, since each engine and version has states of its own.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::launcher::engine::Unreachable;

/// How long the engine may take over a request that moves no image or volume.
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Client {
    http: reqwest::Client,
    base: String,
}

pub(super) struct Call(RequestBuilder);

/// The engine's own words.
#[derive(Debug, Deserialize)]
pub(super) struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    message: String,
}

impl Client {
    /// Speaks the engine's own version of the API.
    pub(super) async fn connect(socket: &Path) -> anyhow::Result<Self> {
        let http = reqwest::Client::builder()
            .unix_socket(socket)
            .no_proxy()
            .tls_certs_only([])
            // A connection that an engine is closing would fail a request that cannot be sent twice.
            .pool_max_idle_per_host(0);
        let mut client = Self {
            http: http.build()?,
            base: "http://engine".to_owned(),
        };
        let pong = client.call(Method::GET, "/_ping").send().await?;
        let version = pong.headers().get("api-version");
        let version = version.context("it names no version of Docker's API")?;
        client.base = format!("{}/v{}", client.base, version.to_str()?);
        Ok(client)
    }

    pub(super) fn call(&self, method: Method, path: &str) -> Call {
        self.call_without_timeout(method, path).timeout(TIMEOUT)
    }

    pub(super) fn call_without_timeout(&self, method: Method, path: &str) -> Call {
        Call(self.http.request(method, format!("{}{path}", self.base)))
    }
}

impl Call {
    pub(super) fn query(self, name: &str, value: &str) -> Self {
        self.with(|request| request.query(&[(name, value)]))
    }

    pub(super) fn with_label(self, label: &str) -> Self {
        let filters = serde_json::json!({"label": [label]});
        self.query("filters", &filters.to_string())
    }

    pub(super) fn timeout(self, limit: Duration) -> Self {
        self.with(|request| request.timeout(limit))
    }

    pub(super) fn with(self, change: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Self {
        Self(change(self.0))
    }

    /// The answer, whatever its status.
    pub(super) async fn answer(self) -> anyhow::Result<Response> {
        self.0.send().await.map_err(unanswered)
    }

    pub(super) async fn send(self) -> anyhow::Result<Response> {
        let answer = self.answer().await?;
        let status = answer.status();
        if status.is_success() || status == StatusCode::NOT_MODIFIED {
            return Ok(answer);
        }
        let refusal = answer.json::<Refusal>().await;
        let message = refusal.map_or_else(|_| status.to_string(), |it| it.message);
        // Podman says 500 for one that is removed while it answers.
        let status = match message.ends_with("no such container") {
            true => StatusCode::NOT_FOUND,
            false => status,
        };
        Err(Refusal { status, message }.into())
    }

    /// `None` for a 404.
    pub(super) async fn send_if_found(self) -> anyhow::Result<Option<Response>> {
        match self.send().await {
            Err(error) if Refusal::has_status(&error, StatusCode::NOT_FOUND) => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub(super) async fn json<T: DeserializeOwned>(self) -> anyhow::Result<T> {
        read_json(self.send().await?).await
    }

    pub(super) async fn json_if_found<T: DeserializeOwned>(self) -> anyhow::Result<Option<T>> {
        match self.send_if_found().await? {
            Some(answer) => read_json(answer).await.map(Some),
            None => Ok(None),
        }
    }
}

async fn read_json<T: DeserializeOwned>(answer: Response) -> anyhow::Result<T> {
    let bytes = answer.bytes().await.map_err(unanswered)?;
    serde_json::from_slice(&bytes).context("cannot read the engine's answer")
}

/// For a request, or an answer's body, that broke off. Work that ran out of time would do so again,
/// so only a lost connection is [`Unreachable`].
pub(super) fn unanswered(error: reqwest::Error) -> anyhow::Error {
    let words = "the engine did not answer";
    let is_final = error.is_timeout() || error.is_builder();
    let cause = anyhow!(error.without_url());
    match is_final {
        true => cause.context(words),
        false => cause.context(Unreachable(words.to_owned())),
    }
}

impl Refusal {
    pub(super) fn has_status(error: &anyhow::Error, status: StatusCode) -> bool {
        let refusal = error.downcast_ref::<Self>();
        refusal.is_some_and(|refusal| refusal.status == status)
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

//! Requests to Docker's API, which Podman serves too. Answers are read into types that hold only what
//! is used, with states as text, since each engine and version has states of its own.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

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
        let sent = self.0.send().await;
        sent.map_err(|error| anyhow!(error.without_url()).context("the engine did not answer"))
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
        Ok(self.send().await?.json().await?)
    }

    pub(super) async fn json_if_found<T: DeserializeOwned>(self) -> anyhow::Result<Option<T>> {
        match self.send_if_found().await? {
            Some(answer) => Ok(Some(answer.json().await?)),
            None => Ok(None),
        }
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

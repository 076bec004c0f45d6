//! Calls to a frontend.

mod error;
mod events;
mod instance;
mod retry;
mod server;

use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderValue, LOCATION};
use reqwest::{Method, RequestBuilder, Response, StatusCode, redirect};
use serde_json::Value;
use tokio::time::timeout;
use towline_shared::tunnel::tls;
use towline_shared::units::show_duration;

pub(crate) use self::error::{Cut, Refusal, has_reason, is_passing};
pub(crate) use self::events::Events;
pub(crate) use self::instance::{Instance, Socket};
pub(crate) use self::retry::Patience;
pub(crate) use self::server::{Server, parse_url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Longer than the frontend waits for a tunnel and then for a listing, and than an event stream is quiet.
pub(crate) const SILENCE: Duration = Duration::from_secs(60);

/// For an answer that waits on a disk: syncing a large file, or removing a large tree.
pub(crate) const LONG_SILENCE: Duration = Duration::from_secs(30 * 60);

/// An answer or event that is held whole. A turn's last event has 16 MB each of result and history.
const MAX_ANSWER: usize = 128 * 1024 * 1024;

#[derive(Clone)]
pub(crate) struct Client {
    http: reqwest::Client,
    pub(crate) server: Server,
}

impl Client {
    pub(crate) fn new(server: Server) -> anyhow::Result<Self> {
        let mut headers = HeaderMap::new();
        if let Some(token) = &server.token {
            let mut token = HeaderValue::try_from(token)
                .context("the token has characters that no token has; copy it again")?;
            token.set_sensitive(true);
            headers.insert("x-auth", token);
        }
        let mut http = reqwest::Client::builder()
            .default_headers(headers)
            .user_agent(format!("towline/{}", towline_shared::VERSION))
            .redirect(redirect::Policy::none())
            .http1_only()
            .connect_timeout(CONNECT_TIMEOUT)
            // It would cut off a command that is merely slow to read its input.
            .tcp_user_timeout(None);
        if server.is_local() {
            http = http.no_proxy();
        }
        if server.url.starts_with("http:") {
            // Loading the system's certificates takes time, and fails where there are none.
            http = http.tls_certs_only([]);
        }
        Ok(Self {
            http: http.build().context("cannot set up HTTPS")?,
            server,
        })
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http
            .request(method, format!("{}{path}", self.server.url))
    }
}

/// Sending a request, where any status but success is a [`Refusal`].
pub(crate) trait Request: Sized {
    /// Waits for the head of the answer without a deadline.
    async fn dispatch(self) -> anyhow::Result<Response>;

    async fn begin(self) -> anyhow::Result<Response> {
        within(SILENCE, self.dispatch()).await?
    }

    /// As [`begin`](Self::begin), for an answer that may be as late as [`LONG_SILENCE`].
    async fn begin_patiently(self) -> anyhow::Result<Response> {
        within(LONG_SILENCE, self.dispatch()).await?
    }

    async fn answer(self) -> anyhow::Result<Value> {
        read_json(self.begin().await?).await
    }
}

impl Request for RequestBuilder {
    async fn dispatch(self) -> anyhow::Result<Response> {
        let response = self.send().await.map_err(|cause| {
            let origin = cause
                .url()
                .map(|url| url.origin().ascii_serialization())
                .unwrap_or_default();
            let hint = match tls::is_untrusted(&cause) {
                true => tls::CERTIFICATE_HINT,
                false => "check the URL, and that the frontend is running",
            };
            match cause.is_connect() {
                true => Cut::from(&format!("cannot reach {origin} ({hint})"), &cause),
                false => Cut::from(&format!("lost the connection to {origin}"), &cause),
            }
        })?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let message = match header(&response, LOCATION.as_str()) {
            Some(location) => format!(
                "the server redirects to {location}, and a token follows no redirect; use the frontend's own URL"
            ),
            None => {
                format!("the server answered {status}; check that the URL is a Towline frontend's")
            }
        };
        let own = read_json(response)
            .await
            .ok()
            .and_then(|body| serde_json::from_value(body).ok());
        Err(own
            .unwrap_or(Refusal {
                code: status.as_u16(),
                reason: String::new(),
                message,
            })
            .into())
    }
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, Cut> {
    timeout(limit, work).await.map_err(|_| {
        Cut(format!(
            "the frontend has been silent for {}",
            show_duration(limit)
        ))
    })
}

pub(crate) async fn next_chunk(response: &mut Response) -> Result<Option<Bytes>, Cut> {
    within(SILENCE, response.chunk())
        .await?
        .map_err(|cause| Cut::from("the answer broke off", &cause))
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

/// The array in one field of an answer.
pub(crate) fn list(mut answer: Value, field: &str) -> Vec<Value> {
    answer[field]
        .as_array_mut()
        .map(std::mem::take)
        .unwrap_or_default()
}

/// `text` as one segment of a route.
pub(crate) fn segment(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

//! Calls to a frontend, by the contract's endpoints.

mod call;
mod error;
mod events;
mod instance;
mod received;
mod response;
mod retry;
mod round_trip;

use std::time::Duration;

use anyhow::Context;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::redirect;
use towline_shared::api::{Endpoint, frontend};

pub(crate) use self::call::{Call, Socket};
pub(crate) use self::error::{ConnectionError, Refusal, has_reason, is_transient};
pub(crate) use self::events::Events;
pub(crate) use self::instance::InstanceClient;
pub(crate) use self::received::{Field, Received, field};
pub(crate) use self::response::{
    DISK_TIMEOUT, READ_TIMEOUT, header, next_chunk, read_json, within,
};
pub(crate) use self::retry::RetryPolicy;
use crate::server::Server;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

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

    /// Opens `count` connections in the background, so that as many requests can later start at once.
    pub(crate) fn open_connections(&self, count: usize) {
        for _ in 0..count {
            tokio::spawn(self.call(frontend::LIVENESS).answer());
        }
    }

    pub(crate) fn call<Q, B, A>(&self, endpoint: Endpoint<Q, B, A>) -> Call<Q, B, A> {
        self.call_at(endpoint, &[])
    }

    /// With `values` for the placeholders in its path.
    pub(crate) fn call_at<Q, B, A>(
        &self,
        endpoint: Endpoint<Q, B, A>,
        values: &[&str],
    ) -> Call<Q, B, A> {
        self.call_path(endpoint, &endpoint.path_with(values))
    }

    fn call_path<Q, B, A>(&self, endpoint: Endpoint<Q, B, A>, path: &str) -> Call<Q, B, A> {
        let method = endpoint.verb.method().unwrap_or_default();
        Call::new(
            self.http
                .request(method, format!("{}{path}", self.server.url)),
        )
    }
}

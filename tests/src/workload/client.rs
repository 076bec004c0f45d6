//! Requests that are allowed to fail.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use rand::prelude::*;
use reqwest::{Body, RequestBuilder, Response};
use serde_json::Value;

use super::{Fact, Outcome, Worker};
use crate::{Call, KB, Reply};

/// The pause before a retry.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) outcome: Outcome,
    /// Empty if no whole answer came.
    pub(super) reason: String,
}

impl Worker {
    /// `refusals` are the reasons, besides those of any fault, that this request may be given.
    pub(super) async fn send(&self, call: Call, refusals: &[&str]) -> Result<Reply, Failure> {
        self.exchange(call.into_request(), refusals).await
    }

    /// Sends the body slowly, so that faults land in the middle, with or without its length.
    pub(super) async fn trickle(
        &mut self,
        call: Call,
        refusals: &[&str],
    ) -> Result<Reply, Failure> {
        let (client, request) = call.into_request().build_split();
        let request = request.unwrap();
        let body = request.body().unwrap().as_bytes().unwrap();
        let (size, body) = (body.len(), slowly(body, 48 * KB));
        let mut request = RequestBuilder::from_parts(client, request).body(body);
        if self.rng.random() {
            request = request.header("content-length", size);
        }
        self.exchange(request, refusals).await
    }

    async fn exchange(&self, request: RequestBuilder, refusals: &[&str]) -> Result<Reply, Failure> {
        let (began, response) = (Instant::now(), self.open(request, refusals).await?);
        let what = format!("the answer of {}", response.url().path());
        let reply = read(response).await;
        reply
            .inspect_err(|failure| self.record(began, Fact::Failed(format!("{what}: {failure:?}"))))
    }

    /// The head of a successful answer.
    pub(super) async fn open(
        &self,
        request: RequestBuilder,
        refusals: &[&str],
    ) -> Result<Response, Failure> {
        let (began, (client, request)) = (Instant::now(), request.build_split());
        let request = request.unwrap();
        let what = format!("{} {}", request.method(), request.url().path());
        let failure = match client.execute(request).await {
            Ok(response) if response.status().is_success() => return Ok(response),
            Ok(response) => match read(response).await {
                Ok(reply) => self.judge(&what, &reply, refusals),
                Err(failure) => failure,
            },
            Err(error) if error.is_connect() => Failure::broken(Outcome::Refused),
            Err(_) => Failure::broken(Outcome::Unknown),
        };
        if !refusals.contains(&&*failure.reason) {
            self.record(began, Fact::Failed(format!("{what}: {failure:?}")));
        }
        Err(failure)
    }

    /// What an answer that is not a success tells of the request `what`.
    pub(super) fn judge(&self, what: &str, reply: &Reply, refusals: &[&str]) -> Failure {
        let reason = reason(reply);
        let outcome = match &*reason {
            "no_tunnel" | "no_free_stream" | "no_space" | "registry_unavailable" => {
                Outcome::Refused
            }
            "tunnel_lost" | "turn_interrupted" => Outcome::Unknown,
            reason if refusals.contains(&reason) => Outcome::Refused,
            _ => {
                self.surprise(format!("{what} answered {reply:?}"));
                Outcome::Unknown
            }
        };
        Failure { outcome, reason }
    }
}

impl Failure {
    pub(super) fn broken(outcome: Outcome) -> Self {
        let reason = String::new();
        Self { outcome, reason }
    }
}

/// With a pause before each `piece` bytes.
pub(super) fn slowly(body: &[u8], piece: usize) -> Body {
    let pieces: Vec<_> = body.chunks(piece).map(<[u8]>::to_vec).collect();
    Body::wrap_stream(futures_util::stream::iter(pieces).then(|piece| async {
        tokio::time::sleep(Duration::from_millis(40)).await;
        std::io::Result::Ok(piece)
    }))
}

async fn read(response: Response) -> Result<Reply, Failure> {
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let body = response.bytes().await;
    Ok(Reply {
        status,
        headers,
        body: body.map_err(|_| Failure::broken(Outcome::Unknown))?,
    })
}

/// An error in E2B's shape has none, so there the status and the message tell it.
fn reason(reply: &Reply) -> String {
    let (reason, message) = (field(reply, "reason"), field(reply, "message"));
    let implied = match reply.status {
        _ if !reason.is_empty() => return reason,
        502 | 503 if message.ends_with("the request did not run") => "no_tunnel",
        502 if message.ends_with("the request may have run") => "tunnel_lost",
        503 if message.contains("registry is unavailable") => "registry_unavailable",
        507 => "no_space",
        _ => "",
    };
    implied.to_owned()
}

pub(super) fn outcome(result: &Result<Reply, Failure>) -> Outcome {
    match result {
        Ok(_) => Outcome::Done,
        Err(failure) => failure.outcome,
    }
}

/// A string of the JSON answer, or nothing.
pub(super) fn field(reply: &Reply, name: &str) -> String {
    let json: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    json[name].as_str().unwrap_or_default().to_owned()
}

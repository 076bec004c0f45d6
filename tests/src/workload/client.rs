//! Requests that are allowed to fail.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use rand::prelude::*;
use reqwest::{Body, RequestBuilder};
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
        let (size, pieces) = (body.len(), body.chunks(48 * KB).map(<[u8]>::to_vec));
        let pieces = futures_util::stream::iter(pieces.collect::<Vec<_>>()).then(|piece| async {
            tokio::time::sleep(Duration::from_millis(40)).await;
            std::io::Result::Ok(piece)
        });
        let mut request =
            RequestBuilder::from_parts(client, request).body(Body::wrap_stream(pieces));
        if self.rng.random() {
            request = request.header("content-length", size);
        }
        self.exchange(request, refusals).await
    }

    async fn exchange(&self, request: RequestBuilder, refusals: &[&str]) -> Result<Reply, Failure> {
        let began = Instant::now();
        let (client, request) = request.build_split();
        let request = request.unwrap();
        let what = format!("{} {}", request.method(), request.url().path());
        self.attempt(RequestBuilder::from_parts(client, request), refusals)
            .await
            .inspect_err(|failure| {
                if !refusals.contains(&&*failure.reason) {
                    self.record(began, Fact::Failed(format!("{what}: {failure:?}")));
                }
            })
    }

    async fn attempt(&self, request: RequestBuilder, refusals: &[&str]) -> Result<Reply, Failure> {
        let broken = |error: reqwest::Error| Failure {
            outcome: match error.is_connect() {
                true => Outcome::Refused,
                false => Outcome::Unknown,
            },
            reason: String::new(),
        };
        let response = request.send().await.map_err(broken)?;
        let route = response.url().path().to_owned();
        let reply = Reply {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.bytes().await.map_err(broken)?,
        };
        if reply.status < 300 {
            return Ok(reply);
        }
        let reason = field(&reply, "reason");
        let outcome = match &*reason {
            "no_tunnel" | "no_free_stream" | "no_space" | "registry_unavailable" => {
                Outcome::Refused
            }
            "tunnel_lost" | "turn_interrupted" => Outcome::Unknown,
            reason if refusals.contains(&reason) => Outcome::Refused,
            _ => {
                let surprise = format!("{route} answered {reply:?}");
                self.record(Instant::now(), Fact::Surprise(surprise));
                Outcome::Unknown
            }
        };
        Err(Failure { outcome, reason })
    }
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

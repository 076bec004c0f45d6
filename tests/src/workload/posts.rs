//! Requests to the [`Origin`](super::Origin), through a preview and through the gateway.
//!
//! The executor shares the suite's loopback, so a caller plays the sandbox's program itself. It then
//! sees how an answer ends even in a fault that would end a command.

use std::path::Path;
use std::time::Instant;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rand::prelude::*;
use reqwest::{Body, Method};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::client::{Failure, field, outcome, slowly};
use super::origin::{PIECES, SERVICE_KEY};
use super::versions::{content, identify};
use super::{Fact, Outcome, Way, Worker};
use crate::{KB, Reply};

const LARGEST: usize = 64 * KB;

/// Where one executor listens, as its commands are told.
#[derive(Clone)]
pub(super) struct Gateway {
    /// Its folder in `/proc`. The next executor has other ports.
    executor: String,
    service: String,
    proxy: String,
}

impl Worker {
    pub(super) async fn visit(&mut self) {
        let (began, key) = (Instant::now(), self.number_within(LARGEST));
        let link = &self.shared.plan.doors.link;
        let post = link.call(Method::POST, &format!("/{key}"));
        let post = post.header("origin", &link.origin()).body(content(key));
        let result = self.trickle(post, &[]).await;
        self.posted(began, Way::Preview, key, &result);
    }

    pub(super) async fn call_out(&mut self, way: Way) {
        let Some(gateway) = self.find_gateway().await else {
            return;
        };
        let (began, key) = (Instant::now(), self.number_within(LARGEST));
        let (origin, content) = (self.shared.plan.doors.origin.to_string(), content(key));
        let mut post = match way {
            Way::Service => Request::post(format!("/{key}")).header("x-api-key", "unused"),
            Way::Proxy => Request::post(format!("http://{origin}/{key}")),
            _ => Request::post(format!("/{key}")),
        };
        if self.rng.random() {
            post = post.header("content-length", content.len());
        }
        let body = slowly(&content, content.len().div_ceil(PIECES));
        let post = post.header("host", &origin).body(body).unwrap();
        let result = match gateway.post(way, &origin, post).await {
            Ok(reply) => {
                // A reply shows its headers and the start of its body. `posted` checks a whole body.
                self.shown(began, &format!("{reply:?}"));
                match reply.status {
                    200 => Ok(reply),
                    _ => Err(self.judge(&format!("POST by {way:?}"), &reply, &[])),
                }
            }
            Err(outcome) => Err(Failure::broken(outcome)),
        };
        self.posted(began, way, key, &result);
    }

    async fn find_gateway(&mut self) -> Option<Gateway> {
        self.gateway.take_if(|it| !Path::new(&it.executor).exists());
        if self.gateway.is_none() {
            let (began, ask) = (Instant::now(), self.instance().call(Method::POST, "/exec"));
            let ask = ask.json(json!({"command": "EXECUTOR=/proc/$PPID env"}));
            let variables = field(&self.send(ask, &[]).await.ok()?, "stdout");
            self.shown(began, &variables);
            self.gateway = Gateway::named_in(&variables);
            if self.gateway.is_none() {
                self.surprise("a command lacked the gateway's variables".to_owned());
            }
        }
        self.gateway.clone()
    }

    /// Notes the lines of what the sandbox was shown that have the service's key.
    fn shown(&self, began: Instant, text: &str) {
        for line in text.lines().filter(|line| line.contains(SERVICE_KEY)) {
            self.record(began, Fact::Leak(line.to_owned()));
        }
    }

    fn posted(&self, began: Instant, way: Way, key: u64, result: &Result<Reply, Failure>) {
        let fact = Fact::Post {
            way,
            key,
            outcome: outcome(result),
            answer: result.as_ref().ok().map(|reply| identify(&reply.body)),
        };
        self.record(began, fact);
    }
}

impl Gateway {
    fn named_in(variables: &str) -> Option<Self> {
        let after = |start: &str| {
            let value = variables.lines().find_map(|line| line.strip_prefix(start));
            value.map(str::to_owned)
        };
        Some(Self {
            executor: after("EXECUTOR=")?,
            service: after("ORIGIN_URL=http://")?,
            proxy: after("HTTP_PROXY=http://")?,
        })
    }

    /// The whole answer, or what a broken connection leaves known.
    async fn post(&self, way: Way, origin: &str, post: Request<Body>) -> Result<Reply, Outcome> {
        let address = match way {
            Way::Service => &self.service,
            _ => &self.proxy,
        };
        let tcp = TcpStream::connect(address).await;
        let tcp = tcp.map_err(|_| Outcome::Refused)?;
        let response = if way == Way::Connect {
            let connect = Request::connect(origin).header("host", origin);
            let opened = ask(tcp, connect.body(Body::from("")).unwrap()).await;
            let opened = opened.map_err(|_| Outcome::Refused)?;
            if opened.status() == 200 {
                let tunnel = hyper::upgrade::on(opened).await;
                ask(TokioIo::new(tunnel.map_err(|_| Outcome::Refused)?), post).await
            } else {
                Ok(opened)
            }
        } else {
            ask(tcp, post).await
        };
        let (head, body) = response.map_err(|_| Outcome::Unknown)?.into_parts();
        let body = body.collect().await.map_err(|_| Outcome::Unknown)?;
        Ok(Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.to_bytes(),
        })
    }
}

async fn ask(
    connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Body>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, work) = http1::handshake(TokioIo::new(connection)).await?;
    tokio::spawn(work.with_upgrades());
    sender.send_request(request).await
}

//! One request. Awaiting it sends it and reads the whole answer.

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use reqwest::{RequestBuilder, Response};
use serde_json::Value;

use crate::content::BOUNDARY;
use crate::{Events, Exchange, KB, Reply, Socket, in_time};

#[must_use = "a call is sent when it is awaited"]
pub struct Call(RequestBuilder);

impl Call {
    pub(crate) fn new(request: RequestBuilder) -> Self {
        Self(request)
    }

    /// For a caller that expects failures.
    pub(crate) fn into_request(self) -> RequestBuilder {
        self.0
    }

    pub fn query(self, name: &str, value: &str) -> Self {
        Self(self.0.query(&[(name, value)]))
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self(self.0.header(name, value))
    }

    pub fn basic_auth(self, user: &str, password: &str) -> Self {
        Self(self.0.basic_auth(user, Some(password)))
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self(self.0.body(body.into()))
    }

    pub fn json(self, body: Value) -> Self {
        Self(self.0.json(&body))
    }

    /// Takes a body made by [`multipart`](crate::multipart), or a damaged one.
    pub fn form(self, body: Bytes) -> Self {
        let content_type = format!("multipart/form-data; boundary={BOUNDARY}");
        self.header("content-type", &content_type).body(body)
    }

    /// Sends the body in chunks, so that no header tells its size.
    pub fn chunked(self) -> Self {
        let (client, request) = self.0.build_split();
        let request = request.unwrap();
        let body = request.body().unwrap().as_bytes().unwrap();
        let chunks = body.chunks(64 * KB).map(Bytes::copy_from_slice);
        let chunks: Vec<std::io::Result<_>> = chunks.map(Ok).collect();
        let body = reqwest::Body::wrap_stream(futures_util::stream::iter(chunks));
        Self(RequestBuilder::from_parts(client, request).body(body))
    }

    /// The whole URL, to hand to another client.
    pub fn url(self) -> String {
        self.0.build().unwrap().url().to_string()
    }

    /// Reads the answer's head, and leaves its body waiting.
    pub async fn stream(self) -> Response {
        let response = in_time("an answer begins", self.0.send()).await;
        response.expect("the request is answered")
    }

    /// Asks for server-sent events, and expects them.
    pub async fn events(self) -> Events {
        Events::new(self.header("accept", "text/event-stream").stream().await)
    }

    /// Sends it as the upgrade to a WebSocket. An error is the refusal.
    pub async fn socket(self) -> Result<Socket, Reply> {
        Socket::open(self.0.build().unwrap()).await
    }

    /// Sends only the head, and leaves the body to the test.
    pub async fn begin(self) -> Exchange {
        Exchange::begin(self.0.build().unwrap(), None).await
    }

    /// As [`begin`](Self::begin), with a `Content-Length` of the test's choosing.
    pub async fn announce(self, length: usize) -> Exchange {
        Exchange::begin(self.0.build().unwrap(), Some(length)).await
    }

    /// Sends it, for a test that cuts it off.
    pub async fn unheeded(self) {
        let _ = self.into_request().send().await;
    }

    /// Sends it while the test goes on.
    pub fn in_background(self) -> impl Future<Output = Reply> {
        tokio::spawn(self.into_future()).map(Result::unwrap)
    }
}

impl IntoFuture for Call {
    type Output = Reply;
    type IntoFuture = BoxFuture<'static, Reply>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async {
            let response = self.stream().await;
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            let body = in_time("an answer ends", response.bytes()).await;
            Reply {
                status,
                headers,
                body: body.expect("the answer is whole"),
            }
        })
    }
}

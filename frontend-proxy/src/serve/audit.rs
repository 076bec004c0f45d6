//! The one log line of each request: who, which instance, what, how many bytes, and the result.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::header::CONNECTION;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, Uri};
use http_body::{Body as _, Frame, SizeHint};
use towline_shared::{ApiError, InstanceId, Reason, TRACE_ID};

use crate::auth::Caller;
use crate::metrics::{METRICS, RouteName};
use crate::sandbox::{Sandboxes, Slot};

const MAX_TRACE_ID: usize = 128;
/// Of the method and the path of a request to the gateway, so that a sandbox cannot fill the log's disk.
const MAX_FROM_SANDBOX: usize = 300;

/// What metrics call the status of a request whose caller left before the answer, as nginx does.
const CALLER_LEFT: u16 = 499;

/// A request's body, in either version of HTTP.
pub(super) trait Received:
    http_body::Body<Data = Bytes, Error = hyper::Error> + Send + Unpin + 'static
{
}

impl<B: http_body::Body<Data = Bytes, Error = hyper::Error> + Send + Unpin + 'static> Received
    for B
{
}

/// Written when it is dropped, which is when the answer or its WebSocket ends, or the caller leaves.
pub(super) struct Audit {
    pub(super) caller: OnceLock<Arc<Caller>>,
    pub(super) instance: OnceLock<InstanceId>,
    pub(super) route: OnceLock<RouteName>,
    /// The ID of the preview that let the request in.
    pub(super) preview: OnceLock<String>,
    /// For a request from a sandbox: the service, or the host and port, that it is for.
    pub(super) gateway: OnceLock<String>,
    /// For a call by MCP: the tool, and why it failed although its answer is a 200.
    pub(super) tool: OnceLock<ToolUse>,
    pub(super) tool_failure: OnceLock<Reason>,
    /// Kept here, since nothing else lasts exactly as long as the request.
    slot: OnceLock<Option<Slot>>,
    trace: HeaderValue,
    pub(super) peer: SocketAddr,
    method: Method,
    uri: Uri,
    started: Instant,
    received: Tally,
    sent: Tally,
    outcome: OnceLock<(StatusCode, Option<&'static str>)>,
}

pub(super) struct ToolUse {
    pub(super) name: &'static str,
    pub(super) file: Option<String>,
}

#[derive(Default)]
pub(super) struct Tally {
    bytes: AtomicU64,
    whole: AtomicBool,
}

/// A body whose bytes are added to a tally as they pass.
pub(super) struct Counted<B> {
    body: B,
    audit: Arc<Audit>,
    tally: fn(&Audit) -> &Tally,
}

impl Audit {
    pub(super) fn begin(head: &Parts, body: impl Received, peer: SocketAddr) -> (Arc<Self>, Body) {
        let given = head.headers.get(TRACE_ID).filter(|id| {
            id.to_str()
                .is_ok_and(|id| (1..=MAX_TRACE_ID).contains(&id.len()))
        });
        let audit = Arc::new(Self {
            caller: OnceLock::new(),
            instance: OnceLock::new(),
            route: OnceLock::new(),
            preview: OnceLock::new(),
            gateway: OnceLock::new(),
            tool: OnceLock::new(),
            tool_failure: OnceLock::new(),
            slot: OnceLock::new(),
            trace: given.cloned().unwrap_or_else(new_trace_id),
            peer,
            method: head.method.clone(),
            uri: head.uri.clone(),
            started: Instant::now(),
            received: Tally::default(),
            sent: Tally::default(),
            outcome: OnceLock::new(),
        });
        if body.is_end_stream() {
            audit
                .received
                .whole
                .store(head.method != Method::CONNECT, Relaxed);
            return (audit, Body::empty());
        }
        let body = Body::new(Counted {
            body,
            audit: audit.clone(),
            tally: Self::received,
        });
        (audit, body)
    }

    /// Counts the request among its tenant's streams, unless it is counted already.
    pub(super) fn take_slot(&self, sandboxes: &Sandboxes, caller: &Caller) -> Result<(), ApiError> {
        if self.slot.get().is_none() {
            let _ = self.slot.set(sandboxes.slot(caller)?);
        }
        Ok(())
    }

    pub(super) fn trace(&self) -> &HeaderValue {
        &self.trace
    }

    pub(super) fn received(&self) -> &Tally {
        &self.received
    }

    pub(super) fn sent(&self) -> &Tally {
        &self.sent
    }

    pub(super) fn attach(self: Arc<Self>, mut response: Response) -> Response<Counted<Body>> {
        let status = response.status();
        let _ = self.outcome.set((
            status,
            response.extensions().get().copied().map(Reason::name),
        ));
        let is_tunnel = self.method == Method::CONNECT && status.is_success();
        if !(status.is_informational() || is_tunnel)
            && (response.body().is_end_stream() || self.method == Method::HEAD)
        {
            self.sent.end();
        }
        let headers = response.headers_mut();
        headers.insert(TRACE_ID, self.trace.clone());
        if status.as_u16() >= 400 && !self.received.whole.load(Relaxed) {
            // The rest of the body will be discarded unparsed, so no request can follow it.
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response.map(|body| Counted {
            body,
            audit: self,
            tally: Self::sent,
        })
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        // The rest of the query is left out, since it can hold a token.
        let pairs = self.uri.query().unwrap_or_default().split('&');
        let file = pairs.filter_map(|pair| pair.strip_prefix("path=")).next();
        let is_apps = |route| [RouteName::PREVIEW, RouteName::GATEWAY].contains(route);
        let file = file.filter(|_| !self.route.get().is_some_and(is_apps));
        let tool = self.tool.get();
        let file = tool.map_or(file, |tool| tool.file.as_deref());
        let tool_failure = self.tool_failure.get().copied().map(Reason::name);
        let (caller, outcome) = (self.caller.get(), self.outcome.get());
        let longest = match self.route.get() {
            Some(&RouteName::GATEWAY) => MAX_FROM_SANDBOX,
            _ => usize::MAX,
        };
        let cut = |text| start_of(text, longest);
        let took = self.started.elapsed();
        METRICS.request_ended(
            *self.route.get().unwrap_or(&RouteName::UNMATCHED),
            outcome.map_or(CALLER_LEFT, |(status, _)| status.as_u16()),
            took,
            [&self.received, &self.sent].map(|tally| tally.bytes.load(Relaxed)),
        );
        tracing::info!(
            trace = self.trace.to_str().unwrap_or_default(),
            peer = %self.peer,
            tenant = caller.map(|caller| &*caller.tenant),
            jti = caller.and_then(|caller| caller.token_id.as_deref()),
            instance = self.instance.get().map(display),
            preview = self.preview.get().map(String::as_str),
            gateway = self.gateway.get().map(String::as_str),
            method = %cut(self.method.as_str()),
            route = cut(self.uri.path()),
            tool = tool.map(|tool| tool.name),
            file,
            bytes_in = self.received.bytes.load(Relaxed),
            bytes_out = self.sent.bytes.load(Relaxed),
            status = outcome.map(|(status, _)| status.as_u16()),
            reason = outcome.and_then(|(_, reason)| *reason).or(tool_failure),
            complete = self.sent.whole.load(Relaxed),
            ms = took.as_millis() as u64,
            "audit"
        );
    }
}

impl Tally {
    pub(super) fn add(&self, bytes: usize) {
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.whole.load(Relaxed)
    }

    pub(super) fn end(&self) {
        self.whole.store(true, Relaxed);
    }
}

impl<B: http_body::Body<Data = Bytes> + Unpin> http_body::Body for Counted<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let tally = (self.tally)(&self.audit);
        if let Some(Ok(frame)) = &frame {
            tally.add(frame.data_ref().map_or(0, Bytes::len));
        }
        if frame.is_none() || self.body.is_end_stream() {
            tally.end();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

fn start_of(text: &str, longest: usize) -> &str {
    &text[..text.floor_char_boundary(longest)]
}

fn new_trace_id() -> HeaderValue {
    let id = format!("{:032x}", rand::random::<u128>());
    HeaderValue::try_from(id).expect("hex digits are valid")
}

//! The one log line of each request: who, which instance, what, how many bytes, and the result.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::header::CONNECTION;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, Uri};
use http_body::{Body as _, Frame, SizeHint};
use hyper::body::Incoming;
use towline_shared::{InstanceId, Reason, TRACE_ID};

use crate::auth::Caller;

const MAX_TRACE_ID: usize = 128;

/// Written when it is dropped, which is when the answer ends or the caller leaves.
pub(super) struct Audit {
    pub(super) caller: Option<Arc<Caller>>,
    pub(super) instance: Option<InstanceId>,
    trace: HeaderValue,
    peer: SocketAddr,
    method: Method,
    uri: Uri,
    started: Instant,
    received: Option<Arc<Tally>>,
    sent: Tally,
    status: Option<StatusCode>,
    reason: Option<&'static str>,
}

#[derive(Default)]
struct Tally {
    bytes: AtomicU64,
    whole: AtomicBool,
}

/// A body whose bytes are added to a tally as they pass.
pub(super) struct Counted<B, T> {
    body: B,
    owner: T,
}

pub(super) type Audited = Counted<Body, Audit>;

impl Audit {
    pub(super) fn begin(head: &Parts, body: Incoming, peer: SocketAddr) -> (Self, Body) {
        let received = (!body.is_end_stream()).then(Arc::<Tally>::default);
        let body = received
            .clone()
            .map_or_else(Body::empty, |owner| Body::new(Counted { body, owner }));
        let given = head.headers.get(TRACE_ID).filter(|id| {
            id.to_str()
                .is_ok_and(|id| (1..=MAX_TRACE_ID).contains(&id.len()))
        });
        let audit = Self {
            caller: None,
            instance: None,
            trace: given.cloned().unwrap_or_else(new_trace_id),
            peer,
            method: head.method.clone(),
            uri: head.uri.clone(),
            started: Instant::now(),
            received,
            sent: Tally::default(),
            status: None,
            reason: None,
        };
        (audit, body)
    }

    pub(super) fn trace(&self) -> &HeaderValue {
        &self.trace
    }

    pub(super) fn attach(mut self, mut response: Response) -> Response<Audited> {
        self.status = Some(response.status());
        self.reason = response.extensions().get().map(|Reason(reason)| *reason);
        *self.sent.whole.get_mut() = response.body().is_end_stream() || self.method == Method::HEAD;
        let refused = response.status().as_u16() >= 400;
        let headers = response.headers_mut();
        headers.insert(TRACE_ID, self.trace.clone());
        if refused
            && self
                .received
                .as_ref()
                .is_some_and(|body| !body.whole.load(Relaxed))
        {
            // The rest of the body will be discarded unparsed, so no request can follow it.
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response.map(|body| Counted { body, owner: self })
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        // The rest of the query is left out, since it can hold a token.
        let pairs = self.uri.query().unwrap_or_default().split('&');
        let file = pairs.filter_map(|pair| pair.strip_prefix("path=")).next();
        let caller = self.caller.as_deref();
        tracing::info!(
            trace = self.trace.to_str().unwrap_or_default(),
            peer = %self.peer,
            tenant = caller.map(|caller| &*caller.tenant),
            jti = caller.and_then(|caller| caller.token_id.as_deref()),
            instance = self.instance.map(display),
            method = %self.method,
            route = self.uri.path(),
            file,
            bytes_in = self.received.as_ref().map_or(0, |body| body.bytes.load(Relaxed)),
            bytes_out = self.sent.bytes.load(Relaxed),
            status = self.status.map(|status| status.as_u16()),
            reason = self.reason,
            complete = self.sent.whole.load(Relaxed),
            ms = self.started.elapsed().as_millis() as u64,
            "audit"
        );
    }
}

impl AsRef<Tally> for Audit {
    fn as_ref(&self) -> &Tally {
        &self.sent
    }
}

impl<B, T> http_body::Body for Counted<B, T>
where
    B: http_body::Body<Data = Bytes> + Unpin,
    T: AsRef<Tally> + Unpin,
{
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let tally = self.owner.as_ref();
        if let Some(Ok(frame)) = &frame {
            tally
                .bytes
                .fetch_add(frame.data_ref().map_or(0, Bytes::len) as u64, Relaxed);
        }
        if frame.is_none() || self.body.is_end_stream() {
            tally.whole.store(true, Relaxed);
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

fn new_trace_id() -> HeaderValue {
    let id = format!("{:032x}", rand::random::<u128>());
    HeaderValue::try_from(id).expect("hex digits are valid")
}

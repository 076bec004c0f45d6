//! Passing on a request that has been allowed, and its answer as it comes.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::future::{BoxFuture, try_join};
use futures_util::{FutureExt, TryFutureExt};
use http::header::{EXPECT, HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri, Version};
use http_body::Body as _;
use hyper::client::conn::http1;
use hyper::ext::ReasonPhrase;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, split};
use tokio::net::TcpStream;
use tokio::time::sleep;
use towline_shared::limits::MAX_HEAD_SIZE;
use towline_shared::{ApiError, Reason, websocket};

use crate::gateway::{Service, Target};
use crate::serve::audit::Audit;
use crate::serve::proxy::headers::for_next_hop;
use crate::serve::splice::copy;
use crate::settings::Limits;

/// With which a server could be led to another host or path than the one in the request.
const REROUTING: [&str; 7] = [
    "forwarded",
    "x-forwarded-host",
    "x-host",
    "x-original-url",
    "x-rewrite-url",
    "x-original-uri",
    "x-forwarded-prefix",
];
/// They can turn a request into a `TRACE`.
const METHOD_OVERRIDES: [&str; 3] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
];

pub(super) struct Relayed {
    pub(super) response: Response,
    /// To be run once the response has been sent.
    pub(super) tunnel: Option<BoxFuture<'static, ()>>,
}

/// Most clients show only the status line of a refused `CONNECT`, so that has the message too.
pub(super) fn refusal(error: ApiError) -> Response {
    let phrase = ReasonPhrase::try_from(error.message().to_owned());
    let mut response = error.into_response();
    if let Ok(phrase) = phrase {
        response.extensions_mut().insert(phrase);
    }
    response
}

pub(super) async fn to_service(
    service: &Service,
    mut head: Parts,
    body: Body,
    audit: &Arc<Audit>,
    limits: &Limits,
) -> Result<Relayed, ApiError> {
    let url = service.url_of(&head.uri)?;
    if head.method == Method::CONNECT || asks_for_echo(&head) {
        let message = "a service takes no CONNECT, and no TRACE, which would give its headers back";
        return Err(ApiError::new(Reason::GatewayForbidden, message));
    }
    let upgrade = prepare(&mut head);
    let is_the_frontends = |name: &&HeaderName| {
        let name = as_servers_read(name);
        let mut set = service.headers.keys().map(as_servers_read);
        REROUTING.contains(&&*name) || set.any(|it| it == name)
    };
    let dropped: Vec<_> = head
        .headers
        .keys()
        .filter(is_the_frontends)
        .cloned()
        .collect();
    for name in dropped {
        head.headers.remove(name);
    }
    head.headers.extend(service.headers.clone());
    let mut request = service
        .client
        .request(head.method, url)
        .headers(head.headers);
    if !body.is_end_stream() {
        request = request.body(reqwest::Body::wrap_stream(body.into_data_stream()));
    }
    let answer = request.send().await.map_err(|error| {
        // The address is the operator's business, and so is the cause, which may hold it.
        let error = anyhow::Error::from(error.without_url());
        tracing::warn!(
            service = audit.gateway.get(),
            error = format!("{error:#}"),
            "a service gave no answer"
        );
        ApiError::new(
            Reason::UpstreamFailed,
            "the service gave no answer; the frontend's log has the cause",
        )
    })?;
    let answer = Response::<reqwest::Body>::from(answer).map(Body::new);
    finish(answer, upgrade, audit, limits)
}

pub(super) async fn to_host(
    tcp: TcpStream,
    target: &Target,
    mut head: Parts,
    body: Body,
    audit: &Arc<Audit>,
    limits: &Limits,
) -> Result<Relayed, ApiError> {
    let failed = |cause: hyper::Error| {
        let message = format!("{target} gave no HTTP answer: {cause}");
        ApiError::new(Reason::UpstreamFailed, message)
    };
    let upgrade = prepare(&mut head);
    // What was checked, whatever the request's own header said.
    let host = match target.port {
        80 => target.host.to_string(),
        _ => target.to_string(),
    };
    head.headers
        .insert(HOST, host.try_into().map_err(ApiError::internal)?);
    let query = head.uri.query().map(|it| format!("?{it}"));
    let path = format!("{}{}", head.uri.path(), query.unwrap_or_default());
    head.uri = Uri::try_from(path).map_err(ApiError::internal)?;
    head.version = Version::HTTP_11;
    let handshake = http1::Builder::new()
        .max_buf_size(4 * MAX_HEAD_SIZE)
        .handshake(TokioIo::new(tcp));
    let (mut sender, connection) = handshake.await.map_err(failed)?;
    // It ends when the answer has been read or dropped.
    tokio::spawn(connection.with_upgrades());
    let answer = sender.send_request(Request::from_parts(head, body)).await;
    finish(
        answer.map_err(failed)?.map(Body::new),
        upgrade,
        audit,
        limits,
    )
}

pub(super) fn tunnel_to(
    tcp: TcpStream,
    mut head: Parts,
    audit: &Arc<Audit>,
    limits: &Limits,
) -> Relayed {
    let (inner, audit) = (head.extensions.remove::<OnUpgrade>(), audit.clone());
    let stall_timeout = limits.stall_timeout;
    let tunnel = inner.map(|inner| {
        let joined = inner
            .and_then(move |inner| join(TokioIo::new(inner), tcp, audit, stall_timeout).map(Ok));
        joined.map(drop).boxed()
    });
    Relayed {
        response: StatusCode::OK.into_response(),
        tunnel,
    }
}

/// CGI and what descends from it cannot tell `_` from `-` in a header's name.
fn as_servers_read(name: &HeaderName) -> String {
    name.as_str().replace('_', "-")
}

fn asks_for_echo(head: &Parts) -> bool {
    let overrides = head.headers.iter();
    let mut methods = overrides
        .filter(|(name, _)| METHOD_OVERRIDES.contains(&&*as_servers_read(name)))
        .map(|(_, it)| it.as_bytes())
        .chain([head.method.as_str().as_bytes()]);
    methods.any(|it| it.eq_ignore_ascii_case(b"TRACE") || it.eq_ignore_ascii_case(b"TRACK"))
}

/// Takes out what was about the sandbox's own connection. Gives that, if it is to become a WebSocket.
fn prepare(head: &mut Parts) -> Option<OnUpgrade> {
    let upgrade = head.extensions.remove::<OnUpgrade>();
    let upgrade = upgrade.filter(|_| websocket::is_asked_for(&head.headers));
    let is_chunked = head.headers.contains_key(TRANSFER_ENCODING);
    for_next_hop(&mut head.headers, upgrade.is_some());
    if is_chunked {
        // Without it, hyper sends no body of unknown length with a `GET`.
        let chunked = HeaderValue::from_static("chunked");
        head.headers.insert(TRANSFER_ENCODING, chunked);
    }
    head.headers.remove(HOST);
    head.headers.remove(EXPECT);
    upgrade
}

fn finish(
    mut answer: Response,
    inner: Option<OnUpgrade>,
    audit: &Arc<Audit>,
    limits: &Limits,
) -> Result<Relayed, ApiError> {
    let has_switched = answer.status() == StatusCode::SWITCHING_PROTOCOLS;
    let mut headers: HeaderMap = std::mem::take(answer.headers_mut());
    for_next_hop(&mut headers, has_switched);
    let tunnel = match (has_switched, inner) {
        (false, _) => None,
        (true, Some(inner)) => {
            let both = try_join(inner, hyper::upgrade::on(&mut answer));
            let (audit, stall_timeout) = (audit.clone(), limits.stall_timeout);
            let joined = both.and_then(move |(inner, outer)| {
                join(
                    TokioIo::new(inner),
                    TokioIo::new(outer),
                    audit,
                    stall_timeout,
                )
                .map(Ok)
            });
            Some(joined.map(drop).boxed())
        }
        (true, None) => {
            let message = "the server switched protocols unasked";
            return Err(ApiError::new(Reason::UpstreamFailed, message));
        }
    };
    let status = answer.status();
    let mut response = Response::new(answer.into_body());
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(Relayed { response, tunnel })
}

/// Copies both ways until both have ended. Once one has, the other may be silent for `stall_timeout`.
async fn join(
    inner: impl AsyncRead + AsyncWrite,
    outer: impl AsyncRead + AsyncWrite,
    audit: Arc<Audit>,
    stall_timeout: Duration,
) {
    let ((from_sandbox, to_sandbox), (from_host, to_host)) = (split(inner), split(outer));
    let both = try_join(
        copy(from_sandbox, to_host, audit.received()),
        copy(from_host, to_sandbox, audit.sent()),
    );
    let stalled = async {
        let mut half_closed_at = None;
        loop {
            sleep(stall_timeout).await;
            let tallies = [audit.received(), audit.sent()];
            let moved = tallies.map(|tally| tally.bytes());
            if half_closed_at == Some(moved) {
                return;
            }
            half_closed_at = tallies.iter().any(|it| it.has_ended()).then_some(moved);
        }
    };
    tokio::select! {
        _ = both => {}
        () = stalled => {}
    }
}

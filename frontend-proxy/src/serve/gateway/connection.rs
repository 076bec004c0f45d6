//! One connection from a program in a sandbox.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use http::header::CONNECTION;
use http::request::Parts;
use http::uri::Scheme;
use http::{HeaderValue, Method, Request, Uri};
use hyper::body::Incoming;
use hyper::service::service_fn;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;
use towline_shared::api::listeners::Waiting;
use towline_shared::text::one_line;
use towline_shared::{ApiError, Reason, server};

use super::Source;
use super::relay::{self, Relayed};
use crate::gateway::{Grant, Reach, Rules, Service, Target, connect};
use crate::metrics::RouteName;
use crate::sandbox::Place;
use crate::serve::audit::{Audit, Counted};

/// Of what a sandbox says, in an error or an audit line.
const MAX_QUOTED: usize = 300;

/// How long a frontend that is stopping waits for a new connection's request.
const FIRST_REQUEST: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    source: Arc<Source>,
    /// The listener that it came to, by the executor's word. `None` is the proxy.
    service: Option<String>,
    place: Result<Place, ApiError>,
    has_had_request: AtomicBool,
    /// Where its latest request goes, unless that was refused.
    destination: Mutex<Option<Destination>>,
    /// Whether that is a host which it may reach at any address.
    is_unrestricted: AtomicBool,
    /// What carries its bytes once it has stopped being HTTP.
    tunnel: Mutex<Option<BoxFuture<'static, ()>>>,
}

#[derive(Clone)]
enum Destination {
    Service(String),
    Host(Target),
}

enum Permission {
    Service(Arc<Service>),
    Host(Target, Reach),
}

impl Connection {
    /// Until it ends, or its destination is no longer allowed.
    pub(super) async fn serve(
        source: Arc<Source>,
        waiting: Waiting,
        place: Result<Place, ApiError>,
        counted: TaskTrackerToken,
    ) {
        let gateway = source.door.gateway.clone();
        let mut changes = gateway.registry.gateway_changes();
        let sandbox = gateway.sandbox(source.instance);
        let Ok(stream) = sandbox.holding(place.clone().ok()).accept(&waiting).await else {
            return;
        };
        let connection = &Self {
            source,
            service: waiting.service,
            place,
            has_had_request: AtomicBool::new(false),
            destination: Mutex::default(),
            is_unrestricted: AtomicBool::new(false),
            tunnel: Mutex::default(),
        };
        let (asked, closing) = (&Notify::new(), CancellationToken::new());
        let close_when_stopping = async {
            connection.source.door.stopping.cancelled().await;
            let _ = timeout(FIRST_REQUEST, asked.notified()).await;
            closing.cancel();
            std::future::pending::<Infallible>().await
        };
        let serve = async {
            let service = service_fn(|request| async move {
                asked.notify_one();
                Ok::<_, Infallible>(connection.answer(request).await)
            });
            let timeout = Some(connection.source.door.limits.header_timeout);
            server::serve(stream, service, server::Buffer::Large, timeout, &closing).await;
            drop(counted);
            let tunnel = connection.tunnel.lock().take();
            if let Some(tunnel) = tunnel {
                tunnel.await;
            }
        };
        let withdrawn = async {
            loop {
                // One that is stalled both ways would not notice that its instance has been deleted.
                let period = connection.source.door.limits.stall_timeout;
                let _ = timeout(period, changes.of(connection.source.instance)).await;
                let grant = connection.source.grant().await;
                if !grant.is_ok_and(|grant| connection.may_go_on(&gateway.rules(), &grant)) {
                    return;
                }
            }
        };
        tokio::select! {
            () = serve => {}
            () = withdrawn => {}
            never = close_when_stopping => match never {},
        }
    }

    fn may_go_on(&self, rules: &Rules, grant: &Grant) -> bool {
        let destination = self.destination.lock().clone();
        destination.is_none_or(|to| match to.permission(rules, grant) {
            Ok(Permission::Host(_, Reach::Public)) => !self.is_unrestricted.load(Relaxed),
            permission => permission.is_ok(),
        })
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<Counted<Body>> {
        let (head, body) = request.into_parts();
        let (audit, body) = Audit::begin(&head, body, self.source.peer);
        let _ = audit.caller.set(self.source.payer.clone());
        let _ = audit.instance.set(self.source.instance);
        let _ = audit.route.set(RouteName::GATEWAY);
        let mut response = match self.relay(head, body, &audit).await {
            Ok(Relayed { response, tunnel }) => {
                *self.tunnel.lock() = tunnel;
                response
            }
            Err(error) => {
                *self.destination.lock() = None;
                relay::refusal(error).into_response()
            }
        };
        if self.place.is_err() {
            // It is held to no rate, so it gets one answer.
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(CONNECTION, close);
        }
        audit.attach(response)
    }

    async fn relay(
        &self,
        head: Parts,
        body: Body,
        audit: &Arc<Audit>,
    ) -> Result<Relayed, ApiError> {
        let destination = self.destination_of(&head);
        if let Ok(destination) = &destination {
            let _ = audit.gateway.set(destination.name());
        }
        let place = self.place.as_ref().map_err(ApiError::clone)?;
        *self.destination.lock() = None;
        // The connection has paid for one request.
        if self.has_had_request.swap(true, Relaxed) {
            place.allowance.pace().await;
        }
        let (destination, source) = (destination?, &self.source);
        let (gateway, limits) = (&source.door.gateway, &source.door.limits);
        // Before the grant is read, so that no change falls between the two.
        *self.destination.lock() = Some(destination.clone());
        self.is_unrestricted.store(false, Relaxed);
        let grant = source.grant().await?;
        match destination.permission(&gateway.rules(), &grant)? {
            Permission::Service(service) => {
                relay::to_service(&service, head, body, audit, limits).await
            }
            Permission::Host(target, reach) => {
                self.is_unrestricted.store(reach == Reach::Any, Relaxed);
                let tcp = connect(&target, reach, &place.allowance).await?;
                match head.method {
                    Method::CONNECT => Ok(relay::tunnel_to(tcp, head, audit, limits)),
                    _ => relay::to_host(tcp, &target, head, body, audit, limits).await,
                }
            }
        }
    }

    fn destination_of(&self, head: &Parts) -> Result<Destination, ApiError> {
        if let Some(name) = &self.service {
            return Ok(Destination::Service(one_line(name, MAX_QUOTED)));
        }
        let uri = &head.uri;
        let port = match (&head.method, uri.scheme()) {
            (&Method::CONNECT, None) => uri.port_u16(),
            (&Method::CONNECT, Some(_)) => None,
            (_, Some(scheme)) if *scheme == Scheme::HTTP => http_port(uri),
            _ => None,
        };
        let target = port.and_then(|port| Target::new(uri.host()?, port));
        target.map(Destination::Host).ok_or_else(|| {
            let asked = one_line(&uri.to_string(), MAX_QUOTED);
            let message =
                format!("a proxy takes an http:// URL, or CONNECT with HOST:PORT, and not {asked}");
            ApiError::new(Reason::InvalidParameter, message)
        })
    }
}

/// `None` if what stands in its place is not a port.
fn http_port(uri: &Uri) -> Option<u16> {
    let authority = uri.authority()?;
    let has_none = authority
        .as_str()
        .trim_end_matches(':')
        .ends_with(authority.host());
    authority.port_u16().or(has_none.then_some(80))
}

impl Destination {
    fn permission(self, rules: &Rules, grant: &Grant) -> Result<Permission, ApiError> {
        match self {
            Self::Service(name) => rules.service(grant, &name).map(Permission::Service),
            Self::Host(target) => {
                let reach = rules.reach(grant, &target)?;
                Ok(Permission::Host(target, reach))
            }
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Service(name) => name.clone(),
            Self::Host(target) => target.to_string(),
        }
    }
}

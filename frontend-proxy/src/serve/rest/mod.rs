//! The HTTP API: a request finds its route, shows its right to it, and is answered or passed on.

mod audit;
mod bodies;
mod conditions;
mod connection;
mod errand;
mod fields;
mod file_headers;
mod forward;
mod health;
mod http2;
mod instances;
mod join_keys;
mod options;
mod ports;
mod reply;
mod resume;
mod router;
mod routes;
mod splice;
mod ssh_keys;
mod stalls;
mod tokens;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::Request;
use http::request::Parts;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towline_shared::{ApiError, InstanceId, TunnelAddress};

use self::audit::{Audit, Counted, Received};
use self::router::Router;
use self::routes::{Action, Rule};
use crate::auth::{Caller, Gate};
use crate::cors::Cors;
use crate::fleet::{self, Fleet};
use crate::phases::Phases;
use crate::serve::ssh;
use crate::settings::Limits;
use crate::tls::Tls;
use crate::tunnels::Admission;

pub(crate) struct Api {
    router: Router,
    cors: Cors,
    advertised: Option<TunnelAddress>,
    gate: Gate,
    fleet: Arc<Fleet>,
    ssh_keys: ssh::Keys,
    admission: Arc<Admission>,
    limits: Limits,
    tls: Option<Arc<Tls>>,
    unready: CancellationToken,
    stop: CancellationToken,
    websockets: TaskTracker,
}

/// A request whose caller has the scope for its route.
struct Call {
    api: Arc<Api>,
    caller: Arc<Caller>,
    instance: Option<InstanceId>,
    audit: Arc<Audit>,
    head: Parts,
    body: Body,
}

impl Api {
    pub(crate) fn new(
        gate: Gate,
        fleet: Arc<Fleet>,
        ssh_keys: ssh::Keys,
        admission: Arc<Admission>,
        limits: Limits,
        tls: Option<Arc<Tls>>,
        phases: &Phases,
    ) -> Self {
        Self {
            router: Router::new(),
            cors: Cors::default(),
            advertised: None,
            gate,
            fleet,
            ssh_keys,
            admission,
            limits,
            tls,
            unready: phases.unready.clone(),
            stop: phases.closing.clone(),
            websockets: TaskTracker::new(),
        }
    }

    pub(crate) fn with_cors(self, cors: Cors) -> Self {
        Self { cors, ..self }
    }

    pub(crate) fn advertised_as(self, advertised: Option<TunnelAddress>) -> Self {
        Self { advertised, ..self }
    }

    pub(crate) async fn websockets_ended(&self) {
        self.websockets.close();
        self.websockets.wait().await;
    }

    async fn answer<B: Received>(
        self: Arc<Self>,
        request: Request<B>,
        peer: SocketAddr,
    ) -> Result<Response<Counted<Body>>, Infallible> {
        let (head, body) = request.into_parts();
        let (audit, body) = Audit::begin(&head, body, peer);
        let origin = self.cors.allowed(&head.headers);
        let mut response = match self.cors.preflight(&head) {
            Some(response) => response,
            None => self
                .clone()
                .dispatch(head, body, &audit)
                .await
                .into_response(),
        };
        self.cors.share(origin, response.headers_mut());
        Ok(audit.attach(response))
    }

    async fn dispatch(
        self: Arc<Self>,
        head: Parts,
        body: Body,
        audit: &Arc<Audit>,
    ) -> Result<Response, ApiError> {
        let (route, named) = self.router.find(&head.method, head.uri.path())?;
        let _ = audit.route.set(route.name());
        let (access, action) = match route.rule {
            Rule::Public(handler) => return Ok(handler(&self)),
            Rule::Tunnel => {
                return self
                    .admission
                    .clone()
                    .accept_websocket(head, audit.peer)
                    .await;
            }
            Rule::Guarded(access, action) => (access, action),
        };
        let instance = named.map(|id| id.parse().map_err(|_| fleet::not_found(id)));
        if let Some(Ok(id)) = instance {
            let _ = audit.instance.set(id);
        }
        let call = async {
            let caller = self
                .gate
                .identify(&head, route.takes_token_in_query(&head.headers))
                .await?;
            let _ = audit.caller.set(caller.clone());
            caller.require(access)?;
            let (instance, audit) = (instance.transpose()?, audit.clone());
            if route.counts_as_stream() {
                let _ = audit.slot.set(self.fleet.slot(&caller)?);
            }
            let body = match action {
                // Its server decides how long a request may be quiet.
                Action::Port(_) => body,
                _ => stalls::while_sent(body, self.limits.stall_timeout),
            };
            let call = Call {
                api: self,
                caller,
                instance,
                audit,
                head,
                body,
            };
            match action {
                Action::Local(handler) | Action::Port(handler) => handler(call).await,
                Action::Forward(feature) => forward::forward(call, route, feature).await,
            }
        };
        call.await.map_err(|error| route.shape(error))
    }
}

impl Call {
    /// The instance that the route's path names.
    fn instance(&self) -> Result<InstanceId, ApiError> {
        self.instance
            .ok_or_else(|| ApiError::internal("the route names no instance"))
    }
}

/// Goes on if the caller leaves, so that a change in the registry always reaches those whom it concerns.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, ApiError>> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::spawn(work).await?
}

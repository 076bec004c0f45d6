//! The routes to what listens in the sandbox.

mod copy;
mod http;
mod kept;
mod listeners;
mod metered;
mod tcp;

use std::time::Duration;

use axum::Router;
use towline_shared::api::ports::{LIST, PROXY, RAW_TCP, TCP};

use super::Serve;
use crate::ports;

pub(crate) fn routes(ping_interval: Duration) -> Router {
    Router::new()
        .serve_blocking(&LIST, |()| ports::list())
        .serve(&PROXY, http::proxy)
        .with_state(kept::Kept::default())
        .serve(&TCP, tcp::in_websocket)
        .serve(&RAW_TCP, tcp::raw)
        .with_state(ping_interval)
        .merge(listeners::routes())
}

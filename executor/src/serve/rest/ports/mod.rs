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

use crate::ports;
use crate::serve::Handlers;

pub(crate) fn routes(ping_interval: Duration) -> Router {
    Handlers::with(kept::Kept::default())
        .serve_blocking(&LIST, |()| ports::list())
        .serve(&PROXY, http::proxy)
        .then_with(ping_interval)
        .serve(&TCP, tcp::in_websocket)
        .serve(&RAW_TCP, tcp::raw)
        .finish()
        .merge(listeners::routes())
}

//! The routes for connections that begin in the sandbox.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use http::Uri;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio_util::either::Either;
use towline_shared::api::Success;
use towline_shared::api::gateway::CONFIGURE;
use towline_shared::api::listeners::{ACCEPT, LISTEN, WATCH_GATEWAY};
use towline_shared::limits::MB;
use towline_shared::websocket::{Raw, RawUpgrade};
use towline_shared::{ApiError, Reason, body};

use super::copy::join;
use crate::gateway::Gateway;
use crate::ports::{Lobby, Notices};
use crate::serve::Handlers;

pub(super) fn routes() -> Router {
    let lobby = Lobby::new();
    let gateway = Arc::new(Gateway::new(&lobby));
    Handlers::with(lobby)
        .serve(&LISTEN, listen)
        .serve(&ACCEPT, accept)
        .then_with(gateway)
        .serve(&CONFIGURE, configure)
        .serve(&WATCH_GATEWAY, watch_gateway)
        .finish()
}

async fn listen(
    State(lobby): State<Arc<Lobby>>,
    uri: Uri,
    upgrade: RawUpgrade,
) -> Result<Response, ApiError> {
    let (group, listening) = lobby.listen(LISTEN.query(&uri)?).await?;
    Ok(upgrade.then(|mut stream| async move {
        if write_line(&mut stream, &listening).await.is_ok() {
            announce(&mut stream, group.notices()).await;
        }
        // The end of the stream tells the frontend that the address is free.
        group.close().await;
        let _ = stream.shutdown().await;
    }))
}

async fn watch_gateway(State(gateway): State<Arc<Gateway>>, upgrade: RawUpgrade) -> Response {
    upgrade.then(|mut stream| async move { announce(&mut stream, gateway.notices()).await })
}

async fn accept(
    State(lobby): State<Arc<Lobby>>,
    uri: Uri,
    upgrade: RawUpgrade,
) -> Result<Response, ApiError> {
    let taken = lobby.take(ACCEPT.query(&uri)?.connection);
    let mut connection =
        taken.ok_or_else(|| ApiError::new(Reason::PortClosed, "that connection does not wait"))?;
    Ok(upgrade.then(|mut stream| async move {
        if !join(&mut stream, &mut connection).await
            && let Either::Left(tcp) = connection
        {
            let _ = tcp.set_zero_linger();
        }
    }))
}

async fn configure(State(gateway): State<Arc<Gateway>>, json: Body) -> Result<Response, ApiError> {
    let json = body::read(json, MB).await?;
    gateway.configure(body::parse_json(&json)?).await?;
    Ok(CONFIGURE.respond(Success { success: true }))
}

/// Until the frontend ends the stream.
async fn announce(stream: &mut Raw, mut notices: Notices) {
    let (mut from, mut to) = split(stream);
    let write = async {
        while let Some(waiting) = notices.next().await
            && write_line(&mut to, &waiting).await.is_ok()
        {}
    };
    tokio::select! {
        () = write => {}
        _ = from.read_u8() => {}
    }
}

async fn write_line(
    stream: &mut (impl AsyncWrite + Unpin),
    notice: &impl Serialize,
) -> std::io::Result<()> {
    let mut line = serde_json::to_vec(notice)?;
    line.push(b'\n');
    stream.write_all(&line).await?;
    stream.flush().await
}

//! Raw TCP to a port. When one side breaks off, the other sees a failure and not an end.

use std::time::Duration;

use axum::extract::State;
use axum::response::Response;
use bytes::BytesMut;
use futures_util::{SinkExt, StreamExt};
use http::Uri;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_util::sync::CancellationToken;
use towline_shared::api::ports::{RAW_TCP, RawTcp, TCP};
use towline_shared::limits::LINGER;
use towline_shared::process::{Control, Frame, MAX_FRAME};
use towline_shared::units::show_size;
use towline_shared::websocket::{self, Piece, Raw, RawUpgrade, Upgrade};
use towline_shared::{ApiError, parse_port};

use super::copy::{COPY_SIZE, join};
use crate::ports::connect;
use crate::process::Arriving;
use crate::request::Segment;

/// For SSH's forwarding, which may name any host that the sandbox can reach.
pub(super) async fn raw(uri: Uri, upgrade: RawUpgrade) -> Result<Response, ApiError> {
    let RawTcp { host, port } = RAW_TCP.query(&uri)?;
    // Port 0 is refused as on the other routes.
    let mut tcp = connect(host.as_deref(), parse_port(&port.to_string())?).await?;
    Ok(upgrade.then(|mut connection| async move {
        if !join(&mut connection, &mut tcp).await {
            let _ = tcp.set_zero_linger();
        }
    }))
}

pub(super) async fn in_websocket(
    State(ping_interval): State<Duration>,
    Segment(port): Segment,
    uri: Uri,
    upgrade: Upgrade,
) -> Result<Response, ApiError> {
    let half_close = TCP.query(&uri)?.half_close;
    let tcp = connect(None, parse_port(&port)?).await?;
    Ok(upgrade.then(move |connection| relay(connection, tcp, half_close, ping_interval)))
}

/// The text frame `eof` ends the caller's direction. The port's end closes the socket, or with
/// `half_close` is sent as `eof` too.
async fn relay(connection: Raw, mut tcp: TcpStream, half_close: bool, ping_interval: Duration) {
    let socket = websocket::server_in_pieces(connection, MAX_FRAME).await;
    let (mut outlet, mut inlet) = socket.split();
    let (mut from_port, mut to_port) = tcp.split();
    let caller_is_done = CancellationToken::new();
    let inward = async {
        let mut text = None;
        loop {
            let piece = match inlet.next().await {
                Some(Ok(Message::Binary(piece))) => Piece::of(piece),
                Some(Ok(Message::Close(_))) => return Ok(()),
                Some(Ok(_)) => continue,
                Some(Err(Error::Capacity(_))) => {
                    let limit = show_size(MAX_FRAME as u64);
                    return Err(format!("a message is over the limit of {limit}"));
                }
                Some(Err(error)) => return Err(error.to_string()),
                None => return Err("the connection was lost".to_owned()),
            };
            if !piece.is_text {
                let written = to_port.write_all(&piece.bytes).await;
                written.map_err(|error| error.to_string())?;
                continue;
            }
            let mut message = text.take().unwrap_or_else(Arriving::new);
            let pushed = message.push(piece.bytes).await;
            pushed.map_err(|error| error.to_string())?;
            if !piece.is_last {
                text = Some(message);
                continue;
            }
            if !matches!(message.parse().await, Ok((Control::Eof, ..))) {
                return Err(r#"the only text frame is {"type":"eof"}"#.to_owned());
            }
            let _ = to_port.shutdown().await;
            caller_is_done.cancel();
        }
    };
    let outward = async {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(COPY_SIZE);
            let message = match timeout(ping_interval, from_port.read_buf(&mut buffer)).await {
                Err(_) => Frame::Ping.into_message(),
                Ok(Ok(0)) => break,
                Ok(read) => read
                    .map(|_| Message::Binary(buffer.split().freeze()))
                    .map_err(|error| error.to_string())?,
            };
            outlet
                .send(message)
                .await
                .map_err(|error| error.to_string())?;
        }
        let mut next = Frame::from(Control::Eof);
        while half_close
            && outlet.send(next.into_message()).await.is_ok()
            && timeout(ping_interval, caller_is_done.cancelled())
                .await
                .is_err()
        {
            next = Frame::Ping;
        }
        Ok(())
    };
    let outcome: Result<(), String> = tokio::select! {
        outcome = inward => outcome,
        outcome = outward => outcome,
    };
    let (code, reason) = match outcome {
        Ok(()) => (CloseCode::Normal, String::new()),
        Err(cause) => {
            let _ = tcp.set_zero_linger();
            (CloseCode::Error, websocket::close_reason(&cause).to_owned())
        }
    };
    drop(tcp);
    if let Ok(socket) = outlet.reunite(inlet) {
        let _ = timeout(
            LINGER,
            websocket::close(
                socket,
                CloseFrame {
                    code,
                    reason: reason.into(),
                },
            ),
        )
        .await;
    }
}

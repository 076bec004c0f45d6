//! A forwarded connection (`ssh -L`, `-D` or `-W`). It leaves from the sandbox.

use std::io;
use std::pin::pin;

use russh::server::ChannelOpenHandle;
use towline_shared::api::Scope;
use towline_shared::api::ports::{RAW_TCP, RawTcp};
use towline_shared::websocket::Raw;
use towline_shared::{ApiError, Reason, parse_port};

use super::channel::{Channel, Input, lost};
use crate::sandbox::Slot;

/// The longest DNS name.
const MAX_HOST: usize = 253;

pub(super) async fn run(
    channel: Channel,
    mut input: Input,
    opening: ChannelOpenHandle,
    host: String,
    port: u32,
) {
    let _ = channel.audit.kind.set("forward");
    let (stream, slot) = match connect(&channel, &host, port).await {
        Ok(opened) => opened,
        Err(error) => return channel.refuse(opening, error).await,
    };
    opening.accept().await;
    carry(&channel, &mut input, stream).await;
    drop(slot);
    // `ssh -W` waits for this, so it cannot be left to the client as a remote forward's is.
    // Without an EOF before it, this is the nearest that SSH has to a reset.
    let _ = channel.output.close().await;
}

pub(super) fn check_host(host: &str) -> Result<(), ApiError> {
    if host.len() > MAX_HOST {
        let message = format!("the host's name is longer than {MAX_HOST} bytes");
        return Err(ApiError::invalid_parameter(message));
    }
    Ok(())
}

/// For a forward to or from a path in the sandbox.
pub(super) fn no_unix_sockets() -> ApiError {
    let message = "a Unix socket in the sandbox cannot be forwarded; use a TCP port";
    ApiError::new(Reason::NotSupported, message)
}

async fn connect(
    channel: &Channel,
    host: &str,
    port: u32,
) -> Result<(Raw, Option<Slot>), ApiError> {
    check_host(host)?;
    let _ = channel.audit.target.set(format!("{host}:{port}"));
    channel.context.require(Scope::Ports)?;
    let (host, port) = (Some(host.to_owned()), parse_port(&port.to_string())?);
    channel.context.open(&RAW_TCP, &RawTcp { host, port }).await
}

/// Returns when both directions have ended, or the client has closed the channel. A break goes in
/// the audit line.
pub(super) async fn carry(channel: &Channel, input: &mut Input, stream: Raw) {
    let Err(cause) = copy_both_ways(channel, input, stream).await else {
        return;
    };
    channel.audit.fail(&match cause.kind() {
        io::ErrorKind::ConnectionReset => ApiError::new(
            Reason::PortFailed,
            "the connection was reset in the sandbox",
        ),
        _ => lost(cause),
    });
}

async fn copy_both_ways(channel: &Channel, input: &mut Input, stream: Raw) -> io::Result<()> {
    let (from, to) = tokio::io::split(stream);
    let mut outward = pin!(async {
        channel.copy_out(from).await?;
        channel.send_eof().await;
        io::Result::Ok(())
    });
    let received = {
        let mut inward = pin!(channel.copy_in(input, to));
        tokio::select! {
            sent = &mut outward => {
                sent?;
                return inward.await.map(drop);
            }
            received = &mut inward => received,
        }
    };
    match received {
        Ok(true) => tokio::select! {
            sent = outward => sent,
            () = channel.closed(input) => Ok(()),
        },
        Ok(false) => Ok(()),
        // A server that answers and closes without reading is still heard.
        Err(error) => outward.await.and(Err(error)),
    }
}

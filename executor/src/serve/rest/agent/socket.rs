//! The agent's WebSocket: its messages, its pings and its close.

use std::io::ErrorKind;
use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role};
use tokio_tungstenite::tungstenite::{Error, Message};
use towline_shared::api::agent::OutputOptions;
use towline_shared::limits::LINGER;
use towline_shared::websocket::{self, Raw};
use towline_shared::{ApiError, body};

use super::conversation::Conversation;
use super::metered::Metered;
use crate::agent::{Agent, error_fields};

pub(super) async fn serve(agent: Arc<Agent>, connection: Raw, options: OutputOptions) {
    let limit = agent.intake.budget.limit();
    let config = websocket::limited_to(limit as usize).read_buffer_size(16 * 1024);
    let open =
        |connection| WebSocketStream::from_raw_socket(connection, Role::Server, Some(config));
    let mut socket = open(Metered::new(connection, agent.intake.budget.clone())).await;
    let mut pings = interval_at(Instant::now() + agent.ping_interval, agent.ping_interval);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut conversation = Conversation::new(agent, options);
    loop {
        let reply = tokio::select! {
            message = socket.next() => match message {
                Some(Ok(message)) if !message.is_text() && !message.is_binary() => {
                    socket.get_mut().overlook(message.len());
                    continue;
                }
                Some(Ok(message)) => {
                    // A reader's buffer never shrinks, so an idle socket would keep its largest message.
                    if socket.get_ref().is_large() {
                        if !matches!(timeout(socket.get_ref().idle_timeout(), socket.flush()).await, Ok(Ok(()))) {
                            break;
                        }
                        socket = open(socket.into_inner()).await;
                    }
                    let message = socket.get_mut().settle(message.into_data());
                    match conversation.receive(message).await {
                        Ok(Some(reply)) => reply.to_string(),
                        Ok(None) => continue,
                        Err(error) => error_json(&error),
                    }
                }
                Some(Err(Error::Capacity(_))) => return refuse(socket, CloseCode::Size, &body::too_large(limit)).await,
                Some(Err(Error::Io(error))) if error.kind() == ErrorKind::TimedOut => {
                    return refuse(socket, CloseCode::Policy, &body::incomplete(error)).await;
                }
                Some(Err(_)) | None => break,
            },
            Some(event) = conversation.next_event() => match event.json.rope().fetch(0..u64::MAX).await {
                Ok(json) => String::from_utf8_lossy(&json).into_owned(),
                Err(_) => break,
            },
            _ = pings.tick() => json!({"type": "PING"}).to_string(),
        };
        let idle_timeout = socket.get_ref().idle_timeout();
        if !matches!(
            timeout(idle_timeout, socket.send(Message::text(reply))).await,
            Ok(Ok(()))
        ) {
            break;
        }
    }
    let _ = tokio::io::AsyncWriteExt::shutdown(socket.get_mut()).await;
}

/// Ends a socket in the middle of a message, which its client may have to finish before it reads.
async fn refuse(mut socket: WebSocketStream<Metered<Raw>>, code: CloseCode, error: &ApiError) {
    // Its share is given back before anything is waited for.
    drop(socket.get_mut().settle(Default::default()));
    let _ = socket.send(Message::text(error_json(error))).await;
    let _ = socket
        .close(Some(CloseFrame {
            code,
            reason: error.message().into(),
        }))
        .await;
    let mut connection = socket.into_inner().into_inner();
    let _ = tokio::io::AsyncWriteExt::shutdown(&mut connection).await;
    let _ = timeout(
        LINGER,
        tokio::io::copy(&mut connection, &mut tokio::io::sink()),
    )
    .await;
}

fn error_json(error: &ApiError) -> String {
    Value::Object(error_fields(error.clone())).to_string()
}

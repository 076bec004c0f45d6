//! The agent's WebSocket: its messages, its pings and its close.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde_json::json;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};
use towline_shared::ApiError;
use towline_shared::api::agent::OutputOptions;
use towline_shared::limits::LINGER;
use towline_shared::websocket::{Raw, close_reason};

use super::conversation::Conversation;
use super::frames::{Fault, Reader, Received, send};
use crate::agent::text::{Json, Rope};
use crate::agent::{Agent, error_event};

const TEXT: OpCode = OpCode::Data(Data::Text);
const PONG: OpCode = OpCode::Control(Control::Pong);
const CLOSE: OpCode = OpCode::Control(Control::Close);

pub(super) async fn serve(agent: Arc<Agent>, connection: Raw, options: OutputOptions) {
    let (mut reader, mut writer) = tokio::io::split(connection);
    let refusal = talk(&agent, &mut reader, &mut writer, options).await;
    if let Some(error) = &refusal {
        let _ = send(&mut writer, TEXT, error_event(error.clone())).await;
        let _ = send(&mut writer, CLOSE, close_payload(error)).await;
    }
    let _ = writer.shutdown().await;
    // A client may have to finish its message before it reads.
    if refusal.is_some() {
        let _ = timeout(LINGER, tokio::io::copy(&mut reader, &mut tokio::io::sink())).await;
    }
}

/// Returns the error if it ends by refusing a message that is under way.
async fn talk(
    agent: &Arc<Agent>,
    reader: &mut ReadHalf<Raw>,
    writer: &mut WriteHalf<Raw>,
    options: OutputOptions,
) -> Option<ApiError> {
    let mut reader = Reader::new(reader, &agent.intake).await;
    // A stream keeps its place in a message while anything else is done.
    let mut received = pin!(stream::unfold(&mut reader, |reader| async move {
        Some((reader.next().await, reader))
    }));
    let mut pings = interval_at(Instant::now() + agent.ping_interval, agent.ping_interval);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut conversation = Conversation::new(agent.clone(), options);
    loop {
        let (kind, reply): (_, Rope) = tokio::select! {
            received = received.next() => match received? {
                Ok(Received::Message(message)) => match conversation.receive(message).await {
                    Ok(Some(reply)) => (TEXT, Json::of(reply).into()),
                    Ok(None) => continue,
                    Err(error) => (TEXT, error_event(error).into()),
                },
                Ok(Received::Ping(payload)) => (PONG, payload.into()),
                Ok(Received::Close(code)) => (CLOSE, code.into()),
                Err(Fault::Refused(error)) => return Some(error),
                Err(Fault::Broken) => return None,
            },
            Some(event) = conversation.next_event() => (TEXT, event.json.into()),
            _ = pings.tick() => (TEXT, Json::of(json!({"type": "PING"})).into()),
        };
        if send(writer, kind, reply).await.is_err() || kind == CLOSE {
            return None;
        }
    }
}

fn close_payload(error: &ApiError) -> Bytes {
    let code = match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => CloseCode::Size,
        status if status.is_server_error() => CloseCode::Error,
        _ => CloseCode::Policy,
    };
    let (code, reason) = (u16::from(code).to_be_bytes(), close_reason(error.message()));
    [&code, reason.as_bytes()].concat().into()
}

//! The agent's WebSocket, in ConnectOnion's dialect. It watches one turn at a time.

use std::io::ErrorKind;
use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role};
use tokio_tungstenite::tungstenite::{Error, Message};
use towline_shared::limits::LINGER;
use towline_shared::websocket::{self, Raw};
use towline_shared::{ApiError, Reason, body};

use super::Agent;
use super::input::{Held, Metered, signature};
use super::session::SessionId;
use super::turn::{Event, Turn, Watcher, error_fields, event_number, no_question};

/// What any message may say, beside the fields of an input.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Command {
    r#type: String,
    session_id: Option<SessionId>,
    session: Option<Named>,
    last_msg_id: Value,
    request_id: Value,
    answer: Value,
    payload: Option<Box<Command>>,
}

#[derive(Deserialize)]
struct Named {
    session_id: Option<SessionId>,
}

struct Conversation {
    agent: Arc<Agent>,
    session_id: Option<SessionId>,
    watcher: Option<Watcher>,
}

pub(super) async fn serve(agent: Arc<Agent>, connection: Raw) {
    let limit = agent.intake.max_size();
    let config = websocket::limited_to(limit as usize).read_buffer_size(16 * 1024);
    let open =
        |connection| WebSocketStream::from_raw_socket(connection, Role::Server, Some(config));
    let mut socket = open(agent.intake.meter(connection)).await;
    let mut pings = interval_at(Instant::now() + agent.ping_interval, agent.ping_interval);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut conversation = Conversation {
        agent,
        session_id: None,
        watcher: None,
    };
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
                        if !matches!(timeout(socket.get_ref().patience(), socket.flush()).await, Ok(Ok(()))) {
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
            Some(event) = conversation.next_event() => event.json.to_string(),
            _ = pings.tick() => json!({"type": "PING"}).to_string(),
        };
        let patience = socket.get_ref().patience();
        if !matches!(
            timeout(patience, socket.send(Message::text(reply))).await,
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

impl Conversation {
    async fn next_event(&mut self) -> Option<Event> {
        self.watcher.as_mut()?.next().await
    }

    async fn receive(&mut self, message: Held) -> Result<Option<Value>, ApiError> {
        let parse = move || Command::parse(&message).map(|command| (command, message));
        let (command, message) = spawn_blocking(parse).await??;
        match &*command.r#type {
            "CONNECT" => return self.connect(command).await.map(Some),
            "INPUT" => self.input(message).await?,
            "ASK_USER_RESPONSE" => self
                .turn()
                .ok_or_else(no_question)?
                .answer(event_number(&command.request_id), command.answer)?,
            "INTERRUPT" => self
                .turn()
                .into_iter()
                .for_each(|turn| turn.cancel.cancel()),
            "PONG" => {}
            other => {
                let other: String = other.chars().take(64).collect();
                let message = format!(
                    "unknown message type {other:?}: expected CONNECT, INPUT, ASK_USER_RESPONSE, INTERRUPT or PONG"
                );
                return Err(ApiError::new(Reason::UnknownMessage, message));
            }
        }
        Ok(None)
    }

    async fn connect(&mut self, command: Command) -> Result<Value, ApiError> {
        let (id, turn) = match command.session_id.or(self.session_id.clone()) {
            Some(id) => (id.clone(), self.agent.latest_turn(&id).await?),
            None => (SessionId::random(), None),
        };
        let status = match &turn {
            None => "new",
            Some(turn) if turn.is_running() => "running",
            Some(_) => "connected",
        };
        // A client that connects for its next turn would take the last one's result for the answer.
        let seen = event_number(&command.last_msg_id);
        let missed = turn.filter(|turn| seen.is_some() || !turn.end_was_sent());
        self.watcher = missed.map(|turn| turn.watch(seen));
        let connected = json!({"type": "CONNECTED", "session_id": id, "status": status});
        self.session_id = Some(id);
        Ok(connected)
    }

    async fn input(&mut self, message: Held) -> Result<(), ApiError> {
        self.agent.check_configured()?;
        let mut draft = self.agent.intake.read_json(message).await?;
        draft.session_id = draft.session_id.take().or(self.session_id.clone());
        if self.watcher.as_ref().is_some_and(|watcher| {
            watcher.turn().is_running()
                && Some(&watcher.turn().session_id) != draft.session_id.as_ref()
        }) {
            let message = "this socket is watching a turn of another session; wait for it, or open another socket";
            return Err(ApiError::new(Reason::SessionBusy, message));
        }
        let turn = self.agent.start(draft, None, true).await?;
        self.session_id = Some(turn.session_id.clone());
        self.watcher = Some(turn.watch(None));
        Ok(())
    }

    fn turn(&self) -> Option<Arc<Turn>> {
        self.agent.turns.find(self.session_id.as_ref()?)
    }
}

impl Command {
    /// With what stands in `payload` in place of the top level's. Blocks for a large message.
    fn parse(message: &Held) -> Result<Self, ApiError> {
        let mut top: Self = body::parse_json(message.bytes())?;
        let mut payload = top.payload.take().unwrap_or_default();
        let kind = top.r#type.to_ascii_uppercase();
        // An input's signature is checked with the rest of it.
        if matches!(&*kind, "CONNECT" | "ASK_USER_RESPONSE" | "INTERRUPT") {
            signature::check(message.bytes())?;
        }
        let either = |inner: Value, outer| if inner.is_null() { outer } else { inner };
        Ok(Self {
            r#type: kind,
            session_id: payload.take_session_id().or(top.take_session_id()),
            last_msg_id: either(payload.last_msg_id, top.last_msg_id),
            request_id: either(payload.request_id, top.request_id),
            answer: either(payload.answer, top.answer),
            ..Self::default()
        })
    }

    fn take_session_id(&mut self) -> Option<SessionId> {
        self.session_id
            .take()
            .or(self.session.take().and_then(|session| session.session_id))
    }
}

fn error_json(error: &ApiError) -> String {
    Value::Object(error_fields(error)).to_string()
}

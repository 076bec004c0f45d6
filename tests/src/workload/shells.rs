//! Typing into `cat` and reading it back, by the `exec` WebSocket or attached to a process.

use std::time::{Duration, Instant};

use futures_util::{SinkExt, StreamExt};
use rand::prelude::*;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::client_async;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use super::client::{RETRY_PAUSE, field};
use super::versions::content;
use super::{Fact, Kind, Outcome, Worker};
use crate::KB;

const PIECES: usize = 8;
const TYPING_PAUSE: Duration = Duration::from_millis(80);

impl Worker {
    pub(super) async fn shell(&mut self) {
        let (began, key) = (Instant::now(), self.number());
        let mut typed = content(key);
        typed.truncate(16 * KB);
        // The timeout ends a process whose ID never reached its caller.
        let ledger = &self.shared.plan.ledger;
        let command = format!("echo {key} >> '{ledger}'; exec timeout 30 cat");
        let mut echo = Vec::new();
        let exit = if self.rng.random() {
            let start = json!({"type": "start", "command": command});
            self.converse("/exec", Some(start), &typed, &mut echo).await
        } else {
            self.attach(&command, &typed, &mut echo).await
        };
        let fact = Fact::Shell {
            kind: Kind::Shell,
            key,
            outcome: match exit {
                Some(0) => Outcome::Done,
                _ => Outcome::Unknown,
            },
            sent: typed.len(),
            echoed: echo.len(),
            is_faithful: typed.starts_with(&echo),
        };
        self.record(began, fact);
    }

    async fn attach(&mut self, command: &str, typed: &[u8], echo: &mut Vec<u8>) -> Option<i64> {
        let start = self.instance().call(Method::POST, "/processes");
        let started = self
            .send(start.json(json!({"command": command})), &[])
            .await;
        let process = format!("/processes/{}", field(&started.ok()?, "process_id"));
        let exit = self
            .converse(&format!("{process}/attach"), None, typed, echo)
            .await;
        for _ in 0..3 {
            let delete = self.instance().call(Method::DELETE, &process);
            match self.send(delete, &["process_not_found"]).await {
                Err(failure) if failure.reason != "process_not_found" => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                _ => break,
            }
        }
        exit
    }

    /// The exit code, or `None` if the socket failed or told of a loss.
    async fn converse(
        &mut self,
        route: &str,
        start: Option<Value>,
        typed: &[u8],
        echo: &mut Vec<u8>,
    ) -> Option<i64> {
        let request = self.instance().call(Method::GET, route).into_request();
        let request = request.build().unwrap();
        let mut url = request.url().clone();
        url.set_scheme("ws").unwrap();
        let mut upgrade = url.as_str().into_client_request().unwrap();
        upgrade.headers_mut().extend(request.headers().clone());
        let connection = TcpStream::connect(url.authority()).await.ok()?;
        let (mut keyboard, mut screen) = client_async(upgrade, connection).await.ok()?.0.split();

        let text = |json: Value| Message::from(json.to_string());
        let input = typed.chunks(typed.len().div_ceil(PIECES));
        let input = input.map(|piece| Message::from([&[0], piece].concat()));
        let messages = start.map(text).into_iter().chain(input);
        let messages: Vec<_> = messages.chain([text(json!({"type": "eof"}))]).collect();
        let type_in = async {
            for message in messages {
                // If the socket has failed, the reading half reports it.
                let _ = keyboard.send(message).await;
                tokio::time::sleep(TYPING_PAUSE).await;
            }
            std::future::pending().await
        };
        let watch = async {
            loop {
                match screen.next().await?.ok()? {
                    Message::Binary(frame) => echo.extend_from_slice(&frame[1..]),
                    Message::Text(json) => {
                        let control: Value = serde_json::from_str(&json).unwrap();
                        if control["type"] != "started" {
                            return control["returncode"].as_i64();
                        }
                    }
                    _ => {}
                }
            }
        };
        tokio::select! {
            exit = watch => exit,
            never = type_in => never,
        }
    }
}

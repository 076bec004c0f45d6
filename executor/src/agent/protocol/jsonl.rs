//! The `jsonl` protocol: the input as one line of JSON, and then events and answers as lines.

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use towline_shared::api::agent::Message;

use super::outgoing::{Inserts, Line};
use super::output::AgentOutput;
use super::{Job, Runner};
use crate::agent::session::Failure;
use crate::agent::turn::{Merged, Turn};

/// How long an agent that has given its result gets to tidy up and exit.
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// Answers that may wait for an agent to read them.
const MAX_UNREAD_ANSWERS: usize = 256;

/// The types of Towline's own messages, which a client would mistake an agent's for.
const RESERVED: [&str; 4] = ["output", "connected", "ping", "dropped"];

type PendingAnswer = BoxFuture<'static, Option<Value>>;

pub(super) async fn run(runner: &Runner, job: Job<'_>) -> Result<String, Failure> {
    let (mut output, mut stdin) = runner.spawn().await?;
    let first = first_line(&job, &job.messages().await);
    let (asked, mut answers) = mpsc::channel::<PendingAnswer>(MAX_UNREAD_ANSWERS);
    let feed = async move {
        let mut line = first;
        loop {
            match line.deliver(&mut stdin).await {
                Ok(true) => {}
                Ok(false) => break,
                Err(failure) => return failure,
            }
            // In the order of the questions, so that an agent needs no IDs.
            let Some(answer) = answers.recv().await else {
                break;
            };
            line = match answer.await {
                Some(answer) => json!({"type": "answer", "answer": answer}).into(),
                None => json!({"type": "answer", "answer": null, "declined": true}).into(),
            };
        }
        std::future::pending().await
    };
    let result = tokio::select! {
        result = listen(&mut output, job.turn, asked) => result?,
        failure = feed => return Err(failure),
    };
    tokio::spawn(tokio::time::timeout(EXIT_GRACE, async move {
        while let Ok(Some(_)) = output.chunk().await {}
    }));
    Ok(result)
}

fn first_line(Job { turn, input, .. }: &Job<'_>, history: &[Message]) -> Line {
    let mut inserts = Inserts::default();
    let images = input.images().map(|image| {
        format!(
            "data:{};base64,{}",
            image.mime_type,
            inserts.base64_of(image)
        )
    });
    let images: Vec<_> = images.collect();
    // Not through a `Value`, which would parse the whole history.
    #[derive(Serialize)]
    struct Messages<'a> {
        message: Message,
        history: &'a [Message],
    }

    let rest = Messages {
        message: input.as_message(&images),
        history,
    };
    let first = json!({
        "session_id": turn.session_id,
        "prompt": input.prompt,
        "images": images,
        "files": input.attachments,
        "from": input.signer,
    });
    inserts.into_line(&Merged { first, rest })
}

async fn listen(
    output: &mut AgentOutput,
    turn: &Turn,
    asked: mpsc::Sender<PendingAnswer>,
) -> Result<String, Failure> {
    while let Some(mut event) = output.object().await? {
        let Some(kind) = event
            .get("type")
            .and_then(Value::as_str)
            .map(str::to_ascii_lowercase)
        else {
            return Err(output.failure("printed an event that has no type"));
        };
        match &*kind {
            "result" => {
                return event.remove("result").map(into_text).ok_or_else(|| {
                    output.failure("printed a result event without the field result")
                });
            }
            "error" => {
                let message = event
                    .remove("message")
                    .or(event.remove("error"))
                    .map(into_text);
                return Err(output.failure(format_args!(
                    "reported an error ({})",
                    message.unwrap_or_default()
                )));
            }
            "ask_user" => asked
                .try_send(Box::pin(turn.ask(event)?))
                .map_err(|_| output.failure("asks questions but does not read the answers"))?,
            _ if RESERVED.contains(&&*kind) => {
                return Err(
                    output.failure(format_args!("printed an event of the reserved type {kind}"))
                );
            }
            _ => drop(turn.emit(event)?),
        }
    }
    Err(output.failure(r#"exited without printing {"type":"result"}"#))
}

/// A result that is not a string is given as its JSON.
fn into_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

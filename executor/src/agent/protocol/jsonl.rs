//! The `jsonl` protocol: the input as one line of JSON, and then events and answers as lines.

use std::io;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::sync::mpsc;
use towline_shared::api::agent::Attachment;

use super::outgoing::{base64_of, send_line};
use super::output::AgentOutput;
use super::{Job, Runner, shortened};
use crate::agent::message::typed;
use crate::agent::session::Failure;
use crate::agent::text::{Json, MaybeNode, Node, Object, Text};
use crate::agent::turn::Turn;
use crate::task;

/// How long an agent that has given its result gets to tidy up and exit.
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// Answers that may wait for an agent to read them.
const MAX_UNREAD_ANSWERS: usize = 256;

/// The types of Towline's own messages, which a client would mistake an agent's for.
const RESERVED: [&str; 4] = ["output", "connected", "ping", "dropped"];

type PendingAnswer = BoxFuture<'static, Option<Json>>;

/// What a line of the agent's means.
enum Line {
    Event(Object),
    /// The event, and apart from it what is asked.
    Question(Object, Json),
    Result(Text),
    /// What the agent did that fails its turn.
    Fault(String),
}

pub(super) async fn run(runner: &Runner, job: Job<'_>) -> Result<Text, Failure> {
    let (mut output, mut stdin) = runner.spawn().await?;
    let first = first_line(&job);
    let (asked, mut answers) = mpsc::channel::<PendingAnswer>(MAX_UNREAD_ANSWERS);
    let feed = async move {
        let mut line = first;
        loop {
            match send_line(line, &mut stdin).await {
                Ok(true) => {}
                Ok(false) => break,
                Err(failure) => return failure,
            }
            // In the order of the questions, so that an agent needs no IDs.
            let Some(answer) = answers.recv().await else {
                break;
            };
            line = match answer.await {
                Some(answer) => typed("answer").with("answer", answer).into(),
                None => Json::of(json!({"type": "answer", "answer": null, "declined": true})),
            };
        }
        std::future::pending().await
    };
    let result = tokio::select! {
        result = listen(&mut output, job.turn, asked) => result?,
        failure = feed => return Err(failure),
    };
    task::spawn(tokio::time::timeout(EXIT_GRACE, async move {
        while let Ok(Some(_)) = output.chunk().await {}
    }));
    Ok(result)
}

fn first_line(job: &Job<'_>) -> Json {
    let input = job.input;
    let url = |image: &Attachment| {
        Text::from(&*format!("data:{};base64,", image.mime_type)).then(base64_of(image))
    };
    let images: Vec<_> = input.images().map(url).collect();
    Object::of(json!({"session_id": job.turn.session_id}))
        .with("prompt", input.prompt.clone())
        .with("images", Json::array(images.clone()))
        .with("files", Json::of(&input.attachments))
        .with("from", Json::of(&input.signer))
        .with("message", input.as_message(&images))
        .with("history", job.past.history.to_json())
        .into()
}

async fn listen(
    output: &mut AgentOutput,
    turn: &Turn,
    asked: mpsc::Sender<PendingAnswer>,
) -> Result<Text, Failure> {
    while let Some(line) = output.object(interpret).await? {
        match line {
            Line::Event(event) => turn.emit(event).await?,
            Line::Question(event, question) => asked
                .try_send(Box::pin(turn.ask(event, question).await?))
                .map_err(|_| output.failure("asks questions but does not read the answers"))?,
            Line::Result(result) => return Ok(result),
            Line::Fault(what) => return Err(output.failure(what)),
        }
    }
    Err(output.failure(r#"exited without printing {"type":"result"}"#))
}

fn interpret(line: &Node) -> io::Result<Line> {
    let [kind, result, message, error, question, text] =
        line.members_named(["type", "result", "message", "error", "question", "text"])?;
    let Some(kind) = kind.string()?.map(|kind| kind.to_ascii_lowercase()) else {
        return Ok(Line::Fault("printed an event that has no type".to_owned()));
    };
    Ok(match (&*kind, result) {
        ("result", None) => Line::Fault("printed a result event without the field result".into()),
        ("result", result) => Line::Result(as_text(result)?),
        ("error", _) => {
            let message = as_text(message.or(error))?;
            let start = message.read_plain().next().transpose()?.unwrap_or_default();
            Line::Fault(format!(
                "reported an error ({})",
                shortened(&String::from_utf8_lossy(&start))
            ))
        }
        ("ask_user", _) => {
            let question = question.or(text).map(|it| it.json()).transpose()?;
            let event = line.without(&["id", "session_id", "question", "text"])?;
            Line::Question(event, question.into())
        }
        _ if RESERVED.contains(&&*kind) => {
            Line::Fault(format!("printed an event of the reserved type {kind}"))
        }
        _ => Line::Event(line.without(&["id", "session_id"])?),
    })
}

fn as_text(value: Option<Node>) -> io::Result<Text> {
    let value = value.filter(|value| !value.is_null());
    value.map_or(Ok(Text::default()), |value| value.as_text())
}

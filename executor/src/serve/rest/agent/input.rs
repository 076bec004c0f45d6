//! A request's body as an input.

use std::pin::pin;

use axum::body::Body;
use futures_util::{TryStreamExt, stream};
use http::HeaderMap;
use http_body::Body as _;
use towline_shared::limits::MB;
use towline_shared::{ApiError, Reason, body, parse_flag};

use crate::agent::text::{Rope, Text, TextSpool};
use crate::agent::{Draft, Incoming, Intake, Kind, cannot_hold};
use crate::multipart::{self, Form, Part};
use crate::utf8::Characters;

/// A form's prompt.
const MAX_TEXT: u64 = 16 * MB;

/// A form, or else JSON, whatever it is labelled as.
pub(super) async fn read(
    intake: &Intake,
    headers: &HeaderMap,
    body: Body,
) -> Result<Draft, ApiError> {
    if multipart::is_form(headers) {
        return read_form(intake, Form::new(headers, body, intake.max_size)?).await;
    }
    let json = receive(intake.incoming(), body).await?;
    intake.read_json(json).await
}

pub(super) async fn receive(incoming: Incoming, body: Body) -> Result<Rope, ApiError> {
    let declared = body.size_hint().lower();
    let chunks = body.into_data_stream().map_err(body::incomplete);
    incoming.read(declared, chunks).await
}

async fn read_form(intake: &Intake, mut form: Form) -> Result<Draft, ApiError> {
    let mut draft = intake.begin_streamed().await?;
    let (mut prompt, mut session_id, mut wants_changes) = (Text::default(), None, false);
    while let Some(part) = form.next().await? {
        let kind = match part.name() {
            "file" | "files" => Kind::File,
            "image" | "images" => Kind::Image,
            "prompt" => {
                prompt = read_text(part).await?;
                continue;
            }
            "session_id" => {
                let id = read_short(part).await?.map(TryInto::try_into).transpose();
                session_id = id.map_err(|cause| invalid(format!("session_id: {cause}")))?;
                continue;
            }
            "changes" => {
                let flag = read_short(part).await?;
                wants_changes = flag.map_or(Ok(false), |flag| parse_flag("changes", &flag))?;
                continue;
            }
            // Skipping these would pass a signature unchecked, or start a session other than the one meant.
            name @ ("from" | "signature" | "session") => {
                return Err(invalid(format!(
                    "the field {name} needs JSON; a form has prompt, session_id and file"
                )));
            }
            // Skipping it could lose an attachment without a word.
            name if part.file_name().is_some() => {
                return Err(invalid(format!(
                    "the field {name:?} holds a file; name that field file"
                )));
            }
            _ => {
                part.skip().await?;
                continue;
            }
        };
        let (file_name, mime_type) = (part.file_name().map(str::to_owned), part.mime_type());
        let content = stream::try_unfold(part, |mut part| async move {
            Ok(part.chunk().await?.map(|chunk| (chunk, part)))
        });
        draft.attach(kind, file_name, mime_type, content).await?;
    }
    let mut draft = draft.finish(prompt, session_id).await?;
    draft.wants_changes = wants_changes;
    Ok(draft)
}

/// The first chunk, which holds all of any ID or flag that is valid.
async fn read_short(part: Part) -> Result<Option<String>, ApiError> {
    let start = pin!(read_text(part).await?.plain()).try_next().await;
    Ok((start.map_err(cannot_hold)?).map(|text| String::from_utf8_lossy(&text).into_owned()))
}

async fn read_text(mut part: Part) -> Result<Text, ApiError> {
    let (mut text, mut characters, mut size) = (TextSpool::new(), Characters::default(), 0);
    while let Some(chunk) = part.chunk().await? {
        size += chunk.len() as u64;
        part.check_size(size, MAX_TEXT)?;
        let whole = String::from_utf8(characters.add(&chunk)).map_err(|_| part.not_utf8())?;
        text.push(&Text::from(&*whole)).await.map_err(cannot_hold)?;
    }
    match characters.finish().is_empty() {
        true => Ok(text.finish()),
        false => Err(part.not_utf8()),
    }
}

fn invalid(message: String) -> ApiError {
    ApiError::new(Reason::InvalidInput, message)
}

//! A request's body as an input.

use axum::body::Body;
use futures_util::{TryStreamExt, stream};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http_body::Body as _;
use towline_shared::limits::MB;
use towline_shared::{ApiError, Reason, body};

use crate::agent::{Draft, Intake, Kind};
use crate::multipart::Form;

/// A form's text is held in memory outside the budget.
const MAX_TEXT: u64 = 16 * MB;

/// A form, or else JSON, whatever it is labelled as.
pub(super) async fn read(
    intake: &Intake,
    headers: &HeaderMap,
    body: Body,
) -> Result<Draft, ApiError> {
    let content_type = headers
        .get(CONTENT_TYPE)
        .map(|value| value.as_bytes().to_ascii_lowercase());
    if content_type.is_some_and(|name| name.starts_with(b"multipart/")) {
        return read_form(intake, Form::new(headers, body, intake.budget.limit())?).await;
    }
    let size = body.size_hint().exact();
    let chunks = body.into_data_stream().map_err(body::incomplete);
    intake
        .read_json(intake.budget.read(size, chunks).await?)
        .await
}

async fn read_form(intake: &Intake, mut form: Form) -> Result<Draft, ApiError> {
    let mut draft = intake.begin_streamed().await?;
    let (mut prompt, mut session_id) = (String::new(), None);
    while let Some(part) = form.next().await? {
        let kind = match part.name() {
            "file" | "files" => Kind::File,
            "image" | "images" => Kind::Image,
            "prompt" => {
                prompt = part.text(MAX_TEXT).await?;
                continue;
            }
            "session_id" => {
                let id = Some(part.text(MAX_TEXT).await?).filter(|id| !id.is_empty());
                let id = id.map(TryInto::try_into).transpose();
                session_id = id.map_err(|cause| invalid(format!("session_id: {cause}")))?;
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
    draft.finish(prompt, session_id).await
}

fn invalid(message: String) -> ApiError {
    ApiError::new(Reason::InvalidInput, message)
}

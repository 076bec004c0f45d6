//! An input as JSON. Strings are borrowed from the body, so only one attachment at a time is ever
//! held decoded.

use std::borrow::Cow;

use data_url::{DataUrl, forgiving_base64};
use serde::Deserialize;
use towline_shared::{ApiError, body};

use super::draft::Draft;
use super::invalid;
use super::limits::Kind;
use super::name::SafeName;

#[derive(Default, Deserialize)]
struct Fields<'a> {
    prompt: Option<String>,
    #[serde(borrow)]
    images: Option<Vec<Text<'a>>>,
    #[serde(borrow)]
    files: Option<Vec<File<'a>>>,
    session: Option<Session>,
    #[serde(borrow)]
    payload: Option<Box<Fields<'a>>>,
}

#[derive(Deserialize)]
struct File<'a> {
    name: Option<String>,
    path: Option<String>,
    #[serde(borrow)]
    data: Text<'a>,
    mime_type: Option<String>,
}

#[derive(Deserialize)]
struct Session {
    session_id: Option<String>,
}

/// serde borrows a `Cow` only where it is a field of its own.
#[derive(Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Fills `draft` from `bytes`. Blocks.
pub(super) fn read(bytes: &[u8], mut draft: Draft) -> Result<Draft, ApiError> {
    let mut top: Fields = body::parse_json(bytes)?;
    let payload = top.payload.take().unwrap_or_default();
    let files = payload.files.or(top.files).unwrap_or_default();
    let images = payload.images.or(top.images).unwrap_or_default();
    draft.prompt = payload.prompt.or(top.prompt).unwrap_or_default();
    draft.session_id = payload
        .session
        .or(top.session)
        .and_then(|session| session.session_id);
    if draft.prompt.is_empty() {
        return Err(invalid("prompt is missing or empty"));
    }

    draft.limits.check_count(Kind::File, files.len())?;
    draft.limits.check_count(Kind::Image, images.len())?;
    for (index, file) in files.into_iter().enumerate() {
        let (content, url_type) = decode(&file.data.0, format_args!("files[{index}].data"))?;
        let name = SafeName::new(&file.name.or(file.path).unwrap_or_default());
        draft.attach(Kind::File, name, file.mime_type.or(url_type), &content)?;
    }
    for (index, image) in images.iter().enumerate() {
        let (content, url_type) = decode(&image.0, format_args!("images[{index}]"))?;
        let found = infer::get(&content).map(|kind| kind.extension());
        let said = url_type
            .as_deref()
            .and_then(|mime| mime.strip_prefix("image/")?.split('+').next());
        let name = SafeName::new(&format!("image.{}", found.or(said).unwrap_or("bin")));
        draft.attach(Kind::Image, name, url_type, &content)?;
    }
    Ok(draft)
}

/// The content of a data URL with its type, or of bare base64. Line breaks and missing padding
/// are forgiven, as browsers forgive them.
fn decode(data: &str, field: std::fmt::Arguments) -> Result<(Vec<u8>, Option<String>), ApiError> {
    let decoded = match DataUrl::process(data) {
        Ok(url) => {
            let mime = url.mime_type();
            let mime = format!("{}/{}", mime.type_, mime.subtype);
            url.decode_to_vec()
                .map(|(content, _)| (content, Some(mime)))
        }
        Err(_) => forgiving_base64::decode_to_vec(data.as_bytes()).map(|content| (content, None)),
    };
    decoded.map_err(|cause| {
        invalid(format!(
            "{field} is not a data URL or valid base64: {cause}"
        ))
    })
}

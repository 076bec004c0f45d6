//! An input as JSON. Strings are borrowed from the body, so only one attachment at a time is ever
//! held decoded.

use data_url::{DataUrl, forgiving_base64};
use towline_shared::api::agent::{History, Input, InputFields};
use towline_shared::{ApiError, body};

use super::draft::Draft;
use super::limits::Kind;
use super::name::SafeName;
use super::{invalid, signature};

/// The session, if anything is said of it. ConnectOnion's clients also name it beside `session`.
fn take_session(fields: &mut InputFields) -> Option<History> {
    let mut session = fields.session.take().unwrap_or_default();
    session.session_id = session.session_id.or(fields.session_id.take());
    (session.session_id.is_some() || session.messages.is_some()).then_some(session)
}

/// Fills `draft` from `bytes`. Blocks.
pub(super) fn read(bytes: &[u8], mut draft: Draft) -> Result<Draft, ApiError> {
    let Input(mut top) = body::parse_json(bytes)?;
    let signer = signature::check(bytes)?;
    let mut payload = top.payload.take().unwrap_or_default();
    let (outer, inner) = (take_session(&mut top), take_session(&mut payload));
    let is_all_signed = payload.prompt.is_some()
        && (payload.files.is_some() || top.files.as_ref().is_none_or(Vec::is_empty))
        && (payload.images.is_some() || top.images.as_ref().is_none_or(Vec::is_empty))
        && (inner.is_some() || outer.is_none());
    let files = payload.files.or(top.files).unwrap_or_default();
    let images = payload.images.or(top.images).unwrap_or_default();
    let session = inner.or(outer).unwrap_or_default();
    draft.signer = signer.filter(|_| is_all_signed);
    draft.prompt = payload.prompt.or(top.prompt).unwrap_or_default();
    (draft.session_id, draft.history) = (session.session_id, session.messages.unwrap_or_default());
    draft.check_prompt()?;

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
        if url_type.is_none() && !infer::is_image(&content) {
            return Err(invalid(format!(
                "images[{index}] is neither a data URL nor an image in base64"
            )));
        }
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

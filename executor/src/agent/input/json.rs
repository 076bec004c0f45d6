//! An input as JSON. Its attachments are decoded straight into their files. Everything here blocks.

use std::fmt::Arguments;
use std::io::{self, Write};

use towline_shared::ApiError;
use towline_shared::api::agent::{Input, InputFields, SessionId};

use super::draft::{self, Draft};
use super::encoded::{self, DecodeError};
use super::limits::Kind;
use super::name::SafeName;
use super::uploads::{Pending, SNIFF_SIZE, sniff};
use super::{Messages, cannot_hold, invalid, signature};
use crate::agent::text::{Document, MaybeNode, Node, Text};
use crate::files::{OnPath, Staged};
use crate::memory::Spool;

/// What the top level says, or `payload`.
#[derive(Default)]
struct Level {
    prompt: Option<Node>,
    files: Option<List>,
    images: Option<List>,
    /// If anything is said of it.
    session: Option<(Option<SessionId>, Option<Node>)>,
    payload: Option<Node>,
}

struct List {
    items: Node,
    count: usize,
}

/// An attachment in its file, unless it is too large.
struct Content {
    file: Staged,
    size: u64,
    start: Vec<u8>,
    url_type: Option<String>,
}

/// Fills `draft` from `json`.
pub(super) fn read(json: &Document, mut draft: Draft) -> Result<Draft, ApiError> {
    let Input(mut fields) = json.parse()?;
    let signer = signature::check(json)?;
    let inner = fields.payload.take();
    let inner_changes = inner.as_ref().and_then(|inner| inner.changes);
    draft.wants_changes = inner_changes.or(fields.changes) == Some(true);
    let top = Level::new(fields, json.root()).map_err(cannot_hold)?;
    let payload = match (inner, &top.payload) {
        (Some(fields), Some(payload)) => Level::new(*fields, payload).map_err(cannot_hold)?,
        _ => Level::default(),
    };
    let count = |list: &Option<List>| list.as_ref().map_or(0, |list| list.count);
    let is_all_signed = payload.prompt.is_some()
        && (payload.files.is_some() || count(&top.files) == 0)
        && (payload.images.is_some() || count(&top.images) == 0)
        && (payload.session.is_some() || top.session.is_none());
    let (files, images) = (payload.files.or(top.files), payload.images.or(top.images));
    let (session_id, messages) = payload.session.or(top.session).unwrap_or_default();
    (draft.signer, draft.session_id) = (signer.filter(|_| is_all_signed), session_id);
    if let Some(prompt) = payload.prompt.or(top.prompt) {
        draft.prompt = prompt.as_text().map_err(cannot_hold)?;
    }
    draft.check_prompt()?;

    draft.limits.check_count(Kind::File, count(&files))?;
    draft.limits.check_count(Kind::Image, count(&images))?;
    let items = |list: Option<List>| list.into_iter().flat_map(|list| list.items.items());
    for (index, file) in items(files).enumerate() {
        attach_file(&mut draft, index, &file.map_err(cannot_hold)?)?;
    }
    for (index, image) in items(images).enumerate() {
        attach_image(&mut draft, index, &image.map_err(cannot_hold)?)?;
    }
    if let Some(messages) = messages {
        draft.history = as_lines(&messages).map_err(cannot_hold)?;
    }
    Ok(draft)
}

impl Level {
    fn new(fields: InputFields, node: &Node) -> io::Result<Self> {
        let [prompt, files, images, session, payload] =
            node.fields(["prompt", "files", "images", "session", "payload"])?;
        let list = |(items, count)| List { items, count };
        // ConnectOnion's clients also name it beside `session`.
        let id = fields.session.and_then(|session| session.session_id);
        let id = id.or(fields.session_id);
        let [messages] = session.fields(["messages"])?;
        Ok(Self {
            prompt,
            files: files.zip(fields.files.map(|it| it.count)).map(list),
            images: images.zip(fields.images.map(|it| it.count)).map(list),
            session: (id.is_some() || messages.is_some()).then_some((id, messages)),
            payload,
        })
    }
}

fn as_lines(messages: &Node) -> io::Result<Messages> {
    let (mut lines, mut count) = (Spool::new(), 0);
    for message in messages.items() {
        message?.write_compact(&mut lines)?;
        lines.write_all(b"\n")?;
        count += 1;
    }
    let lines = lines.finish();
    Ok(Messages { lines, count })
}

fn attach_file(draft: &mut Draft, index: usize, file: &Node) -> Result<(), ApiError> {
    let fields = file.fields(["name", "path", "data", "mime_type"]);
    let [name, path, data, mime_type] = fields.map_err(cannot_hold)?;
    let data = data.ok_or_else(|| invalid(format!("files[{index}] is not an object")))?;
    let string = |node: Option<Node>| node.string().map_err(cannot_hold);
    let name = SafeName::new(&string(name.or(path))?.unwrap_or_default());
    let content = decode(
        draft,
        Kind::File,
        &data,
        format_args!("files[{index}].data"),
    )?;
    add(draft, Kind::File, name, string(mime_type)?, content)
}

fn attach_image(draft: &mut Draft, index: usize, image: &Node) -> Result<(), ApiError> {
    let content = decode(draft, Kind::Image, image, format_args!("images[{index}]"))?;
    let found = sniff(&content.start);
    let is_image = found.is_some_and(|kind| kind.matcher_type() == infer::MatcherType::Image);
    if content.url_type.is_none() && !is_image {
        return Err(invalid(format!(
            "images[{index}] is neither a data URL nor an image in base64"
        )));
    }
    let found = found.map(|kind| kind.extension());
    let said = content.url_type.as_deref();
    let said = said.and_then(|mime| mime.strip_prefix("image/")?.split('+').next());
    let name = SafeName::new(&format!("image.{}", found.or(said).unwrap_or("bin")));
    add(draft, Kind::Image, name, None, content)
}

fn decode(draft: &Draft, kind: Kind, data: &Node, field: Arguments) -> Result<Content, ApiError> {
    let (file, mut size, mut start) = (draft::stage(draft.directory())?, 0, Vec::new());
    let write = |bytes: &[u8]| {
        start.extend_from_slice(&bytes[..bytes.len().min(SNIFF_SIZE - start.len())]);
        size += bytes.len() as u64;
        // The rest is only counted, for the refusal.
        match size <= draft.limits.max_size(kind) {
            true => file.file().write_all(bytes),
            false => Ok(()),
        }
    };
    match encoded::decode(&Text::from_literal(data.raw()), write) {
        Ok(url_type) => Ok(Content {
            file,
            size,
            start,
            url_type,
        }),
        Err(DecodeError::Io(error)) => Err(error).on("write in", draft.directory()),
        Err(DecodeError::Invalid(cause)) => Err(invalid(format!(
            "{field} is not a data URL or valid base64: {cause}"
        ))),
    }
}

fn add(
    draft: &mut Draft,
    kind: Kind,
    name: SafeName,
    mime_type: Option<String>,
    content: Content,
) -> Result<(), ApiError> {
    let limits = draft.limits;
    limits.check_size(kind, &name.to_string(), content.size)?;
    draft.add(Pending {
        kind,
        name,
        mime_type: mime_type.or(content.url_type),
        file: content.file,
    });
    Ok(())
}

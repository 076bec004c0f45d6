//! A turn's input as the blocks of an ACP prompt.

use std::io;

use agent_client_protocol_schema::v1::{
    self as acp, ContentBlock, EmbeddedResourceResource as Contents,
};
use percent_encoding::{AsciiSet, utf8_percent_encode};
use serde_json::json;
use towline_shared::api::agent::Attachment;
use towline_shared::text::ESCAPED;

use super::peer::Peer;
use crate::agent::message::{text_part, typed};
use crate::agent::protocol::Job;
use crate::agent::protocol::outgoing::base64_of;
use crate::agent::session::Failure;
use crate::agent::text::{Document, Json, MaybeNode, Node, Object, Text, TextSpool};
use crate::task::spawn_blocking;
use crate::users::User;

/// The text attachments that go inside one prompt, in bytes. Gemini drops a link to a file that git
/// ignores, as it does every attachment.
const MAX_EMBEDDED: u64 = 128 * 1024;

pub(super) async fn build(
    job: &Job<'_>,
    peer: &Peer,
    knows_history: bool,
) -> Result<Json, Failure> {
    let takes = &peer.capabilities.prompt_capabilities;
    let mut blocks = Vec::new();
    if !knows_history && !job.past.history.is_empty() {
        let history = job.past.history.to_json();
        let text = spawn_blocking(move || transcript(&history)).await;
        let text = text.map_err(Into::into).flatten();
        let unread = |cause| Failure::Agent(format!("cannot give the agent its history: {cause}"));
        blocks.push(text_part(text.map_err(unread)?));
    }
    blocks.push(text_part(job.input.prompt.clone()));
    let mut room = MAX_EMBEDDED;
    for file in &job.input.attachments {
        blocks.push(if job.input.is_image(file) && takes.image {
            image(file, peer)
        } else if takes.embedded_context
            && file.size <= room
            && let Some(block) = embedded(file).await
        {
            room -= file.size;
            Object::of(block)
        } else {
            let link = acp::ResourceLink::new(&file.name, uri(file));
            let link = link.mime_type(&file.mime_type).size(file.size as i64);
            Object::of(ContentBlock::ResourceLink(link))
        });
    }
    blocks.extend(job.input.reminder().map(text_part));
    Ok(Json::array(blocks))
}

/// Not by the schema's types, which would hold the data.
fn image(file: &Attachment, peer: &Peer) -> Object {
    let about = Object::of(json!({"mimeType": file.mime_type, "uri": uri(file)}));
    // Gemini drops the image blocks of a prompt that has any other attachment.
    match peer.name.as_deref() {
        Some("gemini-cli") => {
            typed("resource").with("resource", about.with("blob", base64_of(file)))
        }
        _ => typed("image").and(about).with("data", base64_of(file)),
    }
}

/// `None` unless the file is text.
async fn embedded(file: &Attachment) -> Option<ContentBlock> {
    let path = file.path.clone();
    let text = User::default().spawn_blocking(|| std::fs::read_to_string(path));
    let text = text.await.ok()?.ok();
    let text = text.filter(|text| !text.contains('\0'))?;
    let contents = acp::TextResourceContents::new(text, uri(file)).mime_type(&file.mime_type);
    let resource = acp::EmbeddedResource::new(Contents::TextResourceContents(contents));
    Some(ContentBlock::Resource(resource))
}

fn uri(file: &Attachment) -> String {
    const IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');
    let path = file.path.to_string_lossy();
    format!("file://{}", utf8_percent_encode(&path, IN_PATH))
}

/// The conversation so far, for an agent that could not load the session. Blocks.
fn transcript(history: &Json) -> io::Result<Text> {
    let mut text = TextSpool::new();
    text.write_plain("<system-reminder>\nThe conversation so far:\n")?;
    for message in Document::new(history.rope())?.root().items() {
        let [role, content] = message?.fields(["role", "content"])?;
        text.write_plain("\n")?;
        text.write(&role.shared_text().unwrap_or("user".into()).then(": "))?;
        let mut separator = "";
        for part in content.iter().flat_map(Node::items) {
            let [words] = part?.fields(["text"])?;
            if let Some(words) = words.shared_text() {
                text.write_plain(std::mem::replace(&mut separator, "\n"))?;
                text.write(&words)?;
            }
        }
        text.write(&content.shared_text().unwrap_or_default().then("\n"))?;
    }
    text.write_plain("</system-reminder>")?;
    Ok(text.finish())
}

//! A turn's input as the blocks of an ACP prompt.

use std::fmt::Write;

use agent_client_protocol_schema::v1::{
    self as acp, ContentBlock, EmbeddedResourceResource as Contents,
};
use percent_encoding::{AsciiSet, utf8_percent_encode};
use towline_shared::api::agent::{Attachment, Message};
use towline_shared::text::ESCAPED;

use super::peer::Peer;
use crate::agent::protocol::Job;
use crate::agent::protocol::outgoing::Inserts;

/// The text attachments that go inside one prompt, in bytes. Gemini drops a link to a file that git
/// ignores, as it does every attachment.
const MAX_EMBEDDED: u64 = 128 * 1024;

pub(super) struct Prompt {
    pub(super) blocks: Vec<ContentBlock>,
    pub(super) inserts: Inserts,
}

pub(super) async fn build(job: &Job<'_>, peer: &Peer, knows_history: bool) -> Prompt {
    let takes = &peer.capabilities.prompt_capabilities;
    let (mut blocks, mut inserts) = (Vec::new(), Inserts::default());
    if !knows_history && !job.past.history.is_empty() {
        blocks.push(transcript(&job.messages().await).into());
    }
    blocks.push(job.input.prompt.clone().into());
    let mut room = MAX_EMBEDDED;
    for file in &job.input.attachments {
        blocks.push(if job.input.is_image(file) && takes.image {
            image(file, inserts.base64_of(file), peer)
        } else if takes.embedded_context
            && file.size <= room
            && let Some(block) = embedded(file).await
        {
            room -= file.size;
            block
        } else {
            let link = acp::ResourceLink::new(&file.name, uri(file));
            ContentBlock::ResourceLink(link.mime_type(&file.mime_type).size(file.size as i64))
        });
    }
    blocks.extend(job.input.reminder().map(ContentBlock::from));
    Prompt { blocks, inserts }
}

fn image(file: &Attachment, data: String, peer: &Peer) -> ContentBlock {
    // Gemini drops the image blocks of a prompt that has any other attachment.
    if peer.name.as_deref() == Some("gemini-cli") {
        let contents = acp::BlobResourceContents::new(data, uri(file)).mime_type(&file.mime_type);
        return resource(Contents::BlobResourceContents(contents));
    }
    ContentBlock::Image(acp::ImageContent::new(data, &file.mime_type).uri(uri(file)))
}

/// `None` unless the file is text.
async fn embedded(file: &Attachment) -> Option<ContentBlock> {
    let text = tokio::fs::read_to_string(&file.path).await.ok();
    let text = text.filter(|text| !text.contains('\0'))?;
    let contents = acp::TextResourceContents::new(text, uri(file)).mime_type(&file.mime_type);
    Some(resource(Contents::TextResourceContents(contents)))
}

fn resource(contents: Contents) -> ContentBlock {
    ContentBlock::Resource(acp::EmbeddedResource::new(contents))
}

fn uri(file: &Attachment) -> String {
    const IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');
    let path = file.path.to_string_lossy();
    format!("file://{}", utf8_percent_encode(&path, IN_PATH))
}

/// The conversation so far, for an agent that could not load the session.
fn transcript(messages: &[Message]) -> String {
    let mut text = "<system-reminder>\nThe conversation so far:\n".to_owned();
    for message in messages {
        let _ = writeln!(text, "\n{}", message.as_text());
    }
    text + "</system-reminder>"
}

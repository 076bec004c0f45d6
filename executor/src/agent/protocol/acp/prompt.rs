//! A turn's input as the blocks of an ACP prompt.

use std::fmt::Write;

use agent_client_protocol_schema::v1::{self as acp, ContentBlock};
use percent_encoding::{AsciiSet, utf8_percent_encode};
use towline_shared::text::ESCAPED;

use crate::agent::input::Attachment;
use crate::agent::protocol::Job;
use crate::agent::protocol::outgoing::Inserts;
use crate::agent::session::Message;

/// The text attachments that go inside one prompt, in bytes. Gemini drops a link to a file that git
/// ignores, as it does every attachment.
const MAX_EMBEDDED: u64 = 128 * 1024;

pub(super) struct Prompt {
    pub(super) blocks: Vec<ContentBlock>,
    pub(super) inserts: Inserts,
}

pub(super) async fn build(
    job: &Job<'_>,
    capabilities: &acp::AgentCapabilities,
    knows_history: bool,
) -> Prompt {
    let takes = &capabilities.prompt_capabilities;
    let (mut blocks, mut inserts) = (Vec::new(), Inserts::default());
    if !knows_history && !job.past.messages.is_empty() {
        blocks.push(transcript(&job.past.messages).into());
    }
    blocks.push(job.input.prompt.clone().into());
    let mut room = MAX_EMBEDDED;
    for file in &job.input.attachments {
        blocks.push(if file.is_image && takes.image {
            let image = acp::ImageContent::new(inserts.base64_of(file), &file.mime_type);
            ContentBlock::Image(image.uri(uri(file)))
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

/// `None` unless the file is text.
async fn embedded(file: &Attachment) -> Option<ContentBlock> {
    let text = tokio::fs::read_to_string(&file.path).await.ok();
    let text = text.filter(|text| !text.contains('\0'))?;
    let contents = acp::TextResourceContents::new(text, uri(file)).mime_type(&file.mime_type);
    Some(ContentBlock::Resource(acp::EmbeddedResource::new(
        acp::EmbeddedResourceResource::TextResourceContents(contents),
    )))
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

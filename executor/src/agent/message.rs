//! An input as an agent reads it.

use std::fmt::Write;

use serde_json::{Value, json};
use towline_shared::api::agent::{Attachment, Message};

use super::input::Input;

impl Input {
    /// The prompt, and then the saved files' paths, one to a line.
    pub(super) fn as_text(&self) -> String {
        let mut text = self.prompt.clone();
        if !self.attachments.is_empty() {
            text.push_str("\n\nAttached files:\n");
        }
        for attachment in &self.attachments {
            let _ = writeln!(text, "{}", attachment.path.display());
        }
        text
    }

    /// The one user message of the turn, showing the images at `image_urls`.
    pub(super) fn as_message(&self, image_urls: &[String]) -> Message {
        let Some(reminder) = self.reminder() else {
            return Message::new("user", self.prompt.clone().into());
        };
        let text = |text| json!({"type": "text", "text": text});
        let images = image_urls
            .iter()
            .map(|url| json!({"type": "image_url", "image_url": {"url": url}}));
        let parts = [text(&self.prompt)]
            .into_iter()
            .chain(images)
            .chain([text(&reminder)]);
        Message::new("user", Value::Array(parts.collect()))
    }

    pub(super) fn images(&self) -> impl Iterator<Item = &Attachment> {
        self.attachments
            .iter()
            .filter(|attachment| self.is_image(attachment))
    }

    pub(super) fn is_image(&self, attachment: &Attachment) -> bool {
        self.image_paths.contains(&attachment.path)
    }

    /// A saved name holds no line break and no tag, so it cannot end this list.
    pub(super) fn reminder(&self) -> Option<String> {
        let mut text = "<system-reminder>\nThe user attached these files. Read them with your tools before you answer.\n".to_owned();
        for attachment in &self.attachments {
            let _ = writeln!(text, "- {}", attachment.path.display());
        }
        (!self.attachments.is_empty()).then(|| text + "</system-reminder>")
    }
}

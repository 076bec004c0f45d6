//! An input as an agent reads it.

use std::fmt::Write;

use serde_json::json;
use towline_shared::api::agent::Attachment;

use super::input::Input;
use super::text::{Json, Object, Text};

impl Input {
    /// The prompt, and then the saved files' paths, one to a line.
    pub(super) fn as_text(&self) -> Text {
        let mut list = String::new();
        if !self.attachments.is_empty() {
            list.push_str("\n\nAttached files:\n");
        }
        for attachment in &self.attachments {
            let _ = writeln!(list, "{}", attachment.path.display());
        }
        self.prompt.clone().then(&*list)
    }

    /// The one user message of the turn, showing the images at `image_urls`.
    pub(super) fn as_message(&self, image_urls: &[Text]) -> Json {
        let Some(reminder) = self.reminder() else {
            return message("user", self.prompt.clone());
        };
        let images = image_urls.iter().map(|url| {
            let url = Object::default().with("url", url.clone());
            typed("image_url").with("image_url", url)
        });
        let parts = [text_part(self.prompt.clone())]
            .into_iter()
            .chain(images)
            .chain([text_part(reminder)]);
        message("user", Json::array(parts))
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
    pub(super) fn reminder(&self) -> Option<Text> {
        let mut text = "<system-reminder>\nThe user attached these files. Read them with your tools before you answer.\n".to_owned();
        for attachment in &self.attachments {
            let _ = writeln!(text, "- {}", attachment.path.display());
        }
        (!self.attachments.is_empty()).then(|| Text::from(&*(text + "</system-reminder>")))
    }
}

pub(super) fn message(role: &str, content: impl Into<Json>) -> Json {
    let message = Object::of(json!({"role": role}));
    message.with("content", content).into()
}

/// The start of an event, or of a part of a message.
pub(super) fn typed(kind: &str) -> Object {
    Object::of(json!({"type": kind}))
}

/// Chat messages and ACP prompts have the same form for it.
pub(super) fn text_part(text: Text) -> Object {
    typed("text").with("text", text)
}

//! A line of JSON for an agent, whose images are read from disk as it is written.

use std::io;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use towline_shared::api::agent::Attachment;

use crate::agent::session::Failure;

/// A multiple of three, so that the pieces join without padding.
const PIECE: u64 = 3 * 64 * 1024;

/// The files that stand behind placeholders.
#[derive(Default)]
pub(super) struct Inserts {
    /// Random, so that no prompt holds it.
    marker: String,
    files: Vec<PathBuf>,
}

pub(super) struct Line {
    text: String,
    inserts: Inserts,
}

impl Inserts {
    /// Text that becomes the attachment's content in base64, wherever it is in the line.
    pub(super) fn base64_of(&mut self, attachment: &Attachment) -> String {
        if self.marker.is_empty() {
            self.marker = uuid::Uuid::new_v4().to_string();
        }
        self.files.push(attachment.path.clone());
        format!("{0}{1}{0}", self.marker, self.files.len() - 1)
    }

    pub(super) fn into_line(self, json: &impl Serialize) -> Line {
        Line {
            text: serde_json::to_string(json).expect("a line is JSON") + "\n",
            inserts: self,
        }
    }
}

impl From<Value> for Line {
    fn from(json: Value) -> Self {
        Inserts::default().into_line(&json)
    }
}

impl Line {
    /// `false` if the agent has closed its input. That is no failure: it may answer without reading
    /// everything, and if it has died, its exit says more.
    pub(super) async fn deliver(
        &self,
        agent: &mut (impl AsyncWrite + Unpin),
    ) -> Result<bool, Failure> {
        match self.write_to(agent).await {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            Err(error) => Err(Failure::Agent(format!(
                "cannot read an image for the agent: {error}"
            ))),
        }
    }

    async fn write_to(&self, agent: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let Inserts { marker, files } = &self.inserts;
        if files.is_empty() {
            return agent.write_all(self.text.as_bytes()).await;
        }
        for (place, piece) in self.text.split(marker).enumerate() {
            let Some(path) = piece
                .parse()
                .ok()
                .filter(|_| place % 2 == 1)
                .and_then(|index: usize| files.get(index))
            else {
                agent.write_all(piece.as_bytes()).await?;
                continue;
            };
            let mut file = tokio::fs::File::open(path).await?;
            let mut bytes = Vec::with_capacity(PIECE as usize);
            while (&mut file).take(PIECE).read_to_end(&mut bytes).await? > 0 {
                agent
                    .write_all(BASE64_STANDARD.encode(&bytes).as_bytes())
                    .await?;
                bytes.clear();
            }
        }
        Ok(())
    }
}

//! Reading server-sent events whose data is JSON.

use anyhow::{Context, ensure};
use bytes::BytesMut;
use reqwest::Response;
use serde_json::Value;

use super::error::ConnectionError;
use super::response::{MAX_ANSWER, next_chunk};

pub(crate) struct Events {
    response: Response,
    buffer: BytesMut,
    pings: u64,
}

impl Events {
    pub(crate) fn new(response: Response) -> Self {
        Self {
            response,
            buffer: BytesMut::new(),
            pings: 0,
        }
    }

    /// How many keep-alive comments have come since the last call.
    pub(crate) fn take_pings(&mut self) -> u64 {
        std::mem::take(&mut self.pings)
    }

    /// The caller stops at the last event, so reaching the end of the stream is a [`ConnectionError`].
    pub(crate) async fn next(&mut self) -> anyhow::Result<Value> {
        let mut data = Vec::new();
        loop {
            let line = self.line().await?;
            if let Some(more) = line.strip_prefix(b"data:") {
                data.extend_from_slice(more);
                ensure!(
                    data.len() <= MAX_ANSWER,
                    "the sandbox sent an event that is too large"
                );
            } else if line.starts_with(b":") {
                self.pings += 1;
            } else if line.trim_ascii().is_empty() && !data.is_empty() {
                return serde_json::from_slice(&data)
                    .context("the sandbox sent an event that is not JSON");
            }
        }
    }

    async fn line(&mut self) -> anyhow::Result<BytesMut> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.buffer[searched..]
                .iter()
                .position(|&byte| byte == b'\n')
            {
                return Ok(self.buffer.split_to(searched + end + 1));
            }
            searched = self.buffer.len();
            ensure!(
                searched <= MAX_ANSWER,
                "the sandbox sent an event that is too large"
            );
            let chunk = next_chunk(&mut self.response).await?;
            self.buffer.extend_from_slice(
                &chunk.ok_or_else(|| {
                    ConnectionError("the stream of events ended early".to_owned())
                })?,
            );
        }
    }
}

//! `ssh-proxy`: an SSH connection between standard input and output and the frontend's WebSocket.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use towline_shared::InstanceId;
use towline_shared::api::ssh;
use towline_shared::websocket::ByteStream;

use crate::client::{Client, ConnectionError};

/// Each read or write of a standard stream is a trip to another thread.
const COPY_SIZE: usize = 128 * 1024;

#[derive(clap::Args)]
pub(crate) struct Proxy {
    /// The instance's ID. A name could pass to another instance
    id: InstanceId,
}

enum Broke {
    Reading(io::Error),
    Writing(io::Error),
}

impl Proxy {
    pub(crate) async fn run(self, client: &Client) -> anyhow::Result<()> {
        let call = client.call_at(ssh::CONNECT, &[&self.id.to_string()]);
        let socket = ByteStream::from(call.websocket().await?);
        let (from_frontend, mut to_frontend) = tokio::io::split(socket);
        let outward = async {
            if let Err(Broke::Reading(error)) = copy(tokio::io::stdin(), &mut to_frontend).await {
                return error;
            }
            // What the frontend has sent still comes, and then its end or the failure.
            let _ = to_frontend.shutdown().await;
            std::future::pending().await
        };
        tokio::select! {
            error = outward => Err(anyhow::Error::new(error).context("cannot read standard input")),
            ended = copy(from_frontend, tokio::io::stdout()) => ended.map_err(|broke| match broke {
                Broke::Reading(cause) => {
                    let what = format!("lost the connection to {}", client.server.url);
                    ConnectionError::from(&what, &cause).into()
                }
                Broke::Writing(error) => error.into(),
            }),
        }
    }
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> Result<(), Broke> {
    let mut buffer = Vec::with_capacity(COPY_SIZE);
    while from.read_buf(&mut buffer).await.map_err(Broke::Reading)? > 0 {
        to.write_all(&buffer).await.map_err(Broke::Writing)?;
        to.flush().await.map_err(Broke::Writing)?;
        buffer.clear();
    }
    Ok(())
}

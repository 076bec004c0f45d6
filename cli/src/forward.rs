//! `forward`: local ports that lead to a sandbox's.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::BytesMut;
use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_tungstenite::tungstenite::Message;
use towline_shared::api::ports::{self, Tcp};
use towline_shared::limits::LINGER;
use towline_shared::process::{Control, Frame};

use crate::client::{Client, InstanceClient};
use crate::output::{self, Format};

const COPY_SIZE: usize = 64 * 1024;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The instance's name or ID
    name: String,
    /// A port here, and the sandbox's if that differs. A local port of 0 takes any that is free
    #[arg(required = true, value_parser = parse_ports, value_name = "LOCAL[:REMOTE]")]
    ports: Vec<(u16, NonZeroU16)>,
}

impl Arguments {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let instance = client.instance(&self.name).await?;
        let mut servers = Vec::new();
        for (local, remote) in self.ports {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await;
            let listener = listener.with_context(|| {
                format!("cannot listen on port {local} (0:{remote} takes any free one)")
            })?;
            let address = listener.local_addr()?;
            format.print(
                &json!({"listen": address, "port": remote}),
                &format!("{address} leads to port {remote} of {}", self.name),
            )?;
            servers.push(serve(listener, &instance, remote));
        }
        output::note("Stop with Ctrl-C.");
        join_all(servers).await;
        Ok(())
    }
}

async fn serve(listener: TcpListener, instance: &InstanceClient, port: NonZeroU16) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        let instance = instance.clone();
        match accepted {
            Ok((mut tcp, _)) => drop(connections.spawn(async move {
                // Until it has ended in good order, closing it is a reset: however this process
                // ends, the local program does not take part of a stream for the whole.
                let _ = (tcp.set_nodelay(true), tcp.set_zero_linger());
                match relay(&mut tcp, &instance, port).await {
                    Ok(()) => drop(rustix::net::sockopt::set_socket_linger(&tcp, None)),
                    // The local program closed the connection, so there is nothing to report.
                    Err(error) if error.is::<std::io::Error>() => {}
                    Err(error) => output::failure(&error),
                }
            })),
            Err(error) => {
                output::failure(&anyhow::Error::new(error).context("cannot accept a connection"));
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// Either direction may end before the other.
async fn relay(
    tcp: &mut TcpStream,
    instance: &InstanceClient,
    port: NonZeroU16,
) -> anyhow::Result<()> {
    let (mut sender, mut receiver) = instance
        .call_at(ports::TCP, &[&port.to_string()])
        .query(&Tcp { half_close: true })
        .websocket()
        .await?
        .split();
    let (mut from_local, mut to_local) = tcp.split();
    let lost = || format!("a connection to port {port} broke off");
    let outward = async {
        let mut buffer = BytesMut::with_capacity(COPY_SIZE);
        while from_local.read_buf(&mut buffer).await? > 0 {
            sender
                .send(Message::Binary(buffer.split().freeze()))
                .await
                .ok()
                .with_context(lost)?;
            buffer.reserve(COPY_SIZE);
        }
        sender
            .send(Frame::from(Control::Eof).into_message())
            .await
            .ok()
            .with_context(lost)
    };
    let inward = async {
        loop {
            match receiver.next().await {
                Some(Ok(Message::Binary(bytes))) => to_local.write_all(&bytes).await?,
                Some(Ok(Message::Text(_))) => return Ok(to_local.shutdown().await?),
                Some(Ok(Message::Close(_)) | Err(_)) | None => bail!(lost()),
                Some(Ok(_)) => {}
            }
        }
    };
    tokio::try_join!(outward, inward)?;
    // To hang up first would reset the port's connection, perhaps before it has read everything.
    while let Ok(Some(Ok(_))) = tokio::time::timeout(LINGER * 2, receiver.next()).await {}
    Ok(())
}

fn parse_ports(text: &str) -> Result<(u16, NonZeroU16), &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    local
        .parse()
        .ok()
        .zip(remote.parse().ok())
        .ok_or("expected a port such as 3000, or two such as 8080:80")
}

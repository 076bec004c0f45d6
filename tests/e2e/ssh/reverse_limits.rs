//! Remote forwards at their limits, with a client library that the test can make slow or silent.

use russh::client::{self, ChannelOpenHandle, Handle, Msg, Session};
use russh::keys::PublicKeyOrCertificate;
use russh::{Channel, ChannelMsg};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use towline_tests::{Stack, in_time, until};

use super::remote_forward::{connect, is_closed, is_turned_away};

type Offer = (Channel<Msg>, ChannelOpenHandle);

/// Leaves each channel that the server opens for the test to answer.
struct Offers(UnboundedSender<Offer>);

impl client::Handler for Offers {
    type Error = russh::Error;

    async fn check_server_key(&mut self, _: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        Ok(true)
    }

    async fn server_channel_open_forwarded_tcpip(
        &mut self,
        channel: Channel<Msg>,
        _: &str,
        _: u32,
        _: &str,
        _: u32,
        opening: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        let _ = self.0.send((channel, opening));
        Ok(())
    }
}

struct Client {
    handle: Handle<Offers>,
    offers: UnboundedReceiver<Offer>,
}

impl Client {
    async fn of(stack: &Stack) -> Self {
        let (sender, offers) = unbounded_channel();
        let handle = client::connect(Default::default(), &*stack.frontend.ssh, Offers(sender));
        let mut handle = in_time("an SSH connection", handle).await.unwrap();
        let login = handle.authenticate_password(&stack.id, stack.api.token());
        assert!(login.await.unwrap().success());
        Self { handle, offers }
    }

    async fn listen(&self, port: u32) -> Option<u16> {
        let given = in_time("an answer", self.handle.tcpip_forward("localhost", port)).await;
        given.ok().map(|given| given.max(port) as u16)
    }

    async fn cancel(&self, port: u16) -> bool {
        let cancel = self.handle.cancel_tcpip_forward("localhost", port.into());
        in_time("an answer", cancel).await.is_ok()
    }

    async fn offer(&mut self) -> Offer {
        in_time("a channel", self.offers.recv()).await.unwrap()
    }

    async fn take(&mut self) -> Channel<Msg> {
        let (channel, opening) = self.offer().await;
        opening.accept().await;
        channel
    }

    async fn runs_a_command(&self) {
        let run = async {
            let mut channel = self.handle.channel_open_session().await.unwrap();
            channel.exec(true, "exit 3").await.unwrap();
            let is_it = |it| matches!(it, ChannelMsg::ExitStatus { exit_status: 3 });
            while !is_it(channel.wait().await.unwrap()) {}
        };
        in_time("a command", run).await;
    }
}

#[tokio::test]
async fn a_cancelled_forward_frees_its_port_at_once_and_keeps_its_connections() {
    let stack = Stack::start().await;
    let mut client = Client::of(&stack).await;
    let port = client.listen(0).await.unwrap();
    let (mut tcp, mut channel) = (connect(port).await, client.take().await);
    for _ in 0..20 {
        assert!(client.cancel(port).await);
        assert!(TcpStream::connect(("127.0.0.1", port)).await.is_err());
        assert!(!client.cancel(port).await);
        assert_eq!(client.listen(port.into()).await, Some(port));
    }
    tcp.write_all(b"still").await.unwrap();
    let message = in_time("data", channel.wait()).await;
    assert!(matches!(message, Some(ChannelMsg::Data { data }) if data == "still"));
}

#[tokio::test]
async fn a_connection_has_64_forwards() {
    let stack = Stack::start().await;
    let (client, mut last) = (Client::of(&stack).await, 0);
    assert_eq!(client.listen(65_536).await, None);
    for _ in 0..64 {
        last = client.listen(0).await.unwrap();
    }
    assert_eq!(client.listen(0).await, None);
    assert!(client.cancel(last).await);
    client.listen(0).await.unwrap();
}

#[tokio::test]
async fn forwards_and_their_connections_count_in_the_tenants_quota() {
    let stack = Stack::with(&["--max-tenant-streams", "3"], &[]).await;
    let mut client = Client::of(&stack).await;
    let (port, other) = (
        client.listen(0).await.unwrap(),
        client.listen(0).await.unwrap(),
    );
    let _open = (connect(port).await, client.take().await);
    is_turned_away(port).await;
    let line = stack.frontend.ssh_server().logs("stream_quota").await;
    assert!(line.contains(r#"ssh="remote_forward""#), "{line}");
    assert_eq!(client.listen(0).await, None);
    assert!(client.cancel(other).await);
    let _next = (connect(port).await, client.take().await);
}

#[tokio::test]
async fn a_sandbox_that_connects_without_end_leaves_the_client_its_own_channels() {
    let flags = ["--max-outbound-connections=400", "--max-outbound-rate=5000"];
    let stack = Stack::with(&flags, &[]).await;
    let mut client = Client::of(&stack).await;
    let (port, mut open) = (client.listen(0).await.unwrap(), Vec::new());
    for _ in 0..256 {
        open.push((connect(port).await, client.take().await));
    }
    for _ in 0..600 {
        is_turned_away(port).await;
    }
    assert!(client.offers.is_empty());
    client.runs_a_command().await;
    client.listen(0).await.unwrap();
}

#[tokio::test]
async fn unanswered_channels_are_given_up_but_count_until_they_are_answered() {
    let flags = ["--stall-timeout=1s", "--max-outbound-connections=400"];
    let stack = Stack::with(&flags, &[]).await;
    let mut client = Client::of(&stack).await;
    let (port, mut callers, mut offers) = (client.listen(0).await.unwrap(), vec![], vec![]);
    for _ in 0..256 {
        callers.push(connect(port).await);
        offers.push(client.offer().await);
    }
    for tcp in callers {
        is_closed(tcp).await;
    }
    let frontend = stack.frontend.ssh_server();
    frontend.logs("not_answered").await;
    is_turned_away(port).await;
    frontend.logs("too_many_connections").await;
    client.runs_a_command().await;

    let (mut late, opening) = offers.pop().unwrap();
    opening.accept().await;
    let message = in_time("a close", late.wait()).await;
    assert!(matches!(message, None | Some(ChannelMsg::Close)));
    let is_offered = async || {
        let _ = TcpStream::connect(("127.0.0.1", port)).await;
        !client.offers.is_empty()
    };
    until("room for a channel", is_offered).await;
}

#[tokio::test]
async fn a_channel_that_the_client_leaves_open_after_both_ends_is_closed_for_it() {
    let stack = Stack::start().await;
    let mut client = Client::of(&stack).await;
    drop(connect(client.listen(0).await.unwrap()).await);
    let mut channel = client.take().await;
    assert!(matches!(
        in_time("an end", channel.wait()).await,
        Some(ChannelMsg::Eof)
    ));
    channel.eof().await.unwrap();
    let message = in_time("a close", channel.wait()).await;
    assert!(matches!(message, None | Some(ChannelMsg::Close)));
}

#[tokio::test]
async fn a_reset_in_the_sandbox_is_not_audited_as_a_lost_tunnel() {
    let stack = Stack::start().await;
    let mut client = Client::of(&stack).await;
    let tcp = connect(client.listen(0).await.unwrap()).await;
    let _channel = client.take().await;
    tcp.set_zero_linger().unwrap();
    drop(tcp);
    let frontend = stack.frontend.ssh_server();
    let line = frontend.logs(r#"ssh="remote_forward""#).await;
    assert!(line.contains(r#"reason="port_failed""#), "{line}");
}

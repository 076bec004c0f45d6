//! What only a client library can ask for: OpenSSH's client sends no signals.

use russh::client::{self, Handle, Msg};
use russh::keys::PublicKeyOrCertificate;
use russh::{Channel, ChannelMsg, Sig};
use towline_tests::{Stack, in_time};

pub(crate) struct Trusting;

impl client::Handler for Trusting {
    type Error = russh::Error;

    async fn check_server_key(&mut self, _: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        Ok(true)
    }
}

async fn connect(stack: &Stack) -> Handle<Trusting> {
    let address = stack.frontend.ssh.replace("0.0.0.0", "127.0.0.1");
    let client = client::connect(Default::default(), address, Trusting);
    in_time("an SSH connection", client).await.unwrap()
}

pub(crate) async fn log_in(stack: &Stack) -> Handle<Trusting> {
    let mut client = connect(stack).await;
    let password = format!("{}\r\n", stack.api.token());
    let login = client.authenticate_password(&stack.id, password);
    assert!(login.await.unwrap().success());
    client
}

/// Passes over messages up to the first from which `pick` takes something.
async fn first<T>(channel: &mut Channel<Msg>, pick: impl Fn(ChannelMsg) -> Option<T>) -> T {
    loop {
        let message = in_time("a message", channel.wait()).await;
        if let Some(found) = pick(message.expect("the channel is open")) {
            return found;
        }
    }
}

fn exit_status(message: ChannelMsg) -> Option<u32> {
    match message {
        ChannelMsg::ExitStatus { exit_status } => Some(exit_status),
        _ => None,
    }
}

#[tokio::test]
async fn a_signal_reaches_the_command_and_comes_back_as_its_exit() {
    let stack = Stack::start().await;
    let client = log_in(&stack).await;
    for signal in [Sig::TERM, Sig::Custom("USR2".into())] {
        let mut channel = client.channel_open_session().await.unwrap();
        channel.exec(true, "exec sleep 60").await.unwrap();
        channel.signal(Sig::Custom("NONE".into())).await.unwrap();
        channel.signal(signal.clone()).await.unwrap();
        let ended_by = first(&mut channel, |message| match message {
            ChannelMsg::ExitSignal { signal_name, .. } => Some(signal_name),
            _ => None,
        });
        assert_eq!(format!("{:?}", ended_by.await), format!("{signal:?}"));
    }
}

#[tokio::test]
async fn an_unknown_subsystem_or_a_command_that_is_not_text_fails_alone() {
    let stack = Stack::start().await;
    let client = log_in(&stack).await;
    let mut channel = client.channel_open_session().await.unwrap();
    channel.request_subsystem(true, "netconf").await.unwrap();
    assert!(matches!(
        first(&mut channel, Some).await,
        ChannelMsg::Failure
    ));
    for (command, status) in [(&b"echo \xff"[..], 255), (b"echo \0", 255), (b"exit 9", 9)] {
        let mut channel = client.channel_open_session().await.unwrap();
        channel.exec(true, command).await.unwrap();
        assert_eq!(first(&mut channel, exit_status).await, status);
    }
}

#[tokio::test]
async fn no_auth_still_asks_for_a_credential_off_loopback() {
    let stack = Stack::with(&["--no-auth", "--ssh-listen", "0.0.0.0:0"], &[]).await;
    let mut client = connect(&stack).await;
    assert!(!client.authenticate_none(&stack.id).await.unwrap().success());
    let guess = client.authenticate_password(&stack.id, "anything").await;
    assert!(!guess.unwrap().success());
    log_in(&stack).await;
}

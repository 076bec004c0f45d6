//! `towline exec` and `towline forward`.

use nix::sys::signal::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use towline_tests::{MB, Stack, in_time, noise};

use super::User;
use crate::process::exec::AWAIT_GO;
use crate::process::output::THROUGH_TEE;

#[tokio::test]
async fn exec_passes_on_input_output_arguments_and_the_exit_code() {
    let (stack, content) = (Stack::start().await, noise(8 * MB));
    let user = User::of(&stack);
    user.home.write("in", &content);
    user.runs("towline exec $BOX -- cat < in > out").await;
    assert!(user.home.read("out") == content);
    assert_eq!(
        user.runs("towline exec $BOX printf '%s|' 'a b' '$HOME' --json")
            .await,
        "a b|$HOME|--json|"
    );
    let mut failing = user.starts("towline exec -C /usr -e A=b $BOX 'echo $A $PWD >&2; exit 7'");
    assert_eq!(
        (failing.exit_code().await, failing.log()),
        (Some(7), "b /usr\n".to_owned())
    );
    for (command, code) in [
        ("$BOX 'kill -9 $$'", 137),
        ("$BOX no-such-program x", 127),
        ("--timeout 100ms $BOX sleep 60", 137),
        ("--user no-such-user $BOX true", 255),
        ("nobody true", 255),
        ("--url nonsense $BOX true", 255),
        ("$BOX cat < .", 255),
        ("$BOX echo a > /dev/full", 255),
    ] {
        assert_eq!(
            user.starts(&format!("towline exec {command}"))
                .exit_code()
                .await,
            Some(code),
            "{command}"
        );
    }
}

#[tokio::test]
async fn the_end_of_the_input_reaches_every_reader_of_a_terminal() {
    let stack = Stack::start().await;
    let user = User::of(&stack);
    for (script, end) in [
        ("printf abc | towline exec -t $BOX cat", "abcabc"),
        (
            "echo abc | towline exec -t $BOX 'cat; cat; echo done'",
            "done\r\n",
        ),
        (
            "towline exec -tn $BOX 'sleep 0.2; exec bash --norc'",
            "exit\r\n",
        ),
    ] {
        let shown = user.runs(script).await;
        assert!(shown.ends_with(end), "{script}: {shown:?}");
    }
}

#[tokio::test]
async fn exec_hears_a_filter_out_and_says_when_output_may_be_missing() {
    let stack = Stack::start().await;
    let mut user = User::of(&stack);
    for (script, stdout, is_told) in [
        (THROUGH_TEE.to_owned(), "one\ntwo\n", false),
        (format!("({AWAIT_GO}) & echo early"), "early\n", true),
    ] {
        user.set("SCRIPT", script);
        let mut exec = user.starts(r#"towline exec $BOX bash -c "$SCRIPT""#);
        assert_eq!(exec.exit_code().await, Some(0));
        assert_eq!(exec.stdout(), stdout);
        assert_eq!(exec.log().contains("may be missing"), is_told);
    }
}

#[tokio::test]
async fn a_lost_sandbox_is_a_failure_and_sigterm_ends_the_command() {
    let mut stack = Stack::start().await;
    let user = User::of(&stack);
    let mut exec = user.starts("towline exec $BOX 'echo $$ > pid; echo ready; exec sleep 60'");
    exec.prints("ready").await;
    exec.signal(Signal::SIGTERM);
    assert_eq!(exec.exit_code().await, Some(143));
    let process = format!("/proc/{}", stack.disk().text("pid").trim());
    towline_tests::until("the command is killed", async || {
        !std::path::Path::new(&process).exists()
    })
    .await;

    let mut exec = user.starts("towline exec $BOX 'while echo ready; do sleep 0.1; done'");
    exec.prints("ready").await;
    stack.delete().await.ok();
    assert_eq!(exec.exit_code().await, Some(255));
    stack.executor.process.exit_code().await;
}

#[tokio::test]
async fn forward_resets_a_refused_connection_and_carries_a_half_closed_one() {
    let (stack, content) = (Stack::start().await, noise(4 * MB));
    // It refuses until it listens. A dropped listener may live on in a child that another test forks.
    let server = TcpSocket::new_v4().unwrap();
    server.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let user = User::of(&stack);
    let mut forward = user.starts(&format!(
        "towline forward --json $BOX 0:{}",
        server.local_addr().unwrap().port()
    ));
    let address = forward.ready().await["listen"].as_str().unwrap().to_owned();
    let refused = async { TcpStream::connect(&address).await?.read(&mut [0]).await };
    assert!(in_time("the reset", refused).await.is_err());
    forward.logs("Start the server").await;

    let server = server.listen(1).unwrap();
    let echo = async || {
        let (mut tcp, mut all) = (server.accept().await.unwrap().0, Vec::new());
        tcp.read_to_end(&mut all).await.unwrap();
        tcp.write_all(&all).await.unwrap();
    };
    let call = async || {
        let (mut tcp, mut all) = (TcpStream::connect(&address).await.unwrap(), Vec::new());
        tcp.write_all(&content).await.unwrap();
        tcp.shutdown().await.unwrap();
        tcp.read_to_end(&mut all).await.unwrap();
        assert!(all == content);
    };
    for _ in 0..2 {
        in_time("the echo", async { tokio::join!(echo(), call()) }).await;
    }
}

mod slow {
    use std::time::Duration;

    use towline_tests::{Executor, Frontend};

    use super::User;

    /// As one does that wakes and has a slow startup probe.
    #[tokio::test]
    #[ignore = "takes over a minute"]
    async fn a_sandbox_that_takes_over_a_minute_to_come_is_waited_for() {
        let frontend = Frontend::start(&["--tunnel-wait=3m"]).await;
        let (instance, user) = (frontend.api().create().await, User::calling(&frontend));
        let commands = ["exec ID true", "ls ID:/", "ports ID"];
        let start =
            |words: &str| user.starts(&format!("towline {words}").replace("ID", &instance.id));
        let commands = commands.map(start);
        tokio::time::sleep(Duration::from_secs(65)).await;
        let _executor = Executor::join(&instance, &[]).await;
        for mut command in commands {
            assert_eq!(command.exit_code().await, Some(0), "{}", command.log());
        }
    }
}

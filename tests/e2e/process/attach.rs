//! Talking to a process over a WebSocket: `…/exec` and `…/processes/{id}/attach`.

use reqwest::Method;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use towline_tests::{Folder, KB, MB, Program, Socket, Stack, noise, until};

use super::background::{returncode, start};
use super::exec::{AWAIT_GO, WITH_CHILD, child_ends, child_starts, exec};

async fn open(stack: &Stack, route: &str) -> Socket {
    stack.call(Method::GET, route).socket().await.unwrap()
}

async fn live(stack: &Stack, command: &str) -> Socket {
    let mut socket = open(stack, "/exec").await;
    socket
        .send(json!({"type": "start", "command": command}))
        .await;
    socket.expect("started").await;
    socket
}

async fn type_in(socket: &mut Socket, bytes: &[u8]) {
    socket.send_message([&[0], bytes].concat()).await;
}

/// Standard output and standard error up to the next text frame, and that frame.
async fn read(socket: &mut Socket) -> ([Vec<u8>; 2], Value) {
    let mut output = [Vec::new(), Vec::new()];
    loop {
        let message = socket.message().await.expect("the socket is open");
        let (is_text, data) = (message.is_text(), message.into_data());
        if is_text {
            return (output, serde_json::from_slice(&data).unwrap());
        }
        output[usize::from(data[0]) - 1].extend_from_slice(&data[1..]);
    }
}

async fn shows(socket: &mut Socket, text: &str) {
    let mut screen = Vec::new();
    while !String::from_utf8_lossy(&screen).contains(text) {
        screen.extend_from_slice(&socket.message().await.expect(text).into_data()[1..]);
    }
}

fn exit(returncode: i32) -> Value {
    json!({"type": "exit", "returncode": returncode})
}

fn numbers(last: u32) -> Vec<u8> {
    (1..=last)
        .flat_map(|n| format!("{n}\n").into_bytes())
        .collect()
}

#[tokio::test]
async fn bytes_pass_unchanged_until_eof_and_the_exit_comes_last() {
    let stack = Stack::start().await;
    let mut socket = live(&stack, "cat; printf oops >&2; exit 5").await;
    let bytes = noise(200 * KB);
    type_in(&mut socket, &bytes).await;
    socket.send(json!({"type": "eof"})).await;
    assert!(read(&mut socket).await == ([bytes.to_vec(), b"oops".to_vec()], exit(5)));
    assert_eq!(socket.close_code().await, Some(1000));
}

#[tokio::test]
async fn a_message_is_input_whole_or_not_at_all_whatever_other_writers_send() {
    let stack = Stack::start().await;
    let process = start(&stack, json!({"command": "cat >copy"})).await;
    let route = format!("{process}/attach?output=false");
    let fragment = |kind, bytes: Vec<u8>, is_final| {
        Message::Frame(Frame::message(bytes, OpCode::Data(kind), is_final))
    };
    let begin = async |letter| {
        let mut socket = open(&stack, &route).await;
        let start = [vec![0], vec![letter; 100 * KB]].concat();
        socket
            .send_message(fragment(Data::Binary, start, false))
            .await;
        socket
    };
    let (mut slow, mut cut) = (begin(b'a').await, begin(b'b').await);
    cut.send_message(Message::Close(None)).await;
    assert!(cut.message().await.is_none());
    let mut quick = open(&stack, &route).await;
    type_in(&mut quick, b"first").await;
    let disk = stack.disk();
    until("the whole message arrives", async || {
        disk.has("copy") && disk.text("copy").contains("first")
    })
    .await;
    slow.send_message(fragment(Data::Continue, b"end".to_vec(), true))
        .await;
    slow.send(json!({"type": "eof"})).await;
    assert_eq!(returncode(&stack, &process).await, 0);
    assert!(disk.text("copy") == format!("first{}end", "a".repeat(100 * KB)));
}

#[tokio::test]
async fn a_caller_may_send_the_longest_message_before_it_reads() {
    let stack = Stack::with(&[], &["--memory-budget=4MB"]).await;
    let mut socket = live(&stack, "cat").await;
    let bytes = noise(4 * MB - 1);
    type_in(&mut socket, &bytes).await;
    socket.send(json!({"type": "eof"})).await;
    assert!(read(&mut socket).await == ([bytes.to_vec(), Vec::new()], exit(0)));
}

#[tokio::test]
async fn a_live_command_loses_nothing_over_cuts() {
    let (stack, relay) = Stack::relayed(&[], &["--process-buffer=1KB"]).await;
    let mut socket = live(&stack, &format!("seq 300000; {AWAIT_GO}; seq 300000")).await;
    relay.cut();
    let first = socket.message().await.unwrap().into_data();
    relay.cut();
    stack.disk().write("go", "");
    let ([rest, _], last) = read(&mut socket).await;
    assert_eq!(last, exit(0));
    assert!([&first[1..], &rest].concat() == numbers(300_000).repeat(2));
}

#[tokio::test]
async fn a_lost_connection_is_never_an_exit() {
    let (stack, relay) = Stack::relayed(crate::ports::tcp::SHORT_TUNNEL_TIMEOUTS, &[]).await;
    let mut socket = live(&stack, AWAIT_GO).await;
    relay.refuse();
    relay.cut();
    assert_eq!(socket.close_code().await, None);
}

#[tokio::test]
async fn a_quiet_command_is_pinged_and_ends_with_its_caller() {
    let stack = Stack::with(&["--header-timeout=2s"], &["--ping-interval=200ms"]).await;
    let mut socket = live(&stack, WITH_CHILD).await;
    for _ in 0..15 {
        socket.is_pinged().await;
    }
    child_starts(&stack).await;
    drop(socket);
    child_ends(&stack).await;
}

#[tokio::test]
async fn stalled_readers_hold_up_no_other_stream() {
    let stack = Stack::start().await;
    let mut stalled = Vec::new();
    for _ in 0..3 {
        let mut socket = live(&stack, "yes").await;
        socket.message().await.unwrap();
        stalled.push(socket);
    }
    let answer = exec(&stack, json!({"command": "seq 500000"})).await.ok();
    assert!(answer["stdout"].as_str().unwrap().as_bytes() == numbers(500_000));
}

#[tokio::test]
async fn a_bad_first_message_is_told_its_cause() {
    let stack = Stack::start().await;
    for (first, reason) in [
        (json!({"type": "eof"}), "invalid_frame"),
        (
            json!({"type": "start", "command": ["no-such-program"]}),
            "program_not_found",
        ),
        (json!({"type": "start", "cwd": "nowhere"}), "invalid_cwd"),
        (json!({"type": "start", "comand": "true"}), "invalid_json"),
    ] {
        let mut socket = open(&stack, "/exec").await;
        socket.send(first).await;
        assert_eq!(socket.expect("error").await["reason"], reason);
        assert_eq!(socket.close_code().await, Some(1008));
    }
}

#[tokio::test]
async fn a_terminal_is_resized_interrupted_and_attached_to_again() {
    let stack = Stack::start().await;
    let command = "while read line; do stty size; done";
    let process = start(
        &stack,
        json!({"command": command, "pty": {"cols": 100, "rows": 30}}),
    )
    .await;
    let mut socket = open(&stack, &format!("{process}/attach")).await;
    type_in(&mut socket, b"\n").await;
    shows(&mut socket, "30 100").await;
    drop(socket);
    let mut socket = open(&stack, &format!("{process}/attach")).await;
    shows(&mut socket, "30 100").await;
    socket
        .send(json!({"type": "resize", "cols": 50, "rows": 10}))
        .await;
    type_in(&mut socket, b"\n").await;
    shows(&mut socket, "10 50").await;
    type_in(&mut socket, b"\x03").await;
    assert_eq!(read(&mut socket).await.1, exit(-2));
}

#[tokio::test]
async fn without_a_command_a_process_is_a_login_shell() {
    let home = Folder::empty();
    let stack = Stack::with_executor(|program, _| program.env("HOME", home.root())).await;
    let process = start(&stack, json!({})).await;
    let mut socket = open(&stack, &format!("{process}/attach")).await;
    type_in(&mut socket, b"case $0 in -*) exit 9; esac; exit 1\n").await;
    assert_eq!(read(&mut socket).await.1, exit(9));
}

#[tokio::test]
async fn an_attached_reader_gets_everything_and_a_late_one_is_told_what_it_missed() {
    let stack = Stack::with(&[], &["--process-buffer=256KB"]).await;
    let process = start(&stack, json!({"command": "read go; seq 300000"})).await;
    let mut socket = open(&stack, &format!("{process}/attach")).await;
    type_in(&mut socket, b"\n").await;
    let all = numbers(300_000);
    assert!(read(&mut socket).await == ([all.clone(), Vec::new()], exit(0)));
    assert_eq!(returncode(&stack, &process).await, 0);

    let mut late = open(&stack, &format!("{process}/attach?after=10")).await;
    let missed = late.expect("dropped").await["bytes"].as_u64().unwrap() as usize;
    assert!(read(&mut late).await == ([all[10 + missed..].to_vec(), Vec::new()], exit(0)));
}

#[tokio::test]
async fn an_attached_reader_gets_everything_when_there_is_no_room_to_keep_it() {
    let stack = Stack::with_executor(|program, _| {
        let nowhere = "/proc/nowhere";
        let sizes = ["--memory-budget=4MB", "--process-buffer=64MB"];
        let program = program.args(&sizes).args(&["--data-dir", nowhere]);
        program.env("TMPDIR", nowhere)
    })
    .await;
    let all = noise(24 * MB);
    stack.disk().write("all", &all);
    let process = start(&stack, json!({"command": "read go; cat all"})).await;
    let mut socket = open(&stack, &format!("{process}/attach")).await;
    type_in(&mut socket, b"\n").await;
    let ([stdout, _], last) = read(&mut socket).await;
    assert_eq!(last, exit(0));
    assert!(stdout == all);

    let mut late = open(&stack, &format!("{process}/attach")).await;
    late.expect("dropped").await;
}

#[tokio::test]
async fn a_burst_waits_for_its_first_reader_and_not_for_one_who_only_writes() {
    let stack = Stack::with(&[], &["--process-buffer=256KB"]).await;
    let process = start(
        &stack,
        json!({"command": "seq 300000; read code; exit $code"}),
    )
    .await;
    let mut writer = open(&stack, &format!("{process}/attach?output=false")).await;
    let mut reader = open(&stack, &format!("{process}/attach")).await;
    type_in(&mut writer, b"4\n").await;
    assert!(read(&mut reader).await == ([numbers(300_000), Vec::new()], exit(4)));
    assert_eq!(read(&mut writer).await, (Default::default(), exit(4)));
}

#[tokio::test]
#[ignore = "needs Python's websockets"]
async fn pythons_websockets_runs_a_command_and_reaches_a_port() {
    let stack = Stack::start().await;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/clients/sockets.py");
    let url = stack.get().url().replacen("http", "ws", 1);
    let client = Program::system("python3").args(&[script, &url, stack.api.token()]);
    assert_eq!(
        client.output().await,
        "HELLO 0\nchat /room?a=1 1048576 4001\n"
    );
}

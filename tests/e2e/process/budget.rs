//! Commands whose input and output are far larger than the executor's memory budget.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use towline_tests::{KB, MB, Stack};

use super::background::{returncode, start};
use super::exec::exec;
use super::{Outcome, by_socket};

const LEAST: [&str; 2] = ["--memory-budget", "4MB"];

/// At least `size` bytes in which no line comes twice, with characters that JSON escapes.
fn lines(size: usize) -> String {
    let filler = "é\"字\\😀\t\u{1}".repeat(8) + &"x".repeat(900);
    let lines = (0..size / 1000).map(|number| format!("{number} {filler}\n"));
    lines.collect()
}

fn print(size: usize) -> Value {
    json!({"command": format!("yes | head -c {size}")})
}

#[tokio::test]
async fn long_inputs_and_outputs_are_whole_within_a_memory_cap() {
    let stack = Stack::with(&[], &LEAST).await;
    stack.executor.process.cap_memory(64 * MB);
    let text = lines(8 * MB);
    let whole = json!({"command": "tee /dev/stderr", "stdin": text, "max_output": 256 * MB});
    for reply in join_all((0..2).map(|_| exec(&stack, whole.clone()).into_future())).await {
        let answer = reply.ok();
        assert!(answer["stdout"] == text && answer["stderr"] == text);
        assert_eq!(answer["truncated"], false);
    }

    let file = stack.disk().write("text", &text);
    let cut = json!({"command": ["cat", file], "max_output": 5 * MB});
    let answer = exec(&stack, cut).await.ok();
    let start = &text[..text.floor_char_boundary(5 * MB / 2)];
    let end = &text[text.ceil_char_boundary(text.len() - 5 * MB / 2)..];
    assert!(answer["stdout"] == [start, end].concat());
    assert_eq!(answer["truncated"], true);
}

#[tokio::test]
async fn every_process_keeps_its_command_and_its_newest_output() {
    let stack = Stack::with(&[], &[LEAST, ["--process-buffer", "2MB"]].concat()).await;
    let text = lines(3 * MB);
    stack.disk().write("text", &text);
    let command = format!("cat text; echo end >&2 # {}", "x".repeat(MB));
    let processes = join_all((0..6).map(|_| start(&stack, json!({"command": command})))).await;
    for process in &processes {
        let output = || stack.call(Method::GET, &format!("{process}/output"));
        // Or it waits a while for a first reader.
        output().await.ok();
        assert_eq!(returncode(&stack, process).await, 0);
        let page = output().await.ok();
        let dropped = page["dropped"].as_u64().unwrap() as usize;
        assert!(dropped > 0 && text.len() + 4 - dropped >= 2 * MB);
        assert!(page["stdout"] == text[text.ceil_char_boundary(dropped)..]);
        assert_eq!(page["stderr"], "end\n");

        let attach = stack.call(Method::GET, &format!("{process}/attach"));
        let (mut socket, mut stdout) = (attach.socket().await.unwrap(), Vec::new());
        assert_eq!(socket.expect("dropped").await["bytes"], dropped);
        while let Some(message) = socket.message().await.filter(|it| it.is_binary()) {
            stdout.extend_from_slice(message.into_data().strip_prefix(&[1]).unwrap_or_default());
        }
        assert!(stdout == text.as_bytes()[dropped..]);
    }
    let listed = stack.call(Method::GET, "/processes").await.ok();
    let listed = listed["processes"].as_array().unwrap();
    assert!(listed.len() == 6 && listed.iter().all(|it| it["command"] == command));
    // The kept output has spent the budget.
    stack.call(Method::GET, "/stats").await.ok();
}

#[tokio::test]
async fn the_longest_messages_reach_a_command_and_one_that_is_longer_is_refused() {
    let stack = Stack::with(&[], &LEAST).await;
    let input = lines(3 * MB);
    let spec = json!({"command": format!("cat >copy # {}", "x".repeat(MB))});
    assert_eq!(by_socket(&stack, spec, &input).await, Outcome::whole(""));
    assert!(stack.disk().text("copy") == input);

    let mut socket = stack.call(Method::GET, "/exec").socket().await.unwrap();
    let start = json!({"type": "start", "command": "cat >/dev/null"});
    socket.send(start).await;
    socket.expect("started").await;
    // In two frames, so that all of it has been sent when it is refused.
    for (kind, size, is_final) in [(Data::Binary, 4 * MB, false), (Data::Continue, 1, true)] {
        let frame = Frame::message(vec![0; size], OpCode::Data(kind), is_final);
        socket.send_message(Message::Frame(frame)).await;
    }
    assert_eq!(socket.expect("error").await["reason"], "too_large");
}

#[tokio::test]
async fn output_that_spills_leaves_nothing_in_the_workspace() {
    let stack = Stack::start().await;
    let answer = exec(&stack, print(2 * MB)).await.ok();
    assert!(answer["stdout"] == "y\n".repeat(MB));
    assert!(!stack.disk().has(".co"));
}

#[tokio::test]
#[ignore = "needs unshare, mount and user namespaces"]
async fn output_that_the_data_folder_has_no_room_for_goes_to_the_temporary_one() {
    let stack = Stack::with_small_disk(&LEAST).await;
    let fill = json!({"command": "! cat /dev/zero >filler"});
    assert_eq!(exec(&stack, fill).await.ok()["returncode"], 0);
    let answer = exec(&stack, print(12 * MB)).await.ok();
    assert!(answer["stdout"] == "y\n".repeat(6 * MB));
}

#[tokio::test]
#[ignore = "needs unshare, mount and user namespaces"]
async fn on_a_full_disk_output_stays_in_memory_and_beyond_that_the_cause_is_named() {
    let stack = Stack::with_only_a_small_disk(&LEAST).await;
    let answer = exec(&stack, print(2 * MB)).await.ok();
    assert!(answer["stdout"] == "y\n".repeat(MB));
    let message = exec(&stack, print(12 * MB)).await.error(500, "no_space");
    assert!(message.contains("memory budget"), "{message}");

    // The second and third find no room for all of theirs, and say what they have dropped.
    for _ in 0..3 {
        let process = start(&stack, print(1000 * KB)).await;
        let output = || stack.call(Method::GET, &format!("{process}/output"));
        output().await.ok();
        assert_eq!(returncode(&stack, &process).await, 0);
        let page = output().await.ok();
        let kept = page["stdout"].as_str().unwrap().len();
        assert_eq!(page["dropped"], 1000 * KB - kept);
        assert!(kept >= 64 * KB);
    }
}

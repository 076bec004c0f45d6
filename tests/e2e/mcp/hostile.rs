//! What an executor that misbehaves can make a tool hold and say.

use serde_json::json;
use towline_tests::{FakeExecutor, Frame, Frontend, KB, MB};

use super::{Mcp, text};

#[tokio::test]
async fn a_wait_for_output_or_a_turn_ends_although_the_sandbox_is_silent() {
    let frontend = Frontend::alone(&["--tunnel-timeout=1h"]).await;
    let instance = frontend.api().create().await;
    let _fake = FakeExecutor::join(&instance).await;
    let arguments = json!({"process_id": "p", "after": 5, "wait": 0});
    let mcp = Mcp::of(&instance);
    let (output, turn) = tokio::join!(
        mcp.ok("process_output", arguments),
        mcp.ok("ask", json!({"resume": "5:s", "wait": 0}))
    );
    assert!(output.contains("process_id=p and after=5"), "{output}");
    assert!(turn.contains("resume=5:s"), "{turn}");
}

#[tokio::test]
async fn an_endless_answer_is_given_up_or_passed_over_in_bounded_memory() {
    let frontend = Frontend::alone(&["--tunnel-timeout=1h"]).await;
    let instance = frontend.api().create().await;
    let mut fake = FakeExecutor::join(&instance).await;
    let mcp = Mcp::of(&instance);
    mcp.tools().await;
    let before = frontend.process.peak_memory();

    let json = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n";
    let refusal = json.replace("200 OK", "404 Not Found");
    let file = json.replace("json", "octet-stream\r\ncontent-disposition: attachment");
    let write = json!({"path": "/a", "content": ""});
    let process = json!({"process_id": "p"});
    for (tool, arguments, start, words) in [
        ("process_kill", &process, json.to_owned(), "65536 bytes"),
        ("write", &write, format!("{json}{{\"path\":\""), "over 8"),
        ("write", &write, refusal, "not allowed"),
        (
            "read",
            &json!({"path": "/a"}),
            format!("{file}GIF89a"),
            "over 3.75",
        ),
    ] {
        let reply = mcp.call(tool, arguments.clone()).in_background();
        let (stream, _) = fake.request().await;
        fake.send(stream, start.as_bytes()).await;
        while fake.send(stream, &[b'a'; 16 * KB]).await {}
        let said = text(&reply.await, true);
        assert!(said.contains(words) && said.len() < KB, "{said}");
    }

    let reply = mcp.call("read", json!({"path": "/a", "limit": 1}));
    let reply = reply.in_background();
    let (stream, _) = fake.request().await;
    fake.send(stream, file.as_bytes()).await;
    for _ in 0..48 * MB / (16 * KB) {
        assert!(fake.send(stream, &[b'a'; 16 * KB]).await);
    }
    fake.send(stream, b"\nmore").await;
    assert!(text(&reply.await, false).len() < 9 * KB);
    let grown = frontend.process.peak_memory() - before;
    assert!(grown < 32 * MB, "{grown}");
}

#[tokio::test]
async fn a_change_whose_answer_is_cut_is_not_said_to_be_safe_to_repeat() {
    let frontend = Frontend::alone(&["--tunnel-timeout=1h"]).await;
    for status in ["200 OK", "409 Conflict"] {
        let instance = frontend.api().create().await;
        let mut fake = FakeExecutor::join(&instance).await;
        let write = Mcp::of(&instance).call("write", json!({"path": "/a", "content": ""}));
        let reply = write.in_background();
        let (stream, _) = fake.request().await;
        let head = "content-type: application/json\r\ncontent-length: 9999\r\n\r\n{";
        let start = format!("HTTP/1.1 {status}\r\n{head}");
        fake.send(stream, start.as_bytes()).await;
        let reset = Frame::header(Frame::WINDOW_UPDATE, Frame::RST, stream, 0);
        fake.write(&reset).await.unwrap();
        let said = text(&reply.await, true);
        assert!(said.contains("Check whether it took effect"), "{said}");
    }
}

mod slow {
    use super::*;

    #[tokio::test]
    #[ignore = "takes a minute"]
    async fn a_call_that_a_sandbox_never_answers_ends_and_frees_its_stream() {
        let frontend = Frontend::alone(&["--tunnel-timeout=1h", "--max-tenant-streams=3"]).await;
        let instance = frontend.api().create().await;
        let _fake = FakeExecutor::join(&instance).await;
        let (mcp, silent) = (Mcp::of(&instance), "did not answer in 45 s");
        tokio::join!(
            mcp.fails("write", json!({"path": "/a", "content": ""}), silent),
            mcp.fails("exec", json!({"command": "true"}), silent),
            mcp.fails("read", json!({"path": "/a"}), "did not answer in time"),
        );
        let look = || mcp.ok("process_output", json!({"process_id": "p", "wait": 0}));
        tokio::join!(look(), look());
    }
}

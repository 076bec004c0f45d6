//! A tunnel that is cut and comes back: reads go on, and nothing else is sent again.

use std::fs;
use std::time::Duration;

use nix::sys::signal::Signal;
use reqwest::{Method, Response};
use serde_json::json;
use towline_tests::{Call, Executor, KB, MB, Relay, Reply, Stack, in_time, noise, until};

/// With no heartbeats, so that all that the relay carries is the test's own.
async fn start() -> (Stack, Relay) {
    let frontend = ["--tunnel-timeout=1h", "--tunnel-wait=50s"];
    Stack::relayed(&frontend, &["--max-reconnect-pause=100ms"]).await
}

/// A download that the link is too slow to finish behind the test's back.
async fn slowly(relay: &Relay, download: Call) -> Response {
    relay.throttle(Duration::from_millis(2));
    download.stream().await
}

/// Reads to the end, with a cut after each of the first six pieces of 200 KB.
async fn read_over_cuts(relay: &Relay, mut download: Response) -> Vec<u8> {
    let (mut body, mut cuts, dials) = (Vec::new(), 0, relay.dials());
    while let Some(chunk) = in_time("bytes come", download.chunk()).await.unwrap() {
        body.extend_from_slice(&chunk);
        if cuts < 6 && body.len() > (cuts + 1) * 200 * KB {
            relay.cut();
            cuts += 1;
        }
    }
    assert!(relay.dials() > dials + 1, "the download missed the cuts");
    body
}

/// Lets `call`, which is at least `size` bytes long, reach the executor, and loses its answer.
async fn unanswered(
    stack: &mut Stack,
    relay: &Relay,
    call: Call,
    size: usize,
) -> impl Future<Output = Reply> + use<> {
    stack.info().await.ok();
    stack.executor.process.signal(Signal::SIGSTOP);
    let (before, reply) = (relay.carried().len(), call.in_background());
    until("the request has passed", async || {
        relay.carried().len() >= before + size
    })
    .await;
    relay.black_hole();
    stack.executor.process.signal(Signal::SIGCONT);
    reply
}

fn long_name() -> String {
    "n".repeat(250)
}

#[tokio::test]
async fn a_download_goes_on_after_cuts() {
    let ((stack, relay), content) = (start().await, noise(3 * MB));
    let download = slowly(&relay, stack.download(&stack.disk().write("a", &content))).await;
    assert_eq!(download.status(), 200);
    assert!(read_over_cuts(&relay, download).await == content);
}

#[tokio::test]
async fn a_range_goes_on_after_cuts() {
    let ((stack, relay), content) = (start().await, noise(3 * MB));
    let path = stack.disk().write("a", &content);
    for (range, part) in [
        ("bytes=1001-2500000", &content[1001..=2_500_000]),
        ("bytes=-2500000", &content[3 * MB - 2_500_000..]),
    ] {
        let download = slowly(&relay, stack.download(&path).header("range", range)).await;
        assert_eq!(download.status(), 206);
        assert!(read_over_cuts(&relay, download).await == part, "{range}");
    }
}

#[tokio::test]
async fn a_download_goes_on_from_a_restarted_executor() {
    let ((mut stack, relay), content) = (start().await, noise(3 * MB));
    let download = slowly(&relay, stack.download(&stack.disk().write("a", &content))).await;
    stack.executor.process.signal(Signal::SIGKILL);
    relay.cut();
    let _next = Executor::join(&stack, &[]).await;
    assert!(in_time("it ends", download.bytes()).await.unwrap() == content);
}

#[tokio::test]
async fn a_download_fails_if_its_file_changed_during_the_cut() {
    let (stack, relay) = start().await;
    let changes: [fn(&str); 3] = [
        |path| fs::write(path, noise(3 * MB)).unwrap(),
        |path| {
            fs::write(format!("{path}.new"), noise(3 * MB)).unwrap();
            fs::rename(format!("{path}.new"), path).unwrap();
        },
        |path| fs::remove_file(path).unwrap(),
    ];
    for change in changes {
        for range in ["none=", "bytes=5-"] {
            let path = stack.disk().write("a", noise(3 * MB));
            let download = slowly(&relay, stack.download(&path).header("range", range)).await;
            assert!(download.status().is_success());
            relay.cut();
            change(&path);
            let body = in_time("it breaks", download.bytes()).await;
            assert!(body.is_err(), "two versions were joined");
        }
    }
}

#[tokio::test]
async fn a_read_whose_answer_is_lost_is_tried_again() {
    let (mut stack, relay) = start().await;
    let path = stack.disk().write(&long_name(), "content");
    let stat = stack.call(Method::GET, "/files/stat").query("path", &path);
    for read in [
        stat,
        stack.download(&path),
        stack.head(&path),
        stack.list(&path),
    ] {
        let reply = unanswered(&mut stack, &relay, read, path.len()).await;
        relay.cut();
        assert_eq!(reply.await.status, 200);
    }
}

#[tokio::test]
async fn a_write_whose_answer_is_lost_is_502_and_is_not_run_again() {
    let (mut stack, relay) = start().await;
    let (name, path) = (long_name(), stack.path(&long_name()));
    let writes = [(stack.mkdir(&path), true), (stack.put(&path, ""), false)];
    for (write, is_directory) in writes {
        let reply = unanswered(&mut stack, &relay, write, path.len()).await;
        until("the write has run", async || stack.disk().has(&name)).await;
        match is_directory {
            true => fs::remove_dir(&path).unwrap(),
            false => fs::remove_file(&path).unwrap(),
        }
        relay.cut();
        reply.await.error(502, "tunnel_lost");
        stack.info().await.ok();
        assert!(!stack.disk().has(&name));
    }
}

#[tokio::test]
async fn a_write_that_is_sent_as_a_get_is_not_run_again() {
    let (mut stack, relay) = start().await;
    let route = format!("/files/uploads/{}", long_name());
    let delete = stack
        .call(Method::GET, &route)
        .header("x-http-method-override", "DELETE");
    let reply = unanswered(&mut stack, &relay, delete, route.len()).await;
    relay.cut();
    reply.await.error(502, "tunnel_lost");
}

#[tokio::test]
async fn a_command_is_not_run_again_by_the_next_executor() {
    let (mut stack, _relay) = start().await;
    let command = format!(
        "echo ran >> '{}'; while echo; do sleep 1; done",
        stack.path("ledger")
    );
    let exec = stack
        .call(Method::POST, "/exec")
        .json(json!({"command": command}));
    let reply = exec.in_background();
    until("the command runs", async || stack.disk().has("ledger")).await;
    stack.executor.process.kill().await;
    let _next = Executor::join(&stack, &[]).await;
    reply.await.error(502, "tunnel_lost");
    assert_eq!(stack.disk().text("ledger"), "ran\n");
}

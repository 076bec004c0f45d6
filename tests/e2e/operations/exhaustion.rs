//! Connections that get nowhere, descriptors and processes that run out, and input past its limits.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use towline_tests::{
    Call, Exchange, Executor, Frontend, KB, MB, Relay, Stack, Workstation, in_time, multipart,
    noise, until,
};

use crate::process::background::start;
use crate::process::exec::{WITH_CHILD, child_ends, child_starts, exec};
use crate::ssh::library::log_in;

fn listeners(stack: &Stack) -> [&str; 3] {
    let frontend = &stack.frontend;
    [frontend.address(), &frontend.tunnel, &frontend.ssh]
}

/// Sends `start` and then `drip` over and over, until the frontend hangs up.
async fn loiter(mut tcp: TcpStream, start: &[u8], drip: &[u8]) {
    let (mut from, mut to) = tcp.split();
    let trickle = async {
        let mut next = start;
        while to.write_all(next).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(100)).await;
            next = drip;
        }
    };
    let mut heard = Vec::new();
    tokio::select! {
        _ = from.read_to_end(&mut heard) => {}
        () = trickle => {}
    }
}

async fn every_listener_serves(stack: &Stack) {
    let instance = stack.api.create().await;
    let _executor = Executor::join(&instance, &[]).await;
    instance.info().await.ok();
    log_in(stack).await;
}

#[tokio::test]
async fn silent_and_trickling_connections_are_dropped_and_stop_no_one() {
    let stack = Stack::with(&["--header-timeout=5s", "--ssh-login-timeout=5s"], &[]).await;
    let [api, tunnel, ssh] = listeners(&stack);
    let kinds: [(&str, &[u8], &[u8]); 8] = [
        (api, b"", b""),
        (api, b"GET / HTTP/1.1\r\na: ", b"x"),
        (tunnel, b"", b""),
        // A TLS record of 16,000 bytes.
        (tunnel, b"\x16\x03\x01\x3e\x80", b"\x01"),
        (ssh, b"", b""),
        (ssh, b"SSH-2.0-slow\r\n", b""),
        // An SSH packet of 16,004 bytes.
        (ssh, b"SSH-2.0-slow\r\n\0\0\x3e\x84", b"\x04"),
        (ssh, b"SSH-2.0-", b"x"),
    ];
    let mut loiterers = Vec::new();
    for (address, start, drip) in kinds.repeat(10) {
        let tcp = TcpStream::connect(address).await.unwrap();
        loiterers.push(loiter(tcp, start, drip));
    }
    let dropped = in_time("each is dropped", join_all(loiterers));
    tokio::join!(dropped, every_listener_serves(&stack));
}

#[tokio::test]
async fn a_frontend_out_of_descriptors_drops_strangers_to_serve_others() {
    let stack = Stack::alone(&["--header-timeout=1h", "--ssh-login-timeout=1h"]).await;
    let mut socket = stack.call(Method::GET, "/ws").socket().await.unwrap();
    let ssh = log_in(&stack).await;
    let mut kept = stack.info().begin().await;
    kept.reply().await.ok();
    stack.frontend.process.cap_descriptors(30);
    let mut silent = Vec::new();
    for address in listeners(&stack).repeat(30) {
        silent.push(TcpStream::connect(address).await.unwrap());
    }
    stack.frontend.process.logs("Too many open files").await;

    every_listener_serves(&stack).await;
    socket.send(json!({"type": "CONNECT"})).await;
    socket.expect("CONNECTED").await;
    ssh.channel_open_session().await.unwrap();
    kept.write(b"GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n")
        .await;
    kept.reply().await.ok();
    let log = stack.frontend.process.log();
    assert!(
        !log.lines()
            .any(|line| line.contains("tunnel down") && line.contains(&stack.id))
    );
}

#[tokio::test]
async fn an_executor_out_of_descriptors_names_the_cause_and_recovers() {
    let stack = Stack::start().await;
    let large = stack.disk().sparse("large", 1024 * MB);
    stack.executor.process.cap_descriptors(12);
    let mut held = Vec::new();
    while let download = stack.download(&large).stream().await
        && download.status() == 200
    {
        held.push(download);
    }
    let exec = || exec(&stack, json!({"command": "true"}));
    for call in [
        stack.put(&stack.path("a"), "a"),
        stack.download(&large),
        exec(),
    ] {
        let reply = call.await;
        let message = reply.json(500)["message"].to_string().to_lowercase();
        assert!(message.contains("too many open files"), "{reply:?}");
    }
    drop(held);
    until("a command runs", async || exec().await.status == 200).await;
}

#[tokio::test]
#[ignore = "needs OpenSSH, prlimit and setpriv"]
async fn at_the_limit_on_processes_all_works_but_starting_one() {
    /// Longer than the executor keeps a thread that has nothing to do.
    const QUIET: Duration = Duration::from_secs(12);

    let relay = Relay::start().await;
    let by_name = relay.address().replace("127.0.0.1", "localhost");
    let frontend = Frontend::start(&["--advertise", &by_name]).await;
    relay.forward_to(&frontend.tunnel);
    relay.stop_recording();
    let stack = Stack::on(frontend, |program, _| program.not_as_root()).await;
    let process = start(&stack, json!({"command": WITH_CHILD})).await;
    child_starts(&stack).await;
    stack.executor.process.cap_processes().await;
    tokio::time::sleep(QUIET).await;

    relay.cut();
    until("the tunnel is back", async || {
        stack.executor.process.log().matches("tunnel up").count() > 1
    })
    .await;
    stack.answers().await;
    let refusal = exec(&stack, json!({"command": "true"})).await;
    let message = refusal.error(429, "too_many_processes");
    assert!(message.contains("limit on processes"), "{message}");
    assert!(super::stats::stats(&stack).await["processes"].as_u64() > Some(0));

    let on = |method, route, name| stack.call(method, route).query("path", &stack.path(name));
    let (path, content) = (stack.path("d/a"), noise(24 * MB));
    stack.mkdir(&stack.path("d")).await.ok();
    let mut changes = on(Method::GET, "/files/watch", "d").events().await;
    stack.put(&path, content.clone()).await.ok();
    assert_eq!(changes.next().await.unwrap()["path"], path);
    // Neither of these keeps the last thread from other work.
    let archive = on(Method::GET, "/files/archive", "d").stream().await;
    let _stalled = on(Method::PUT, "/files/archive", "e").announce(MB).await;
    stack.download(&path).await.holds(200, &content);
    let archive = archive.bytes().await.unwrap();
    let unpack = on(Method::PUT, "/files/archive", "copy").body(archive);
    unpack.await.ok();
    assert!(stack.disk().read("copy/a") == content);
    let listing = stack.list(&stack.path("copy")).await.ok();
    assert_eq!(listing["items"][0]["name"], "a");

    let workstation = Workstation::of(&stack).await;
    workstation.folder.write("out", "there and back");
    workstation.run("scp out box:b; scp box:b back").await;
    assert_eq!(workstation.folder.text("back"), "there and back");

    // Its child is in another group, so this takes a search of the session.
    stack.call(Method::DELETE, &process).await.ok();
    child_ends(&stack).await;
    stack.executor.process.logs("method=DELETE").await;
    assert!(!stack.executor.process.log().contains("panicked"));
}

/// Announces `length` bytes, and sends `start` and then filler until there is an answer.
async fn overfeed(call: Call, length: usize, start: &str) -> (u16, usize) {
    let mut exchange = call.announce(length).await;
    exchange.write(start.as_bytes()).await;
    let (filler, mut sent) = (vec![b'A'; 256 * KB], start.len());
    while !exchange.is_answered() && sent + filler.len() <= length {
        exchange.write(&filler).await;
        sent += filler.len();
    }
    (exchange.reply().await.status, sent)
}

#[tokio::test]
async fn input_past_each_limit_is_refused_before_its_end_and_within_a_memory_cap() {
    let stack = Stack::with_agent("cat").await;
    stack.frontend.process.cap_memory(64 * MB);
    stack.executor.process.cap_memory(128 * MB);
    let post = |route| stack.call(Method::POST, route);
    let form = |route| post(route).header("content-type", "multipart/form-data; boundary=b");
    let part = |field: &str| format!("--b\r\ncontent-disposition: form-data; name={field}\r\n\r\n");
    let (huge, allowed) = (1024 * 1024 * MB, 150 * MB);
    let cases = [
        (stack.api.post("/api/agent"), huge, String::new(), 413),
        (stack.api.post("/api/join-keys"), huge, String::new(), 413),
        (stack.api.post("/api/ssh-keys"), huge, String::new(), 413),
        (stack.put(&stack.path("a"), ""), huge, String::new(), 413),
        (post("/input"), huge, String::new(), 413),
        (post("/exec"), allowed, String::new(), 413),
        (post("/processes"), allowed, String::new(), 413),
        (form("/files/upload"), allowed, String::new(), 400),
        (form("/files/upload"), allowed, "--b\r\na: ".to_owned(), 400),
        (form("/files/upload"), allowed, part("path"), 400),
        (form("/input"), allowed, part("prompt"), 400),
    ];
    let mut wrong = Vec::new();
    for (number, (call, length, start, expected)) in cases.into_iter().enumerate() {
        let (status, sent) = overfeed(call, length, &start).await;
        if status != expected || sent > 100 * MB {
            wrong.push((number, status, sent));
        }
    }
    assert_eq!(wrong, []);

    // This one is read to its end, and not kept, so that the refusal can give its size.
    let large = multipart(&[("file", &vec![0; allowed])]);
    let refusal = post("/input").form(large).await.json(400);
    assert!(refusal["message"].to_string().contains("(150"), "{refusal}");

    let mut head = Exchange::connect(&stack.api).await;
    head.write(b"GET /healthz HTTP/1.1\r\na: ").await;
    head.write(&[b'a'; 128 * KB]).await;
    assert_eq!(head.reply().await.status, 431);
    let chunked = stack
        .api
        .post("/api/agent")
        .body(vec![b' '; 2 * MB])
        .chunked();
    chunked.await.error(413, "too_large");
    let nested = stack.call(Method::POST, "/input").body("[".repeat(MB));
    assert_eq!(nested.await.status, 400);
    stack.input(json!({"prompt": "fine"})).await.ok();
}

//! A sandbox whose executor has been replaced by something that misbehaves.

use std::time::Duration;

use reqwest::{Method, Response};
use serde_json::json;
use tokio::io::{AsyncWriteExt, copy, repeat};
use tokio::task::JoinSet;
use towline_tests::{Call, Executor, FakeExecutor, Frame, Instance, KB, MB, Stack, in_time};

use crate::gateway::wire::Wire;
use crate::gateway::{Outside, grant, variables};

/// What the manual allows a tunnel with a few streams.
const BOUND: usize = 128 * MB;

/// The fake executor sends no heartbeats. With this, its silence does not end its tunnel.
const PATIENT: &str = "--tunnel-timeout=1h";

pub(crate) const ENDLESS_FILE: &[u8] =
    b"HTTP/1.1 200 OK\r\ncontent-type: application/octet-stream\r\n\
    content-disposition: attachment\r\ncontent-length: 1000000000000\r\n\r\n";

/// A frontend under a memory cap, an honest instance, and the fake executor's.
struct Scene {
    neighbour: Stack,
    instance: Instance,
    fake: FakeExecutor,
}

impl Scene {
    async fn start(flags: &[&str]) -> Self {
        let mut neighbour = Stack::with(flags, &[]).await;
        for process in neighbour.frontend.processes() {
            process.cap_memory(BOUND);
        }
        let instance = neighbour.api.create().await;
        let fake = FakeExecutor::join(&instance).await;
        Self {
            neighbour,
            instance,
            fake,
        }
    }

    /// Answers `call` with `head`, and returns its stream and the caller's unread answer.
    async fn begin(&mut self, call: Call, head: &[u8]) -> (u32, Response) {
        let answer = async {
            let stream = self.fake.accept().await;
            assert!(self.fake.send(stream, head).await);
            stream
        };
        tokio::join!(answer, call.stream())
    }
}

async fn is_served(neighbour: &Stack) {
    let path = neighbour.path("a");
    neighbour.put(&path, "fine").await.ok();
    neighbour.download(&path).await.holds(200, "fine");
}

/// Uses the neighbour all through `mischief`, and after it.
async fn unnoticed(neighbour: &Stack, mischief: impl Future<Output = ()>) {
    let mut mischief = std::pin::pin!(mischief);
    let mut is_over = false;
    while !is_over {
        let mut round = std::pin::pin!(async {
            tokio::time::sleep(Duration::from_millis(50)).await;
            is_served(neighbour).await;
        });
        tokio::select! {
            () = &mut round => {}
            () = &mut mischief => is_over = true,
        }
        if is_over {
            round.await;
        }
    }
    is_served(neighbour).await;
}

#[tokio::test]
async fn opening_a_stream_ends_the_tunnel() {
    let Scene {
        neighbour,
        instance,
        ..
    } = Scene::start(&[PATIENT]).await;
    for opening in [
        Frame::header(Frame::WINDOW_UPDATE, Frame::SYN, 2, 0),
        Frame::header(Frame::DATA, Frame::SYN, 2, 0),
        Frame::data(1001, b"for a stream to come"),
    ] {
        let mut fake = FakeExecutor::join(&instance).await;
        instance.becomes("running").await;
        fake.write(&opening).await.unwrap();
        unnoticed(&neighbour, fake.is_dropped()).await;
    }
}

#[tokio::test]
async fn no_redirect_cookie_or_page_reaches_the_caller() {
    let mut scene = Scene::start(&[PATIENT]).await;
    let extra = "location: /elsewhere\r\nset-cookie: a=b\r\nrefresh: 0\r\n\
        access-control-allow-origin: *\r\nconnection: close\r\ncontent-length: 2";
    for (status, kind, is_download, expected) in [
        (302, "application/json", false, 502),
        (201, "application/json", false, 502),
        (200, "text/html", false, 502),
        (404, "text/html", true, 502),
        (200, "image/svg+xml", true, 502),
        (200, "application/octet-stream", true, 502),
        (
            200,
            "application/json\r\ncontent-type: text/html",
            false,
            502,
        ),
        (200, "application/json", false, 200),
    ] {
        let call = match is_download {
            true => scene.instance.download("/a"),
            false => scene.instance.info(),
        };
        let answer = format!("HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\n{extra}\r\n\r\n{{}}");
        let (_, reply) = scene.begin(call, answer.as_bytes()).await;
        assert_eq!(reply.status(), expected, "{answer}");
        assert_eq!(reply.headers()["content-type"], "application/json");
        for name in [
            "location",
            "set-cookie",
            "refresh",
            "access-control-allow-origin",
        ] {
            assert!(!reply.headers().contains_key(name), "{name}: {answer}");
        }
    }
}

#[tokio::test]
async fn an_endless_head_is_cut_off() {
    let Scene {
        neighbour,
        instance,
        mut fake,
    } = Scene::start(&[PATIENT]).await;
    for filler in ["x", "x\r\na: "] {
        let reply = instance.info().in_background();
        let stream = fake.accept().await;
        fake.send(stream, b"HTTP/1.1 200 OK\r\na: ").await;
        let filler = filler.repeat(4 * KB);
        unnoticed(&neighbour, async {
            while fake.send(stream, filler.as_bytes()).await {}
        })
        .await;
        reply.await.error(502, "bad_executor_answer");
    }
}

#[tokio::test]
async fn an_endless_body_is_never_held_and_ends_with_its_caller() {
    let mut scene = Scene::start(&[PATIENT]).await;
    let head = b"HTTP/1.1 500 X\r\ncontent-type: application/json\r\n\r\n";
    let (stream, mut answer) = scene.begin(scene.instance.info(), head).await;
    let filler = vec![b' '; 64 * KB];
    let pour = async { while scene.fake.send(stream, &filler).await {} };
    let read = async move {
        let mut size = 0;
        while size < BOUND + MB {
            size += answer.chunk().await.unwrap().unwrap().len();
        }
    };
    unnoticed(&scene.neighbour, async { tokio::join!(pour, read).0 }).await;
}

#[tokio::test]
async fn an_answer_in_one_byte_and_empty_frames_arrives_whole() {
    let mut scene = Scene::start(&[PATIENT]).await;
    let (stream, mut answer) = scene
        .begin(scene.instance.download("/a"), ENDLESS_FILE)
        .await;
    let frames = [Frame::data(stream, b"x"), Frame::data(stream, b"")].concat();
    scene.fake.write(&frames.repeat(20_000)).await.unwrap();
    let mut content = Vec::new();
    while content.len() < 20_000 {
        content.extend(in_time("content", answer.chunk()).await.unwrap().unwrap());
    }
    assert!(content == [b'x'; 20_000]);
}

#[tokio::test]
async fn sending_past_the_window_of_a_stalled_caller_ends_the_tunnel() {
    let mut scene = Scene::start(&[PATIENT]).await;
    let (stream, _unread) = scene
        .begin(scene.instance.download("/a"), ENDLESS_FILE)
        .await;
    let frames = [
        Frame::data(stream, b"x").repeat(100),
        Frame::data(stream, &[0; 32 * KB]),
    ];
    is_dropped_for(scene, &frames.concat(), "overran a stream's window").await;
}

#[tokio::test]
async fn sending_without_ever_reading_ends_the_tunnel() {
    // Each ping and each probe earns a reply.
    let ping = Frame::header(Frame::PING, Frame::SYN, 0, 0);
    let probe = Frame::data(1, &[2; 9]);
    let (scene, flood) = (Scene::start(&[PATIENT]).await, [ping, probe].concat());
    is_dropped_for(scene, &flood.repeat(KB), "overran").await;
}

/// Sends `frames` over and over, until the frontend logs `cause`.
async fn is_dropped_for(mut scene: Scene, frames: &[u8], cause: &str) {
    let holder = scene.neighbour.frontend.holder();
    unnoticed(&scene.neighbour, async {
        let send = async { while scene.fake.write(frames).await.is_ok() {} };
        // Behind a balancer, a peer that never reads does not hear that it was dropped.
        let is_dropped = holder.logs(cause);
        futures_util::future::select(std::pin::pin!(send), std::pin::pin!(is_dropped)).await;
    })
    .await;
    assert!(holder.logs(cause).await.contains("tunnel down"));
}

#[tokio::test]
async fn a_tether_frame_past_the_window_ends_only_that_stream() {
    let mut scene = Scene::start(&[PATIENT]).await;
    let call = scene.instance.call(Method::GET, "/ports/80/");
    let frame = [&[0][..], &u64::MAX.to_be_bytes(), ENDLESS_FILE].concat();
    let (stream, answer) = scene.begin(call, &frame).await;
    let pour = async { while scene.fake.send(stream, &[0; 64 * KB]).await {} };
    unnoticed(&scene.neighbour, pour).await;
    assert!(answer.bytes().await.is_err());
    assert_eq!(scene.instance.status().await, "running");
}

#[tokio::test]
async fn a_request_that_is_never_answered_ends_with_its_caller() {
    let Scene {
        neighbour,
        instance,
        mut fake,
    } = Scene::start(&[PATIENT, "--stall-timeout=3s"]).await;
    // One on a plain stream, and one on a tether.
    for call in [instance.info(), instance.list("/")] {
        let waiting = call.begin().await;
        let stream = fake.accept().await;
        drop(waiting);
        unnoticed(&neighbour, fake.sees_closed(stream)).await;
    }
}

/// An honest instance on a frontend under the cap, and a new one. Both have a gateway to `outside`.
async fn with_gateways(outside: &Outside, flags: &[&str]) -> (Stack, Instance) {
    let mut neighbour = Stack::on(outside.frontend(flags).await, |program, _| program).await;
    for process in neighbour.frontend.processes() {
        process.cap_memory(BOUND);
    }
    grant(&neighbour, outside.everything()).await.ok();
    let fields = json!({"gateway": outside.everything()});
    let instance = neighbour.api.create_with(fields).await;
    (neighbour, instance)
}

async fn has_its_gateway(neighbour: &Stack, outside: &Outside) {
    let mut near = Wire::to(&variables(neighbour).await["LLM_URL"]).await;
    let (reply, _) = tokio::join!(near.ask("GET /", ""), outside.answer());
    reply.holds(200, "fine");
}

#[tokio::test]
async fn connections_and_requests_without_end_harm_only_their_sandbox() {
    const MOST: usize = 32;
    let outside = Outside::start().await;
    let limit = format!("--max-outbound-connections={MOST}");
    let (neighbour, instance) = with_gateways(&outside, &[&limit, "--header-timeout=1h"]).await;
    let _executor = Executor::join(&instance, &[]).await;
    let found = variables(&instance).await;
    let (mut held, mut floods) = (Vec::new(), JoinSet::new());
    unnoticed(&neighbour, async {
        // Each asks for an endless answer, and reads none of it.
        for _ in 1..MOST {
            let mut near = Wire::to(&found["LLM_URL"]).await;
            near.request("GET /", "").await;
            let (from, mut to) = outside.server.accept().await.into_split();
            Wire::on(tokio::io::join(from, tokio::io::sink()))
                .head()
                .await;
            floods.spawn(async move {
                to.write_all(ENDLESS_FILE).await?;
                copy(&mut repeat(0), &mut to).await
            });
            held.push(near);
        }
        let mut asking = Wire::to(&found["HTTP_PROXY"]).await;
        let line = format!("GET http://refused.test/{}", "a".repeat(30 * KB));
        for _ in 0..100 {
            asking.ask(&line, "").await.error(403, "gateway_forbidden");
            for _ in 0..3 {
                let mut near = Wire::to(&found["LLM_URL"]).await;
                near.request("GET /", "").await;
            }
        }
        held.push(asking);
        let mut last = Wire::to(&found["LLM_URL"]).await;
        let refusal = last.ask("GET /", "").await;
        refusal.error(429, "too_many_connections");
    })
    .await;
    has_its_gateway(&neighbour, &outside).await;
    assert!(neighbour.frontend.holder().log().len() < MB);
}

#[tokio::test]
async fn notices_without_end_get_no_more_than_the_limit_even_if_no_end_is_confirmed() {
    const SWITCHING: &str = "HTTP/1.1 101 X\r\nconnection: upgrade\r\nupgrade: towline-raw\r\n\r\n";
    const NOTICE: &str = "{\"connection\":1,\"peer_port\":1}\n";
    const CONFIGURED: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\
        connection: close\r\ncontent-length: 16\r\n\r\n{\"success\":true}";
    const END_OF_TETHER: [u8; 9] = [3, 0, 0, 0, 0, 0, 0, 0, 0];
    let outside = Outside::start().await;
    let (neighbour, instance) = with_gateways(&outside, &[PATIENT]).await;
    let mut fake = FakeExecutor::join_listening(&instance).await;
    let holder = neighbour.frontend.holder();
    unnoticed(&neighbour, async {
        let (configuration, _) = fake.request().await;
        fake.send(configuration, CONFIGURED).await;
        let (notices, head) = fake.request().await;
        assert!(head.contains("GET /raw/gateway/connections"), "{head}");
        let first = SWITCHING.to_owned() + &NOTICE.repeat(100);
        fake.send(notices, &Frame::tethered(first.as_bytes())).await;
        let request =
            format!("{SWITCHING}GET http://refused.test/ HTTP/1.1\r\nconnection: close\r\n\r\n");
        for count in 0..200 {
            let (connection, _) = fake.request().await;
            fake.send(connection, &Frame::tethered(request.as_bytes()))
                .await;
            fake.send(notices, &Frame::tethered(NOTICE.as_bytes()))
                .await;
            // A request whose connection has already ended is neither answered nor logged.
            let status = if count < 128 { "1.1 403" } else { "1.1 429" };
            fake.hears(connection, status).await;
            fake.send(connection, &END_OF_TETHER).await;
        }
        holder.logs("too_many_connections").await;
        // One line without end.
        while fake.send(notices, &Frame::tethered(&[b' '; 4 * KB])).await {}
    })
    .await;
    assert_eq!(holder.log().matches("gateway_forbidden").count(), 128);
    has_its_gateway(&neighbour, &outside).await;
}

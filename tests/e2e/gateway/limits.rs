//! How many connections a sandbox may have, and how fast it may make them.

use std::time::{Duration, Instant};

use towline_tests::{Executor, Stack, until};

use super::wire::Wire;
use super::{Outside, Scene, grant, variables};

#[tokio::test]
async fn one_connection_too_many_gets_one_refusal_until_another_ends() {
    let scene = Scene::start(&["--max-outbound-connections=2"]).await;
    let (first, (mut near, mut far)) = (scene.connect().await, scene.connect().await);
    let mut third = scene.dial("LLM_URL").await;
    third.send("GET / HTTP/1.1\r\n\r\n".repeat(2)).await;
    assert!(
        third
            .reply()
            .await
            .error(429, "too_many_connections")
            .contains("its 2 ")
    );
    third.ends().await;
    near.talks_with(&mut far).await;
    drop(first);
    let is_let_in = async || scene.llm().get("/..%2f").await.status == 403;
    until("there is a place again", is_let_in).await;
}

#[tokio::test]
async fn connections_count_against_the_tenants_quota_of_which_a_sandbox_gets_half() {
    let outside = Outside::start().await;
    let stack = Stack::on(
        outside.frontend(&["--max-tenant-streams=4"]).await,
        |it, _| it,
    )
    .await;
    let mut others = Vec::new();
    for _ in 0..2 {
        let instance = stack.api.create().await;
        let executor = Executor::join(&instance, &[]).await;
        grant(&instance, outside.everything()).await.ok();
        others.push((variables(&instance).await["HTTP_PROXY"].clone(), executor));
    }
    let (gateway, line) = (outside.everything(), format!("CONNECT {}", outside.host()));
    let scene = Scene::on(stack, outside, gateway).await;
    let connect = async |proxy: &str| {
        let mut near = Wire::to(proxy).await;
        (near.ask(&line, "").await, near)
    };
    let _own = (scene.connect().await, scene.connect().await);
    connect(&scene.variables["HTTP_PROXY"])
        .await
        .0
        .error(429, "too_many_connections");
    let held = [connect(&others[0].0).await, connect(&others[0].0).await];
    assert!(held.iter().all(|(reply, _)| reply.status == 200));
    connect(&others[1].0).await.0.error(429, "stream_quota");
}

#[tokio::test]
async fn connections_and_requests_past_the_rate_wait_and_are_not_refused() {
    let scene = Scene::start(&["--max-outbound-rate=10"]).await;
    let start = Instant::now();
    for _ in 0..15 {
        let mut near = scene.dial("LLM_URL").await;
        for _ in 0..2 {
            near.ask("TRACE /", "")
                .await
                .error(403, "gateway_forbidden");
        }
    }
    // Ten more than the burst. A slow machine only adds to this.
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_connection_that_is_silent_or_half_closed_and_stalled_is_ended() {
    let scene = Scene::start(&["--header-timeout=2s", "--stall-timeout=1s"]).await;
    let (mut quiet, mut quiet_far) = scene.connect().await;
    let (mut near, mut far) = scene.connect().await;
    near.half_close().await;
    far.ends().await;
    scene.dial("LLM_URL").await.ends().await;
    near.ends().await;
    quiet.talks_with(&mut quiet_far).await;
}

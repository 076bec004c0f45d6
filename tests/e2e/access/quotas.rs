//! What one tenant may take of a frontend.

use futures_util::future::join_all;
use reqwest::Method;
use russh::ChannelMsg;
use towline_tests::{Executor, Frontend, MB, Stack, in_time, noise, until};

use crate::ports::tcp::Server;
use crate::ssh::library::log_in;

#[tokio::test]
async fn of_racing_creations_exactly_the_quota_succeed() {
    let frontend = Frontend::start(&["--max-tenant-instances=3"]).await;
    let api = frontend.api();
    let replies = join_all((0..20).map(|_| api.post("/api/agent").in_background())).await;
    let (made, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 200);
    assert_eq!(made.len(), 3);
    for reply in refused {
        reply.error(429, "instance_quota");
    }
    let listed = api.get("/api/agent").await.ok();
    assert_eq!(listed["instances"].as_array().unwrap().len(), 3);

    frontend.caller(&["--tenant=other"]).await.create().await;
    let first = api.instance(made[0].ok()["instance_id"].as_str().unwrap());
    first.delete().await.ok();
    api.create().await;
}

#[tokio::test]
async fn an_executor_with_a_join_key_waits_for_room_in_the_quota() {
    let frontend = Frontend::start(&["--max-tenant-instances=1"]).await;
    let api = frontend.api();
    let first = api.create().await;
    let key = api.post("/api/join-keys").await.ok();
    let _executor = Executor::spawn(Executor::program(key["join"].as_str().unwrap()));
    frontend.holder().logs("instance_quota").await;
    first.delete().await.ok();
    frontend.holder().logs("tunnel up").await;
    api.post("/api/agent").await.error(429, "instance_quota");
}

async fn has_room(stack: &Stack) {
    until("a stream is free", async || {
        stack.info().await.status == 200
    })
    .await;
}

#[tokio::test]
async fn transfers_websockets_and_ssh_channels_share_a_tenants_streams() {
    let stack = Stack::alone(&["--max-tenant-streams=3"]).await;
    let server = Server::start().await;
    let upload = stack.half_of(stack.put(&stack.path("a"), noise(MB))).await;
    let socket = stack.call(Method::GET, "/ws").socket().await.unwrap();
    let client = log_in(&stack).await;
    let forward = || client.channel_open_direct_tcpip("127.0.0.1", server.port.into(), "", 0);
    let channel = forward().await.unwrap();

    stack.info().await.error(429, "stream_quota");
    let port = stack.call(Method::GET, &format!("/ports/{}/", server.port));
    port.await.error(429, "stream_quota");
    let refusal = stack.call(Method::GET, "/ws").socket().await.err().unwrap();
    assert_eq!(refusal.status, 429);
    assert!(forward().await.is_err());
    let mut command = client.channel_open_session().await.unwrap();
    command.exec(false, "true").await.unwrap();
    let told = in_time("a refusal", command.wait()).await;
    assert!(
        matches!(&told, Some(ChannelMsg::ExtendedData { data, .. }) if data.ends_with(b"did not run\n")),
        "{told:?}"
    );

    // The tenant's other instances share the quota. Stopping work and other tenants are outside it.
    stack
        .api
        .create()
        .await
        .info()
        .await
        .error(429, "stream_quota");
    assert_eq!(
        stack.call(Method::DELETE, "/processes/none").await.status,
        404
    );
    let theirs = stack
        .frontend
        .caller(&["--tenant=other"])
        .await
        .create()
        .await;
    let _executor = Executor::join(&theirs, &[]).await;
    theirs.info().await.ok();

    let mut replacements = Vec::new();
    let mut replace = async || {
        has_room(&stack).await;
        until("a socket opens", async || {
            let socket = stack.call(Method::GET, "/ws").socket().await;
            socket.map(|socket| replacements.push(socket)).is_ok()
        })
        .await;
        stack.info().await.error(429, "stream_quota");
    };
    drop(upload);
    replace().await;
    drop(socket);
    replace().await;
    channel.close().await.unwrap();
    replace().await;
}

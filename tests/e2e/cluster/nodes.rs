//! What one node does reaches the others.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::future::join_all;
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{
    Api, Database, Executor, FakeExecutor, Frame, Frontend, Program, Relay, until,
};

use super::{BY_NEWS, held_by_first, revocation_reaches_all, three};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_that_start_at_once_share_their_keys_and_instances() {
    let nodes = three(&Database::empty().await, &[]).await;
    let (executor, entrances) = held_by_first(&nodes).await;
    let path = executor.workspace.path("note");
    entrances[1].put(&path, "hello").await.ok();
    for entrance in &entrances {
        let stranger = nodes[0].token(&["--tenant=other"]).await;
        let refused = entrance.with_token(&stranger).download(&path).await;
        refused.error(404, "instance_not_found");
        let entrance = entrance.with_token(nodes[2].api().token());
        entrance.download(&path).await.holds(200, "hello");
        assert_eq!(entrance.status().await, "running");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn hops_work_at_every_log_level() {
    for level in ["error", "warn", "debug"] {
        let nodes = three(
            &Database::empty().await,
            &["--log-level", level, "--tunnel-wait=5s"],
        )
        .await;
        held_by_first(&nodes).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and curl"]
async fn an_executors_secret_does_not_pass_as_a_nodes() {
    let database = Database::empty().await;
    let node = Frontend::node(&database, &[]).await;
    let join = node.api().create().await.join;
    let fields = URL_SAFE_NO_PAD.decode(join.strip_prefix("towline1_").unwrap());
    let fields: Value = serde_json::from_slice(&fields.unwrap()).unwrap();
    let real = database
        .texts("SELECT material FROM keys WHERE purpose = 'nodes'")
        .await;
    for (secret, status) in [
        (fields["key"].as_str().unwrap(), 401),
        (&*join, 401),
        (node.api().token(), 401),
        (&*real[0], 101),
    ] {
        let mut curl = Program::system("curl")
            .args(&[
                "--silent",
                "--insecure",
                "--http1.1",
                "--no-buffer",
                "--include",
            ])
            .args(&["-H", "Connection: upgrade", "-H", "Upgrade: towline/1"])
            .args(&["-H", &format!("Towline-Node-Secret: {secret}")])
            .args(&[&format!("https://{}/tunnel", node.tunnel)])
            .spawn();
        curl.prints(&format!("HTTP/1.1 {status}")).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_delete_reaches_every_node() {
    let nodes = three(&Database::empty().await, BY_NEWS).await;
    let (mut executor, entrances) = held_by_first(&nodes).await;
    entrances[1].delete().await.ok();
    assert_eq!(executor.process.exit_code().await, Some(0));
    for entrance in &entrances {
        entrance.info().await.error(404, "instance_not_found");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_delete_whose_news_was_lost_still_ends_the_tunnel() {
    let database = Database::empty().await;
    let nodes = three(&database, &["--node-lease=2s"]).await;
    let (_executor, entrances) = held_by_first(&nodes).await;
    database.run("DELETE FROM instances").await;
    nodes[0].process.logs("tunnel down").await;
    for entrance in &entrances {
        entrance.info().await.error(404, "instance_not_found");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn after_a_rotation_every_node_reaches_the_new_executor() {
    let nodes = three(&Database::empty().await, BY_NEWS).await;
    let (_old, entrances) = held_by_first(&nodes).await;
    let rotated = entrances[1].rotate().await.ok();
    nodes[0].process.logs("tunnel down").await;
    let new = Executor::spawn(Executor::program(rotated["join"].as_str().unwrap()));
    for entrance in &entrances {
        let pwd = entrance
            .call(Method::POST, "/exec")
            .json(json!({"command": "pwd"}));
        assert_eq!(
            pwd.await.ok()["stdout"],
            format!("{}\n", new.workspace.root())
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_revocation_and_a_retired_key_reach_every_node() {
    let nodes = three(&Database::empty().await, BY_NEWS).await;
    let all_answer = async |api: &Api, status: u16| {
        for node in &nodes {
            let api = node.api().with_token(api.token());
            until("the node knows", async || {
                api.get("/api/agent").await.status == status
            })
            .await;
        }
    };
    let api = nodes[0].api();
    revocation_reaches_all(&nodes).await;

    all_answer(&api, 200).await;
    for verb in ["rotate", "retire"] {
        nodes[0].command(&["signing-key", verb]).output().await;
    }
    all_answer(&api, 401).await;
    all_answer(&nodes[0].caller(&[]).await, 200).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_instance_expires_once() {
    let nodes = three(&Database::empty().await, &[]).await;
    let (mut executor, entrances) = held_by_first(&nodes).await;
    entrances[1]
        .call(Method::POST, "/renew")
        .query("ttl", "1ms")
        .await
        .ok();
    assert_eq!(executor.process.exit_code().await, Some(0));
    let mut deletions = 0;
    for mut node in nodes {
        node.process.stop().await;
        deletions += node.process.log().matches("instance deleted").count();
    }
    assert_eq!(deletions, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_quota_of_instances_holds_across_nodes() {
    let nodes = three(&Database::empty().await, &["--max-tenant-instances=5"]).await;
    let create = |node: &Frontend| node.api().post("/api/agent").in_background();
    let replies = join_all(nodes.iter().cycle().take(30).map(create)).await;
    let count = |status: u16| {
        replies
            .iter()
            .filter(|reply| reply.status == status)
            .count()
    };
    assert_eq!((count(200), count(429)), (5, 25));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_was_forgotten_keeps_the_tunnels_that_no_other_took() {
    let database = Database::empty().await;
    let mut nodes = three(&database, &["--node-lease=1s", "--tunnel-timeout=1h"]).await;
    let (_executor, entrances) = held_by_first(&nodes).await;
    nodes[0].process.signal(SIGSTOP);
    entrances[1].becomes("disconnected").await;
    nodes[0].process.signal(SIGCONT);
    entrances[1].becomes("running").await;
    entrances[1].info().await.ok();
    assert_eq!(
        database.texts("SELECT epoch::TEXT FROM tunnels").await,
        ["1"]
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_clone_that_slept_through_two_others_is_refused_at_any_node() {
    let database = Database::empty().await;
    let relay = Relay::start().await;
    let advertise = format!("--advertise={}", relay.address());
    let nodes = three(&database, &[&advertise, "--tunnel-timeout=3s"]).await;
    relay.forward_to(&nodes[0].tunnel);
    let instance = nodes[0].api().create().await;
    let mut clones = vec![Executor::join(&instance, &[]).await];
    clones[0].process.signal(SIGSTOP);
    // So that it gets no goodbye.
    relay.black_hole();
    for epoch in ["2", "3"] {
        clones.push(Executor::spawn(Executor::program(&instance.join)));
        until("it joins", async || {
            database.texts("SELECT epoch::TEXT FROM tunnels").await == [epoch]
        })
        .await;
    }
    relay.forward_to(&nodes[1].tunnel);
    clones[0].process.signal(SIGCONT);
    assert_eq!(clones[0].process.exit_code().await, Some(3));
    assert_eq!(
        database.texts("SELECT epoch::TEXT FROM tunnels").await,
        ["3"]
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_sandbox_that_trickles_cannot_fill_the_link_that_others_share() {
    let nodes = three(&Database::empty().await, &["--tunnel-timeout=1h"]).await;
    let (_executor, entrances) = held_by_first(&nodes).await;
    let hostile = nodes[0].api().create().await;
    let mut fake = FakeExecutor::join(&hostile).await;
    let _waiting = nodes[1]
        .api()
        .instance(&hostile.id)
        .download("/a")
        .begin()
        .await;
    let stream = fake.accept().await;
    fake.send(stream, crate::tunnel::hostile::ENDLESS_FILE)
        .await;
    fake.write(&Frame::data(stream, b"x").repeat(5000))
        .await
        .unwrap();
    assert!(fake.send(stream, b"the stream is still open").await);
    entrances[1].info().await.ok();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_cannot_be_reached_is_named_in_the_log() {
    let (hangs_up, silent) = (
        Relay::start().await,
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let silent = silent.local_addr().unwrap().to_string();
    tokio::join!(is_named(hangs_up.address()), is_named(&silent));
}

async fn is_named(dead_end: &str) {
    let (database, wrong) = (
        Database::empty().await,
        format!("--node-address={dead_end}"),
    );
    let holder = Frontend::node(&database, &[&wrong]).await;
    let entrance = Frontend::node(&database, &["--tunnel-wait=3s"]).await;
    let instance = holder.api().create().await;
    let _executor = Executor::join(&instance, &[]).await;
    entrance
        .api()
        .instance(&instance.id)
        .info()
        .await
        .error(503, "no_tunnel");
    entrance.process.logs("check its --node-address").await;
}

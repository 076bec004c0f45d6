//! A node that stops, and the requests that other nodes have passed it.

use std::time::Duration;

use nix::sys::signal::SIGTERM;
use reqwest::Method;
use serde_json::json;
use tokio::net::TcpStream;
use towline_tests::{Database, Executor, Frontend, Relay, StandIn, until};

use crate::monitoring::{MONITORED, monitor, reports};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_command_on_its_way_is_waited_for_only_until_the_executor_has_it() {
    let database = Database::empty().await;
    let (balancer, link) = (Relay::start().await, Relay::start().await);
    let advertise = format!("--advertise={}", balancer.address());
    let address = format!("--node-address={}", link.address());
    let mut holder =
        Frontend::node(&database, &[MONITORED, &[&advertise, &address]].concat()).await;
    let entrance = Frontend::node(&database, &["--tunnel-wait=1m"]).await;
    balancer.forward_to(&holder.tunnel);
    link.forward_to(&holder.tunnel);
    let instance = holder.api().create().await;
    let executor = Executor::join(&instance, &[]).await;
    let instance = entrance.api().instance(&instance.id);
    instance.info().await.ok();
    let monitor = monitor(&holder.process);
    reports(&monitor, "towline_open_streams 0").await;

    // The holder now opens a stream well before the first bytes for it arrive.
    link.throttle(Duration::from_millis(300));
    balancer.refuse();
    let command = "echo ran >>log; until test -e go; do sleep 0.05; done; cat log";
    let exec = instance.call(Method::POST, "/exec");
    let exec = exec.json(json!({"command": command})).in_background();
    reports(&monitor, "towline_open_streams 1").await;
    holder.process.stop().await;
    entrance.process.logs("link to a node down").await;
    balancer.forward_to(&entrance.tunnel);
    executor.workspace.write("go", "");
    assert_eq!(exec.await.ok()["stdout"], "ran\n");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_handshake_under_way_gets_no_tunnel_once_the_others_are_being_let_go() {
    let database = Database::empty().await;
    let flags = ["--shutdown-grace=1h", "--tunnel-timeout=1h"];
    let mut holder = Frontend::node(&database, &flags).await;
    let entrance = Frontend::node(&database, &[]).await;
    let (busy, late) = (holder.api().create().await, holder.api().create().await);
    let mut slow = StandIn::join(&busy).await;
    let download = entrance.api().instance(&busy.id).download("/a");
    let _waiting = download.begin().await;
    slow.accept().await;

    let mut latecomer = StandIn::dial(&late).await;
    holder.process.signal(SIGTERM);
    until("the tunnel port closes", async || {
        TcpStream::connect(&holder.tunnel).await.is_err()
    })
    .await;
    assert_eq!(latecomer.greet().await, "");
    assert!(holder.process.is_running());
}

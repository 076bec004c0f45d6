//! A node that stops, and the requests that other nodes have passed it.

use std::time::Duration;

use nix::sys::signal::SIGTERM;
use reqwest::Method;
use serde_json::json;
use towline_tests::{Database, Executor, FakeExecutor, Frontend, Relay};

use super::three;
use crate::operations::monitoring::{MONITORED, monitor, reports};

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
async fn a_node_that_lets_its_tunnels_go_admits_other_nodes_and_no_executor() {
    let flags = [
        "--shutdown-grace=1h",
        "--tunnel-timeout=1h",
        "--tunnel-wait=1m",
    ];
    let mut nodes = three(&Database::empty().await, &flags).await;
    let (busy, idle) = (nodes[0].api().create().await, nodes[0].api().create().await);
    let (mut slow, _quiet) = (
        FakeExecutor::join(&busy).await,
        FakeExecutor::join(&idle).await,
    );
    nodes[0]
        .process
        .logs(&format!("tunnel up instance={}", idle.id))
        .await;
    let download = |node: &Frontend| node.api().instance(&busy.id).download("/a").begin();
    let _waiting = download(&nodes[1]).await;
    slow.accept().await;

    nodes[0].process.signal(SIGTERM);
    nodes[0].process.logs("tunnel down").await;
    let (_, head) = FakeExecutor::ask_to_join(&idle).await;
    assert!(head.starts_with("HTTP/1.1 503"), "{head}");
    // This node has no link yet.
    let _also_waiting = download(&nodes[2]).await;
    slow.accept().await;
}

//! Containers on the engine's default network, which reach the frontend across its bridge.

use serde_json::json;
use towline_tests::{Engine, Frontend};

use super::no_network::{ASK, gateway_file, llm};
use super::{act, snapshot};

#[tokio::test]
#[ignore = "needs root, iptables, tests/docker.sh fetch and tests/static-executor.sh"]
async fn sandboxes_run_on_dockers_bridge() {
    each_has_its_own_address_ports_and_gateway("docker", "172.17.0.1").await;
}

#[tokio::test]
#[ignore = "needs root, iptables, Podman, tests/docker.sh fetch and tests/static-executor.sh"]
async fn sandboxes_run_on_podmans_bridge() {
    each_has_its_own_address_ports_and_gateway("podman", "10.88.0.1").await;
}

/// `host` is the bridge's own address.
async fn each_has_its_own_address_ports_and_gateway(kind: &str, host: &str) {
    let engine = Engine::with_bridge(kind).await;
    let mut flags = engine.flags();
    flags.push("--tunnel-listen=0.0.0.0:8443".to_owned());
    flags.push(format!("--advertise={host}:8443"));
    flags.push(format!("--gateway={}", gateway_file(&engine).await));
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let frontend = Frontend::alone(&flags).await;
    let fields = json!({
        "runtime_spec": {
            "cmds": [["sh", "-c", "hostname > index.html; exec httpd -f -p 127.0.0.1:8000"]],
            "probes": {"startup": {"tcpSocket": {"port": 8000}}},
        },
        "gateway": llm(),
    });
    let parent = frontend.api().launch(fields).await;
    let fork = json!({"snapshot": snapshot(&parent, "").await});
    let fork = frontend.api().launch(fork).await;
    assert_eq!(act(&parent, "/stop").await, "stopped");
    assert_eq!(act(&parent, "/start").await, "running");

    let mut names = Vec::new();
    for instance in [&parent, &fork] {
        let routes = instance.shell("ip route").await;
        assert!(routes.contains(&format!("default via {host} ")), "{routes}");
        assert_eq!(instance.shell(ASK).await, "answer");
        let name = instance.shell("hostname").await;
        let page = instance.shell("wget -Y off -qO- http://127.0.0.1:8000/");
        assert_eq!(page.await, name);
        names.push(name);
    }
    assert_ne!(names[0], names[1]);
}

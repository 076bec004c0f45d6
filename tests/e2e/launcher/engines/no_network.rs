//! Containers with no network, and the gateway through a sandbox's life.

use std::convert::Infallible;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use reqwest::{Method, Url};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use towline_tests::{Call, Engine, Frontend, Instance, MB, Workstation, noise, until};

use super::{act, hang_up, post, snapshot};

on_both!(
    it_has_only_loopback_and_everything_works_also_after_a_restart,
    it_stops_wakes_and_forks_with_its_gateway,
    a_warm_sandbox_gets_its_gateway_when_it_is_claimed,
    a_container_on_the_hosts_network_is_refused_a_gateway,
);

/// Busybox's `wget` knows no `NO_PROXY`.
pub(super) const ASK: &str = "wget -Y off -qO- $LLM/question";
const INTERFACES: &str = "ls /sys/class/net";

/// The gateway's file, whose service `llm` says whether it was sent the key.
pub(super) async fn gateway_file(engine: &Engine) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let file = format!(
        "[services.llm]\nurl = 'http://{}'\nheaders = {{ key = 'right' }}\nenv = {{ LLM = '{{url}}' }}",
        listener.local_addr().unwrap()
    );
    let service = service_fn(async |request: Request<_>| {
        let has_key = request.headers().get("key").is_some_and(|it| it == "right");
        let answer = if has_key { "answer" } else { "no key" };
        Ok::<_, Infallible>(Response::new(answer.to_owned()))
    });
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(tcp), service));
        }
    });
    engine.folder.write("gateway.toml", file)
}

async fn frontend(engine: &Engine, more: &[&str]) -> Frontend {
    let file = gateway_file(engine).await;
    // One folder for all the nodes of a cluster.
    let sockets = format!("--launcher-socket-dir={}", engine.folder.path("sockets"));
    let flags = [&["--gateway", &file, &sockets], more].concat();
    engine.frontend(&flags).await
}

pub(super) fn llm() -> Value {
    json!({"services": ["llm"], "hosts": []})
}

fn set_gateway(instance: &Instance, gateway: Value) -> Call {
    instance.call(Method::PUT, "/gateway").json(gateway)
}

async fn withdraw_the_service(engine: &Engine, frontend: &mut Frontend) {
    engine.folder.write("gateway.toml", "");
    hang_up(frontend);
    let api = frontend.api();
    let create = || api.post("/api/join-keys").json(json!({"gateway": llm()}));
    until("the file is read", async || create().await.status == 403).await;
}

async fn it_has_only_loopback_and_everything_works_also_after_a_restart(engine: Engine) {
    let mut frontend = frontend(&engine, &["--preview-url=http://preview.test:0"]).await;
    let api = frontend.api();
    let fields = json!({
        "runtime_spec": {
            "network": "none", "rootfs": {"user": "1234"},
            "cmds": [["httpd", "-f", "-p", "127.0.0.1:8000"]],
            "probes": {"startup": {"tcpSocket": {"port": 8000}}},
        },
        "agent": {"command": format!("cat; {ASK}")}, "gateway": llm(),
    });
    let instance = api.launch(fields).await;
    assert_eq!(instance.shell(INTERFACES).await, "lo\n");
    let look = "id -u; cd /.towline/frontend; stat -c '%n %F' $(ls -A)";
    assert_eq!(instance.shell(look).await, "1234\ntunnel.sock socket\n");
    let as_root = ["exec", "--user=0", &instance.container()];
    let remove = (engine.docker(&as_root)).args(&["rm", "/.towline/frontend/tunnel.sock"]);
    assert!(remove.refusal().await.contains("Read-only"));

    let preview = post(&instance, "/previews").json(json!({"port": 8000, "public": true}));
    let preview: Url = preview.await.ok()["url"].as_str().unwrap().parse().unwrap();
    let workstation = Workstation::at(&frontend.ssh, &instance.id, api.token()).await;
    let works = async || {
        let content = noise(3 * MB);
        instance.put("/workspace/a", content.clone()).await.ok();
        instance.download("/workspace/a").await.holds(200, &content);
        let visit = api.anonymous().get("/a");
        let visit = visit.header("host", preview.authority());
        visit.await.holds(200, &content);
        assert_eq!(instance.shell(ASK).await, "answer");
        let turn = instance.input(json!({"prompt": "the "})).await.ok();
        assert_eq!(turn["result"], "the answer");
        assert_eq!(workstation.run(&format!("ssh box '{ASK}'")).await, "answer");
    };
    works().await;

    let started = engine.inspect(&instance).await["State"]["StartedAt"].take();
    frontend.kill().await;
    frontend.start_again().await;
    instance.answers().await;
    works().await;
    assert_eq!(
        engine.inspect(&instance).await["State"]["StartedAt"],
        started
    );
}

async fn it_stops_wakes_and_forks_with_its_gateway(engine: Engine) {
    let mut frontend = frontend(&engine, &[]).await;
    let api = frontend.api();
    let at_boot = json!([["sh", "-c", format!("{ASK} >> boots")]]);
    let fields = json!({"runtime_spec": {"network": "none", "cmds": at_boot}, "gateway": llm()});
    let parent = api.launch(fields).await;
    let has_asked = async |times| {
        let has = async || parent.download("/workspace/boots").await.body == "answer".repeat(times);
        until("its cmds have used the service", has).await;
    };
    has_asked(1).await;
    assert_eq!(act(&parent, "/stop").await, "stopped");
    assert_eq!(act(&parent, "/start").await, "running");
    assert_eq!(parent.shell(ASK).await, "answer");
    has_asked(2).await;

    let id = snapshot(&parent, "base").await;
    let fork = api.launch(json!({"snapshot": id, "idle_stop": 1})).await;
    assert_eq!(fork.record().await["gateway"], llm());
    fork.becomes("stopped").await;
    let waking = format!("{INTERFACES}; {ASK}");
    assert_eq!(fork.shell(&waking).await, "lo\nanswer");

    withdraw_the_service(&engine, &mut frontend).await;
    let refused = api.post("/api/agent").json(json!({"snapshot": id})).await;
    assert!(refused.error(403, "gateway_forbidden").contains("llm"));
    let without = api.launch(json!({"snapshot": id, "gateway": {}})).await;
    let look = format!("{INTERFACES}; echo ${{LLM-unset}}");
    assert_eq!(without.shell(&look).await, "lo\nunset\n");
    fork.becomes("stopped").await;
    assert_eq!(fork.shell(&look).await, "lo\nunset\n");
}

async fn a_warm_sandbox_gets_its_gateway_when_it_is_claimed(engine: Engine) {
    let template = format!(
        "[base]\nimage = '{}'\nnetwork = 'none'\ngateway = {{ services = ['llm'] }}\nwarm = 1\n\
         cmds = [['sh', '-c', 'echo ${{LLM-unset}} > boot']]",
        Engine::IMAGE
    );
    let template = engine.folder.write("templates.toml", template);
    let mut frontend = frontend(&engine, &["--launcher-templates", &template]).await;
    let api = frontend.api();
    let ready = async || api.get("/api/templates").await.ok()["templates"][0]["ready"] == 1;
    until("the pool is full", ready).await;
    let warm = engine.docker(&["ps", "--format={{.Names}}"]).output().await;
    // Each port that listens is a proxy or a service, and none lets a request through.
    let try_all = r#"cat /workspace/boot
        for address in $(netstat -ltn | awk '/LISTEN/ {print $4}'); do
            wget -Y off -qO- http://$address/ || true
        done"#;
    let unclaimed = engine.docker(&["exec", warm.trim(), "sh", "-c", try_all]);
    assert_eq!(unclaimed.output().await, "unset\n");

    let claimed = api.create_with(json!({"template": "base"})).await;
    assert_eq!(claimed.shell(ASK).await, "answer");
    assert_eq!(claimed.container(), warm.trim());
    assert_eq!(unclaimed.output().await, "unset\nanswer");
    assert_eq!(claimed.shell(INTERFACES).await, "lo\n");

    until("the pool is full again", ready).await;
    withdraw_the_service(&engine, &mut frontend).await;
    let refused = api.post("/api/agent").json(json!({"template": "base"}));
    refused.await.error(403, "gateway_forbidden");
}

async fn a_container_on_the_hosts_network_is_refused_a_gateway(engine: Engine) {
    let frontend = frontend(&engine, &[]).await;
    let (api, before) = (frontend.api(), engine.contents().await);
    let fields = json!({"runtime_spec": {"rootfs": {"imageurl": Engine::IMAGE}}, "gateway": llm()});
    let refused = api.post("/api/agent").json(fields).await;
    assert!(refused.error(501, "not_supported").contains("network"));
    assert_eq!(api.get("/api/agent").await.ok()["instances"], json!([]));
    assert_eq!(engine.contents().await, before);

    let shared = api.launch(json!({})).await;
    let refused = set_gateway(&shared, llm()).await;
    assert!(refused.error(501, "not_supported").contains("network"));
    assert_eq!(shared.shell("echo $LLM").await, "\n");

    let apart = api
        .launch(json!({"runtime_spec": {"network": "none"}}))
        .await;
    set_gateway(&apart, llm()).await.ok();
    assert_eq!(apart.shell(ASK).await, "answer");
}

//! Warm sandboxes, where the nodes' engines differ.

use serde_json::json;
use towline_tests::{Database, Engine, Frontend, until};

#[tokio::test]
#[ignore = "needs PostgreSQL, Podman and tests/static-executor.sh"]
async fn a_create_with_a_gateway_claims_no_sandbox_that_shares_its_network() {
    let database = Database::empty().await;
    let (shared, apart) = tokio::join!(Engine::start("podman"), Engine::start("podman"));
    let template = format!("[base]\nimage = '{}'\nwarm = 1", Engine::IMAGE);
    let templates = shared.folder.write("templates.toml", template);
    let service = "[services.llm]\nurl = 'http://127.0.0.1:9'";
    let gateway = shared.folder.write("gateway.toml", service);
    let node = async |engine: &Engine, network: &str| {
        let own = engine.flags();
        let own = own.iter().map(String::as_str);
        let mut flags: Vec<_> = own.filter(|it| !it.ends_with("network=host")).collect();
        flags.extend(["--launcher-network", network]);
        flags.extend(["--launcher-templates", &templates, "--gateway", &gateway]);
        Frontend::node(&database, &flags).await
    };
    let first = node(&shared, "host").await;
    let api = first.api();
    let ready = async || api.get("/api/templates").await.ok()["templates"][0]["ready"] == 1;
    until("the pool is full", ready).await;
    let warm = shared.docker(&["ps", "--format={{.Names}}"]).output().await;

    // No container starts on this network, so the only warm one is the first node's.
    let second = node(&apart, "missing").await;
    let fields = json!({"template": "base", "gateway": {"services": ["llm"]}});
    let created = second.api().create_with(fields).await;
    assert_ne!(created.container(), warm.trim());
    let claimed = api.create_with(json!({"template": "base"})).await;
    assert_eq!(claimed.container(), warm.trim());
}

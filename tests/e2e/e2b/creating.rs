//! What is left of a create that fails after its container has been launched.

use serde_json::{Value, json};
use towline_tests::{Engine, until};

use super::{Door, LISTEN, refusal};

#[tokio::test]
#[ignore = "needs Podman, tests/docker.sh fetch and tests/static-executor.sh"]
async fn a_failed_create_leaves_no_sandbox_for_good() {
    let engine = Engine::start("podman").await;
    let templates = format!(
        "[base]\nimage = '{0}'\n\
         [probed]\nimage = '{0}'\nprobes = {{ startup = {{ tcpSocket = {{ port = 8000 }} }} }}",
        Engine::IMAGE
    );
    let templates = engine.folder.write("templates.toml", templates);
    let previews = "--preview-url=http://preview.test:0";
    let flags = [LISTEN, previews, "--launcher-templates", &templates];
    let frontend = engine.frontend(&flags).await;
    let (api, door) = (frontend.api(), Door::of(&frontend).await);
    let first = async || api.get("/api/agent").await.ok()["instances"][0].clone();

    // The engine's containers share the host's network.
    let public = json!({"autoPause": true, "network": {"allowPublicTraffic": true}});
    let create = door.control(api.token(), "POST /v2/sandboxes").json(public);
    assert!(refusal(&create.await, 501).contains("share one network"));
    assert_eq!(first().await, Value::Null);

    // This one's key is revoked while it starts, so its ports cannot be published.
    let minted = api.post("/api/tokens").json(json!({"ttl": 3600}));
    let minted = minted.await.ok();
    let paused = json!({"templateID": "probed", "autoPause": true, "allow_internet_access": false});
    let create = door.control(minted["token"].as_str().unwrap(), "POST /v2/sandboxes");
    let create = create.json(paused).in_background();
    until("it is launched", async || !first().await.is_null()).await;
    let revoke = api.post("/api/tokens/revoke");
    revoke.json(json!({"jti": minted["jti"]})).await.ok();
    let instance = api.instance(first().await["instance_id"].as_str().unwrap());
    instance.shell("httpd -p 8000").await;
    refusal(&create.await, 401);
    let record = instance.record().await;
    assert!(record["expires_at"].is_string(), "{record}");
}

//! Templates and their warm pools.

use std::collections::HashSet;

use futures_util::future::join_all;
use serde_json::{Value, json};
use towline_tests::{Api, Engine, until};

use super::hang_up;

on_both!(a_warm_sandbox_is_given_out_once_and_a_reload_replaces_the_rest);

fn file(secret: &str, warm: u32) -> String {
    format!(
        "[base]\nimage = '{0}'\nuser = '7'\nenv = {{ SECRET = '{secret}' }}\nwarm = {warm}\n\
         [theirs]\nimage = '{0}'\ntenants = ['other']\n",
        Engine::IMAGE
    )
}

async fn templates(api: &Api) -> Value {
    api.get("/api/templates").await.ok()["templates"].take()
}

/// The containers' names, once `count` warm ones are ready.
async fn warm(engine: &Engine, api: &Api, count: u32) -> String {
    let is_full = async || templates(api).await[0]["ready"] == count;
    until("the pool is full", is_full).await;
    engine.docker(&["ps", "--format={{.Names}}"]).output().await
}

async fn a_warm_sandbox_is_given_out_once_and_a_reload_replaces_the_rest(engine: Engine) {
    let before = engine.contents().await;
    let path = engine.folder.write("templates.toml", file("first", 2));
    let flags = [
        &format!("--launcher-templates={path}"),
        "--launcher-images=python",
        "--max-tenant-instances=5",
    ];
    let mut frontend = engine.frontend(&flags).await;
    let (api, operator) = (frontend.api(), frontend.caller(&["--tenant=0"]).await);
    let pool = warm(&engine, &api, 2).await;
    let listed = templates(&api).await;
    assert_eq!(listed.as_array().unwrap().len(), 1);
    assert!(!listed.to_string().contains("first"), "{listed}");
    let create = |fields| api.post("/api/agent").json(fields);
    let hidden = create(json!({"template": "theirs"})).await;
    hidden.error(404, "template_not_found");

    // No one's, until it is claimed.
    assert_eq!(
        operator.get("/api/agent").await.ok()["instances"],
        json!([])
    );
    for name in pool.lines() {
        let unclaimed = operator.instance(name.strip_prefix("towline-").unwrap());
        unclaimed.get().await.error(404, "instance_not_found");
        unclaimed.list("/").await.error(404, "instance_not_found");
    }

    let cold = json!({"template": "base", "name": "cold", "env_vars": {"MORE": "1"}});
    let cold = api.launch(cold).await;
    assert!(!pool.contains(&cold.id));
    assert_eq!(cold.shell("echo $SECRET$MORE").await, "first1\n");
    let taken = create(json!({"template": "base", "name": "cold"})).await;
    taken.error(409, "name_taken");

    let fields = |number| json!({"template": "BASE", "name": format!("n{number}"), "ttl": 600});
    let made = join_all([1, 2, 3].map(|number| api.launch(fields(number)))).await;
    let ids: HashSet<_> = made.iter().map(|instance| &instance.id).collect();
    assert_eq!(ids.len(), 3);
    assert_eq!(ids.iter().filter(|id| pool.contains(**id)).count(), 2);
    let stranger = frontend.caller(&["--tenant=other"]).await;
    for instance in &made {
        let foreign = stranger.instance(&instance.id).list("/").await;
        foreign.error(404, "instance_not_found");
        assert_eq!(instance.shell("echo $SECRET; id -u").await, "first\n7\n");
        assert!(instance.record().await["expires_at"].is_string());
    }

    warm(&engine, &api, 2).await;
    let repeat = || create(json!({"template": "base"})).header("idempotency-key", "k");
    let (first, second) = tokio::join!(repeat(), repeat());
    assert_eq!(first.ok(), second.ok());
    let full = create(json!({"template": "base"})).await;
    full.error(429, "instance_quota");
    let repeated = api.instance(first.ok()["instance_id"].as_str().unwrap());
    for instance in made.iter().chain([&cold, &repeated]) {
        instance.delete().await.ok();
    }

    engine.folder.write("templates.toml", "[base]\nimage = 1");
    hang_up(&mut frontend);
    let line = frontend.process.logs("keeping the old templates").await;
    assert!(line.contains("line 2"), "{line}");
    engine.folder.write("templates.toml", file("second", 1));
    hang_up(&mut frontend);
    until("the file is read", async || {
        templates(&api).await[0]["warm"] == 1
    })
    .await;
    let pool = warm(&engine, &api, 1).await;
    let claimed = api.launch(json!({"template": "base"})).await;
    assert!(pool.contains(&claimed.id));
    assert_eq!(claimed.shell("echo $SECRET").await, "second\n");

    claimed.delete().await.ok();
    engine.folder.write("templates.toml", "");
    hang_up(&mut frontend);
    engine.comes_to_hold(&before).await;
}

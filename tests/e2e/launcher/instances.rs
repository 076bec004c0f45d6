//! Creating, finding, rotating and deleting instances.

use serde_json::{Value, json};
use towline_tests::{Executor, Frontend, Stack};

fn names(listing: &Value) -> Vec<&str> {
    let instances = listing["instances"].as_array().unwrap().iter();
    let mut names: Vec<_> = instances
        .map(|instance| instance["name"].as_str().unwrap())
        .collect();
    names.sort_unstable();
    names
}

#[tokio::test]
async fn an_instance_is_pending_then_running_then_disconnected() {
    let frontend = Frontend::start(&[]).await;
    let fields = json!({"name": "web", "namespace": "team", "labels": {"tier": "gold"}});
    let instance = frontend.api().create_with(fields.clone()).await;

    let record = instance.get().await.ok()["instance"].take();
    assert_eq!(record["instance_id"], instance.id);
    assert_eq!(record["status"], "pending");
    assert_eq!(record["launched"], false);
    for key in ["name", "namespace", "labels"] {
        assert_eq!(record[key], fields[key]);
    }

    let mut executor = Executor::join(&instance, &[]).await;
    let record = instance.get().await.ok()["instance"].take();
    assert_eq!(record["executor_version"], env!("CARGO_PKG_VERSION"));

    executor.process.kill().await;
    instance.becomes("disconnected").await;
    assert!(instance.get().await.ok()["instance"]["last_seen"].is_string());
}

#[tokio::test]
async fn creating_needs_no_body() {
    let frontend = Frontend::start(&[]).await;
    let created = frontend.api().post("/api/agent").await.ok();
    assert_eq!(created["code"], 200);
    frontend
        .api()
        .instance(created["instance_id"].as_str().unwrap())
        .get()
        .await
        .ok();
}

#[tokio::test]
async fn a_malformed_description_is_400() {
    let frontend = Frontend::start(&[]).await;
    for body in ["{", "7", r#"{"name":7}"#, r#"{"labels":["a"]}"#] {
        frontend
            .api()
            .post("/api/agent")
            .body(body)
            .await
            .error(400, "invalid_json");
    }
    assert_eq!(
        frontend.api().get("/api/agent").await.ok()["instances"],
        json!([])
    );
}

#[tokio::test]
async fn a_name_is_taken_only_in_its_tenant_and_namespace_and_until_deletion() {
    let frontend = Frontend::start(&[]).await;
    let (api, web) = (frontend.api(), json!({"name": "web"}));
    let first = api.create_with(web.clone()).await;
    api.post("/api/agent")
        .json(web.clone())
        .await
        .error(409, "name_taken");
    api.create_with(json!({"name": "web", "namespace": "staging"}))
        .await;
    frontend
        .caller(&["--tenant=other"])
        .await
        .create_with(web.clone())
        .await;
    first.delete().await.ok();
    api.create_with(web).await;
}

#[tokio::test]
async fn a_list_is_filtered_by_name_namespace_label_and_status() {
    let frontend = Frontend::start(&[]).await;
    let api = frontend.api();
    let a = api
        .create_with(json!({"name": "a", "namespace": "x", "labels": {"tier": "gold"}}))
        .await;
    api.create_with(
        json!({"name": "b", "namespace": "y", "labels": {"tier": "gold", "gpu": "a=b"}}),
    )
    .await;
    api.create_with(json!({"name": "c", "namespace": "y", "labels": {"tier": "golden"}}))
        .await;
    let _executor = Executor::join(&a, &[]).await;
    for (query, expected) in [
        ("", &["a", "b", "c"][..]),
        ("name=b", &["b"]),
        ("name=absent", &[]),
        ("namespace=y", &["b", "c"]),
        ("label=tier=gold", &["a", "b"]),
        ("label=tier=gold&label=gpu=a=b", &["b"]),
        ("label=gpu", &["b"]),
        ("status=running", &["a"]),
        ("status=pending&label=tier=gold", &["b"]),
    ] {
        assert_eq!(
            names(&api.get(&format!("/api/agent?{query}")).await.ok()),
            expected,
            "{query}"
        );
    }
    for query in ["status=asleep", "limit=many"] {
        api.get(&format!("/api/agent?{query}"))
            .await
            .error(400, "invalid_parameter");
    }
}

#[tokio::test]
async fn pages_hold_each_instance_once() {
    let frontend = Frontend::start(&[]).await;
    let api = frontend.api();
    for name in ["a", "b", "c", "d"] {
        api.create_with(json!({"name": name})).await;
    }
    let first = api.get("/api/agent?limit=2").await.ok();
    let second = api
        .get("/api/agent?limit=2")
        .query("after", first["next"].as_str().unwrap())
        .await
        .ok();
    assert_eq!((names(&first).len(), second.get("next")), (2, None));
    let mut all = [names(&first), names(&second)].concat();
    all.sort_unstable();
    assert_eq!(all, ["a", "b", "c", "d"]);
}

#[tokio::test]
async fn an_unknown_deleted_or_malformed_id_is_404() {
    let frontend = Frontend::start(&[]).await;
    let deleted = frontend.api().create().await;
    assert_eq!(
        deleted.delete().await.ok(),
        json!({"code": 200, "status": "deleted"})
    );
    for id in [
        &deleted.id,
        "67e55044-10b1-426f-9247-bb680e5fe0c8",
        "not-a-uuid",
        "%ff",
    ] {
        let absent = frontend.api().instance(id);
        for call in [
            absent.get(),
            absent.delete(),
            absent.rotate(),
            absent.info(),
            absent.download("/a"),
        ] {
            call.await.error(404, "instance_not_found");
        }
    }
    assert_eq!(
        frontend.api().get("/api/agent").await.ok()["instances"],
        json!([])
    );
}

#[tokio::test]
async fn deleting_an_instance_ends_its_executor_now_and_any_that_comes_later() {
    let mut stack = Stack::start().await;
    stack.delete().await.ok();
    stack.info().await.error(404, "instance_not_found");
    assert_eq!(stack.executor.process.exit_code().await, Some(0));

    let mut late = Executor::spawn(Executor::program(&stack.join));
    assert_eq!(late.process.exit_code().await, Some(0));
    late.process.logs("deleted").await;
}

#[tokio::test]
async fn rotating_shuts_out_the_old_join_string_and_its_tunnel() {
    let mut stack = Stack::with(&["--tunnel-wait=2s"], &[]).await;
    let join = stack.rotate().await.ok()["join"].take();
    stack.info().await.error(503, "no_tunnel");
    stack.executor.process.logs("refused").await;
    assert!(stack.executor.process.is_running());

    let renewed = Executor::spawn(Executor::program(join.as_str().unwrap()));
    stack.becomes("running").await;
    assert_eq!(
        stack.info().await.ok()["workspace"],
        renewed.workspace.root()
    );
}

#[tokio::test]
async fn instances_tokens_and_join_strings_outlive_a_killed_frontend() {
    let mut frontend = Frontend::start(&[]).await;
    let kept = frontend.api().create_with(json!({"name": "kept"})).await;
    frontend
        .api()
        .create_with(json!({"name": "gone"}))
        .await
        .delete()
        .await
        .ok();

    frontend.kill().await;
    frontend.start_again().await;

    assert_eq!(names(&kept.api.get("/api/agent").await.ok()), ["kept"]);
    let _executor = Executor::join(&kept, &[]).await;
    kept.info().await.ok();
}

#[tokio::test]
async fn only_its_owner_can_read_the_frontends_state() {
    let frontend = Frontend::alone(&[]).await;
    frontend.api().create().await;
    let files = frontend.state.files();
    assert!(!files.is_empty());
    for file in files {
        assert_eq!(frontend.state.mode(&file), "0600", "{file}");
    }
}

#[tokio::test]
async fn a_repeated_create_gives_the_same_instance_and_a_join_string_that_works() {
    let frontend = Frontend::start(&["--max-tenant-instances=1"]).await;
    let (api, other) = (frontend.api(), frontend.caller(&["--tenant=other"]).await);
    let create = |api: &towline_tests::Api, body: &'static str| {
        api.post("/api/agent")
            .header("idempotency-key", "k")
            .body(body)
    };
    let (body, reordered) = (r#"{"name":"a","ttl":600}"#, r#"{"ttl": 600, "name": "a"}"#);
    let (first, second) = tokio::join!(create(&api, body), create(&api, reordered));
    let made = first.ok();
    assert_eq!(made, second.ok());
    create(&api, "{}").await.error(409, "key_reused");
    assert_ne!(create(&other, body).await.ok()["join"], made["join"]);

    let instance = towline_tests::Instance {
        join: made["join"].as_str().unwrap().to_owned(),
        ..api.instance(made["instance_id"].as_str().unwrap())
    };
    let _executor = Executor::join(&instance, &[]).await;
    instance
        .call(reqwest::Method::GET, "/health")
        .await
        .json(200);
    assert_eq!(instance.record().await["last_activity"], json!(null));
    instance.list("/").await.ok();
    let is_noted = async || instance.record().await["last_activity"].is_string();
    towline_tests::until("the request is noted", is_noted).await;
}

#[tokio::test]
async fn what_cannot_be_enforced_is_refused() {
    let frontend = Frontend::start(&[]).await;
    for (fields, status, reason) in [
        (
            json!({"gateway": {"hosts": ["a"]}}),
            403,
            "gateway_forbidden",
        ),
        (json!({"network": "None"}), 501, "not_supported"),
        (json!({"idle_stop": 60}), 400, "invalid_field"),
        (json!({"template": "base"}), 400, "no_launcher"),
    ] {
        let refused = frontend.api().post("/api/agent").json(fields).await;
        refused.error(status, reason);
    }
}

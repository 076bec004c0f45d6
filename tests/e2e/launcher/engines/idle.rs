//! Stopping when idle, and waking on a request.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::{Method, Url};
use serde_json::json;
use tokio::time::sleep;
use towline_tests::{Engine, free_port, until};

use super::{act, counting_boots, has_booted, post};

on_both!(
    watching_wakes_nothing_and_requests_wake_it_once,
    a_stream_or_a_turn_keeps_it_awake,
    only_a_visit_that_is_let_in_wakes_it_and_that_waits_for_the_app,
);

async fn watching_wakes_nothing_and_requests_wake_it_once(engine: Engine) {
    let frontend = engine.frontend(&[]).await;
    let fields = json!({"idle_stop": 3, "runtime_spec": {"cmds": counting_boots()}});
    let instance = frontend.api().launch(fields).await;
    let watch = |route| instance.call(Method::GET, route);
    until("it stops though it is watched", async || {
        tokio::join!(watch("/stats"), watch("/health"));
        instance.status().await == "stopped"
    })
    .await;
    for route in ["/stats", "/health"] {
        watch(route).await.error(409, "instance_stopped");
    }
    let asleep = instance.record().await;
    assert_eq!(
        (&asleep["status"], &asleep["idle_stop"]),
        (&json!("stopped"), &json!(3.0))
    );

    let names = ["a", "b", "c", "d"].map(|name| format!("/workspace/{name}"));
    let uploads = names
        .iter()
        .map(|name| instance.put(name, "x").into_future());
    for upload in join_all(uploads).await {
        upload.ok();
    }
    has_booted(&instance, 2).await;
    let time = |record: &serde_json::Value| {
        let text = record["last_activity"].as_str()?;
        text.parse::<jiff::Timestamp>().ok()
    };
    let has_moved = async || time(&instance.record().await) > time(&asleep);
    until("last_activity moves", has_moved).await;

    instance.becomes("stopped").await;
    act(&instance, "/stop").await;
    instance.list("/").await.error(409, "instance_stopped");

    // Requests that come just as it is being stopped.
    let restless = frontend.api().launch(json!({"idle_stop": "1ms"})).await;
    for pause in [0, 300, 450, 550] {
        sleep(Duration::from_millis(pause)).await;
        restless.shell("echo >> lines").await;
    }
    assert_eq!(restless.shell("wc -l < lines").await, "4\n");
}

async fn a_stream_or_a_turn_keeps_it_awake(engine: Engine) {
    let frontend = engine.frontend(&[]).await;
    let fields = json!({
        "idle_stop": 1, "agent": {"command": "sleep 4; echo turn >> done"},
        "runtime_spec": {"cmds": counting_boots()},
    });
    let instance = frontend.api().launch(fields).await;
    instance.shell("sleep 3; echo command >> done").await;
    let turn = instance.input(json!({"prompt": "hi"}));
    turn.header("prefer", "respond-async").await.json(202);
    instance.becomes("stopped").await;
    assert_eq!(instance.shell("cat done").await, "command\nturn\n");
}

async fn only_a_visit_that_is_let_in_wakes_it_and_that_waits_for_the_app(engine: Engine) {
    let frontend = engine
        .frontend(&["--preview-url=http://preview.test:0"])
        .await;
    let port = free_port();
    let app = format!("sleep 1; echo page > index.html; exec httpd -f -p 127.0.0.1:{port}");
    let fields = json!({"idle_stop": 2, "runtime_spec": {"cmds": [["sh", "-c", app]]}});
    let instance = frontend.api().launch(fields).await;
    let made = post(&instance, "/previews").json(json!({"port": port}));
    let link: Url = made.await.ok()["url"].as_str().unwrap().parse().unwrap();
    let visit = || {
        frontend
            .api()
            .anonymous()
            .get("/")
            .header("host", link.authority())
    };
    instance.becomes("stopped").await;

    visit().await.error(401, "no_access");
    assert_eq!(instance.status().await, "stopped");
    let visit = visit().header("cookie", link.query().unwrap());
    visit.await.holds(200, "page\n");
    instance.becomes("stopped").await;
}

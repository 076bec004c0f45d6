//! Giving an instance its part of the gateway, and taking it away.

use serde_json::json;
use towline_tests::{Build, Executor, Frontend, Stack, until};

use super::{Outside, RULES, Scene, grant, variables};
use crate::agent::acp::AGENT;
use crate::agent::turns::say;

#[tokio::test]
async fn the_very_first_command_has_the_variables_that_create_asked_for() {
    let outside = Outside::start().await;
    let frontend = outside.frontend(&[]).await;
    let fields = json!({"gateway": outside.everything()});
    let instance = frontend.api().create_with(fields).await;
    assert_eq!(
        instance.get().await.ok()["instance"]["gateway"],
        outside.everything()
    );
    // The command is waiting before the executor starts.
    let start =
        async { Executor::spawn(Executor::program(&instance.join).env("no_proxy", "own.test")) };
    let (found, _executor) = tokio::join!(variables(&instance), start);
    for name in [
        "LLM_URL",
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "http_proxy",
        "https_proxy",
    ] {
        assert!(found[name].starts_with("http://127.0.0.1:"), "{name}");
    }
    for name in ["NO_PROXY", "no_proxy"] {
        assert_eq!(found[name], "own.test,localhost,127.0.0.1,::1");
    }
}

#[tokio::test]
async fn a_join_key_gives_its_gateway_to_each_instance() {
    let outside = Outside::start().await;
    let frontend = outside.frontend(&[]).await;
    let (api, gateway) = (frontend.api(), json!({"services": ["llm"], "hosts": []}));
    let key = api
        .post("/api/join-keys")
        .json(json!({"gateway": gateway}))
        .await
        .ok();
    let _executor = Executor::spawn(Executor::program(key["join"].as_str().unwrap()));
    let first = async || api.get("/api/agent").await.ok()["instances"][0].clone();
    until("an instance joins", async || !first().await.is_null()).await;
    let record = first().await;
    assert_eq!(record["gateway"], gateway);
    let found = variables(&api.instance(record["instance_id"].as_str().unwrap())).await;
    // With no hosts, it keeps the network that it has.
    assert!(found.contains_key("LLM_URL") && !found.contains_key("HTTPS_PROXY"));
}

#[tokio::test]
async fn a_put_holds_at_once_and_ends_only_what_it_takes_away() {
    let scene = Scene::start(&[]).await;
    let (mut near, mut far) = scene.connect().await;
    let mut request = scene.dial("LLM_URL").await;
    request.request("GET /slow", "").await;
    let mut unanswered = scene.outside.accept().await;
    unanswered.head().await;

    grant(&scene.stack, json!({"hosts": [scene.outside.host()]}))
        .await
        .ok();
    scene.llm().get("/").await.error(403, "gateway_forbidden");
    assert!(!variables(&scene.stack).await.contains_key("LLM_URL"));
    request.ends().await;
    unanswered.ends().await;
    near.talks_with(&mut far).await;

    grant(&scene.stack, json!({})).await.ok();
    let line = format!("CONNECT {}", scene.outside.host());
    scene
        .dial("HTTPS_PROXY")
        .await
        .ask(&line, "")
        .await
        .error(403, "gateway_forbidden");
    assert!(!variables(&scene.stack).await.contains_key("HTTPS_PROXY"));
    near.ends().await;
    far.ends().await;

    // A program that is still running has the old addresses.
    grant(&scene.stack, scene.outside.everything()).await.ok();
    assert_eq!(
        variables(&scene.stack).await["LLM_URL"],
        scene.variables["LLM_URL"]
    );
    scene.calls_llm().await;
}

#[tokio::test]
async fn deleting_an_instance_ends_its_connections() {
    let scene = Scene::start(&[]).await;
    let (_near, mut far) = scene.connect().await;
    scene.stack.delete().await.ok();
    far.ends().await;
}

#[tokio::test]
async fn a_running_acp_agent_has_the_new_variables_in_its_next_turn() {
    let outside = Outside::start().await;
    let stack = Stack::on(outside.frontend(&[]).await, |program, workspace| {
        for name in ["new.sh", "hello"] {
            workspace.write(name, "");
        }
        workspace.write("prompt.sh", r#"text "key:$LLM_KEY""#);
        program.args(&["--agent", AGENT, "--agent-protocol=acp"])
    });
    let stack = stack.await;
    assert_eq!(say(&stack, "a", "go").await.ok()["result"], "key:");
    grant(&stack, outside.everything()).await.ok();
    assert_eq!(say(&stack, "b", "go").await.ok()["result"], "key:unused");
}

#[tokio::test]
async fn more_than_the_file_allows_a_tenant_is_refused_on_every_route() {
    let rules = RULES.replace("]\nurl", "]\ntenants = ['acme']\nurl") + "tenants = ['acme']";
    let outside = Outside::with(&rules).await;
    let frontend = outside.frontend(&[]).await;
    let (acme, other) = (frontend.caller(&["--tenant=acme"]).await, frontend.api());
    for (api, gateway, named) in [
        (&other, json!({"services": ["llm"]}), "llm"),
        (&other, json!({"hosts": [outside.host()]}), "127.0.0.1"),
        (&acme, json!({"services": ["absent"]}), "absent"),
        (&acme, json!({"hosts": ["127.0.0.1"]}), "127.0.0.1"),
        (&acme, json!({"hosts": ["*"]}), "*"),
    ] {
        for call in [
            api.post("/api/agent").json(json!({"gateway": gateway})),
            api.post("/api/join-keys").json(json!({"gateway": gateway})),
            grant(&api.create().await, gateway),
        ] {
            assert!(call.await.error(403, "gateway_forbidden").contains(named));
        }
    }
    let instance = acme
        .create_with(json!({"gateway": outside.everything()}))
        .await;
    grant(&other.instance(&instance.id), json!({}))
        .await
        .error(404, "instance_not_found");
}

#[tokio::test]
async fn a_grant_is_stored_in_one_spelling_and_a_bad_one_has_its_cause() {
    let twin = "[services.twin]\nurl = 'http://127.0.0.1:PORT'\nenv = { LLM_URL = '{url}' }\n";
    let rules = RULES.replace("allow = [", "allow = ['*.example.test', ") + twin;
    let outside = Outside::with(&rules).await;
    let frontend = outside.frontend(&[]).await;
    let instance = frontend.api().create().await;
    let asked = json!({"services": ["LLM", "llm"], "hosts": [" Bücher.Example.test.", "xn--bcher-kva.example.test"]});
    let stored = json!({"services": ["llm"], "hosts": ["xn--bcher-kva.example.test"]});
    assert_eq!(grant(&instance, asked).await.ok()["gateway"], stored);
    for (gateway, words) in [
        (json!({"host": []}), "unknown field `host`"),
        (json!({"hosts": "a.example.test"}), "hosts"),
        (json!({"hosts": ["https://a.example.test"]}), "not a URL"),
        (json!({"hosts": vec!["a.example.test"; 257]}), "256"),
        (json!({"services": ["llm", "twin"]}), "both set LLM_URL"),
    ] {
        let refusal = grant(&instance, gateway).await.json(400);
        assert!(
            refusal["message"].as_str().unwrap().contains(words),
            "{refusal}"
        );
    }
    assert_eq!(instance.get().await.ok()["instance"]["gateway"], stored);
}

#[tokio::test]
async fn without_a_file_nothing_can_be_granted() {
    let frontend = Frontend::start(&[]).await;
    let reply = grant(&frontend.api().create().await, json!({"hosts": ["a.test"]})).await;
    assert!(reply.error(403, "gateway_forbidden").contains("--gateway"));
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn the_released_executor_reaches_nothing_and_works_as_before() {
    let outside = Outside::start().await;
    let frontend = outside.frontend(&[]).await;
    let instance = frontend
        .api()
        .create_with(json!({"gateway": outside.everything()}))
        .await;
    let _executor = Executor::spawn(Executor::program(&instance.join).of(Build::Released));
    assert!(!variables(&instance).await.contains_key("LLM_URL"));
    frontend.holder().logs("too old for a gateway").await;
    grant(&instance, outside.everything())
        .await
        .error(501, "executor_too_old");
    grant(&instance, json!({})).await.ok();
}

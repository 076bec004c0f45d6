//! The operator's file, at the start and on SIGHUP.

use towline_tests::{Folder, Frontend, until};

use super::wire::values;
use super::{KEY, Outside, RULES, Scene, variables};

#[tokio::test]
async fn a_mistake_stops_the_start_with_its_line_and_cause() {
    let (outside, state) = (Outside::start().await, Folder::empty());
    let frontend = Frontend::program(&state).args(&[&outside.flag()]);
    let said = frontend.refusal().await;
    let cause = "gateway.toml: line 4: the header x-api-key: its variable is not set";
    assert!(said.contains(cause), "{said}");

    outside.write(&RULES.replace(r#"{ env = "LLM_KEY" }"#, KEY));
    let said = frontend.refusal().await;
    assert!(said.contains("line 4") && !said.contains(KEY), "{said}");

    std::fs::remove_file(outside.folder.path("gateway.toml")).unwrap();
    assert!(
        frontend
            .refusal()
            .await
            .contains("gateway.toml: No such file")
    );
}

#[tokio::test]
async fn sighup_keeps_the_old_rules_after_a_mistake_and_else_takes_the_new() {
    let mut scene = Scene::start(&[]).await;
    let (mut near, mut far) = scene.connect().await;
    scene.outside.write(&RULES.replace("allow", "alow"));
    scene.reload("keeping the old gateway").await;
    assert!(scene.logs().contains("line 8: unknown field `alow`"));
    assert_eq!(values(&scene.calls_llm().await, "x-api-key"), [KEY]);
    near.talks_with(&mut far).await;

    let (service, _) = RULES.split_once("[proxy]").unwrap();
    let service = service
        .replace(r#"env = "LLM_KEY""#, "file = 'key'")
        .replace("unused", "new");
    scene.outside.folder.write("key", "rotated\n");
    scene
        .outside
        .write(&format!("\u{feff}{}", service.replace('\n', "\r\n")));
    scene.reload("gateway loaded").await;
    assert_eq!(values(&scene.calls_llm().await, "x-api-key"), ["rotated"]);
    near.ends().await;
    far.ends().await;
    let has_new_value = async || variables(&scene.stack).await["LLM_KEY"] == "new";
    until("commands get the new variables", has_new_value).await;

    scene.outside.write(&format!("{service}tenants = ['acme']"));
    scene.reload("gateway loaded").await;
    scene.llm().get("/").await.error(403, "gateway_forbidden");
}

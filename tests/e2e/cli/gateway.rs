//! Showing and setting a gateway, and asking for one with an instance or a join key.

use serde_json::{Value, json};
use towline_tests::{Build, Engine, Executor, Folder, Frontend, Stack};

use super::User;

/// Nothing here connects to any of it.
const FILE: &str = "[services.llm]\nurl = 'http://127.0.0.1:1'\nenv = { LLM = '{url}' }\n\
                    [proxy]\nallow = ['a.test', '*.b.test']";

fn flag(folder: &Folder) -> String {
    format!("--gateway={}", folder.write("gateway.toml", FILE))
}

async fn shown(user: &User, name: &str) -> Value {
    let show = format!("towline --json gateway show {name}");
    user.runs(&show).await.parse().unwrap()
}

#[tokio::test]
async fn a_gateway_is_set_shown_replaced_and_cleared() {
    let folder = Folder::empty();
    let stack = Stack::with(&[&flag(&folder)], &[]).await;
    let (user, none) = (User::of(&stack), json!({"services": [], "hosts": []}));
    assert_eq!(shown(&user, "$BOX").await, none);

    let set = "towline gateway set $BOX --service LLM --host A.test --host '*.b.test'";
    let table = "KIND     NAME\nservice  llm\nhost     a.test\nhost     *.b.test\n";
    assert_eq!(user.runs(set).await, table);
    let url = user.runs("towline exec $BOX 'echo $LLM'").await;
    assert!(url.starts_with("http://127.0.0.1:"), "{url}");
    for (options, words) in [
        ("", "--service"),
        ("--host c.test", "does not allow c.test"),
        ("--service mail", "no service \"mail\""),
        ("--host https://a.test/", "https://a.test/"),
    ] {
        let set = format!("towline gateway set $BOX {options}");
        user.is_told(&set, words).await;
    }
    assert_eq!(user.runs("towline gateway show $BOX").await, table);

    user.runs("towline gateway set $BOX --host a.test").await;
    let one = json!({"services": [], "hosts": ["a.test"]});
    assert_eq!(shown(&user, "$BOX").await, one);
    assert_eq!(user.runs("towline gateway clear $BOX").await, "");
    assert_eq!(shown(&user, "$BOX").await, none);
}

#[tokio::test]
async fn an_instance_and_a_join_key_are_created_with_a_gateway() {
    let folder = Folder::empty();
    let frontend = Frontend::start(&[&flag(&folder)]).await;
    let user = User::calling(&frontend);
    for create in ["towline create box", "towline join-key create"] {
        let refused = format!("{create} --host c.test");
        user.is_told(&refused, "does not allow c.test").await;
    }
    let both = "towline create --no-gateway --host a.test";
    user.is_told(both, "cannot be used with").await;

    let join = user.runs("towline join-key create --service llm").await;
    assert!(user.runs("towline join-key list").await.contains("llm"));
    let _executor = Executor::spawn(Executor::program(join.trim()));
    let joined = "until towline --json list | grep -m1 .; do sleep 0.05; done";
    let joined: Value = user.runs(joined).await.parse().unwrap();
    assert_eq!(joined["gateway"], json!({"services": ["llm"], "hosts": []}));

    user.runs("towline create box --service llm --host a.test")
        .await;
    let both = json!({"services": ["llm"], "hosts": ["a.test"]});
    assert_eq!(shown(&user, "box").await, both);
}

#[tokio::test]
#[ignore = "needs Podman, tests/docker.sh fetch and tests/static-executor.sh"]
async fn a_templates_gateway_is_kept_replaced_or_left_out() {
    let engine = Engine::start("podman").await;
    let template = format!(
        "[base]\nimage = '{}'\ngateway = {{ services = ['llm'] }}\nnetwork = 'none'",
        Engine::IMAGE
    );
    let template = engine.folder.write("templates.toml", template);
    let flags = [&flag(&engine.folder), "--launcher-templates", &template];
    let frontend = engine.frontend(&flags).await;
    let user = User::calling(&frontend);
    let listed = user.runs("towline templates").await;
    assert!(
        listed.contains("none") && listed.contains("llm"),
        "{listed}"
    );
    for (options, expected) in [
        ("", json!({"services": ["llm"], "hosts": []})),
        (
            "--host a.test",
            json!({"services": [], "hosts": ["a.test"]}),
        ),
        ("--no-gateway", json!({"services": [], "hosts": []})),
    ] {
        let create = format!("towline create --template base {options}");
        let id = user.runs(&create).await;
        assert_eq!(shown(&user, id.trim()).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn asking_the_released_frontend_for_a_gateway_is_an_error() {
    let frontend = Frontend::alone_of(Build::Released, &[]).await;
    let user = User::calling(&frontend);
    for create in ["towline create", "towline join-key create"] {
        let create = format!("{create} --service llm");
        user.is_told(&create, "gateway").await;
    }
    assert_eq!(user.runs("towline list; towline join-key list").await, "");
    let set = "towline create box >/dev/null; towline gateway set box --service llm";
    user.is_told(set, "as new as this command").await;
}

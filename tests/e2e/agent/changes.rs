//! The files that a turn changed.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Call, Stack};

use super::turns::{in_session, restart};
use super::websocket::open;

/// It runs its prompt's first line.
const SHELL: &str = "head -n1 | sh";

fn run(stack: &Stack, script: &str) -> Call {
    stack.input(json!({"prompt": script, "session_id": "s", "changes": true}))
}

fn changes(stack: &Stack, output: &Value) -> Vec<String> {
    let show = |change: &Value| {
        let name = change["path"]
            .as_str()
            .unwrap()
            .strip_prefix(&stack.path(""));
        format!("{} {}", change["type"].as_str().unwrap(), name.unwrap())
    };
    output["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(show)
        .collect()
}

#[tokio::test]
async fn each_change_is_listed_less_what_git_ignores_and_attachments() {
    let stack = Stack::with_agent(SHELL).await;
    let names = "kept same-size mode gone old/a file-to-folder hidden.tmp zz .git/HEAD .co/uploads/.gitignore";
    for name in names.split(' ') {
        stack.disk().write(name, "1");
    }
    stack.disk().write(".gitignore", "*.log\n");
    let script = "cat kept; printf 2 >t; touch -r same-size t; cp -p t same-size; chmod +x mode; rm t gone zz; \
        mv old new; rm file-to-folder; mkdir file-to-folder empty; touch file-to-folder/é a.log .git/index; \
        ln -s kept link; mkfifo fifo; echo '*.tmp' >>.gitignore; echo more >>.co/uploads/given";
    let files = json!([{"name": "given", "data": "eA=="}]);
    let output = stack
        .input(json!({"prompt": script, "files": files, "changes": true}))
        .await
        .ok();
    let expected = [
        "modified .gitignore",
        "removed file-to-folder",
        "created file-to-folder/é",
        "removed gone",
        "created link",
        "modified mode",
        "created new/a",
        "removed old/a",
        "modified same-size",
        "removed zz",
    ];
    assert_eq!(changes(&stack, &output), expected);
    assert_eq!(output.get("changes_truncated"), None);
    assert_eq!(run(&stack, "true").await.ok()["changes"], json!([]));
    let unasked = stack.input(json!({"prompt": "touch b"})).await.ok();
    assert_eq!(unasked.get("changes"), None);
}

#[tokio::test]
async fn every_way_in_can_ask_for_them() {
    let stack = Stack::with_agent(SHELL).await;
    let plain = |name: &str| stack.input(json!({"prompt": format!("touch {name}")}));
    let by_query = plain("a").query("changes", "true").await.ok();
    let streamed = run(&stack, "touch b")
        .events()
        .await
        .rest()
        .await
        .pop()
        .unwrap();
    let mut socket = open(&stack).await;
    let payload = json!({"prompt": "touch c", "changes": true});
    socket
        .send(json!({"type": "INPUT", "payload": payload}))
        .await;
    let by_message = socket.skip_to("OUTPUT").await;
    let socket = stack
        .call(Method::GET, "/ws")
        .query("changes", "1")
        .socket();
    let mut socket = socket.await.unwrap();
    socket
        .send(json!({"type": "INPUT", "prompt": "touch d"}))
        .await;
    let by_url = socket.skip_to("OUTPUT").await;
    let form = towline_tests::multipart(&[("changes", b"True"), ("prompt", b"touch e")]);
    let by_form = stack.call(Method::POST, "/input").form(form).await.ok();
    for (output, name) in [by_query, streamed, by_message, by_url, by_form]
        .iter()
        .zip('a'..)
    {
        assert_eq!(changes(&stack, output), [format!("created {name}")]);
    }
}

#[tokio::test]
async fn they_are_kept_with_the_session_even_for_a_turn_that_failed() {
    let mut stack = Stack::with_agent(SHELL).await;
    let keyed = |stack: &Stack, key| run(stack, "touch a").header("idempotency-key", key);
    keyed(&stack, "asked").await.ok();
    let unasked = stack.input(json!({"prompt": "true"}));
    unasked.header("idempotency-key", "unasked").await.ok();
    run(&stack, "rm a; exit 1").await.error(502, "agent_failed");
    restart(&mut stack, &["--agent", SHELL]).await;

    assert_eq!(
        changes(&stack, &keyed(&stack, "asked").await.ok()),
        ["created a"]
    );
    assert_eq!(
        changes(&stack, &in_session(&stack, "s", "").await.ok()),
        ["removed a"]
    );
    let too_late = keyed(&stack, "unasked").await.ok();
    assert!(
        too_late["warning"]
            .as_str()
            .unwrap()
            .contains("did not ask")
    );
    assert_eq!(too_late.get("changes"), None);
}

#[tokio::test]
async fn a_list_that_is_cut_short_or_unknown_says_so() {
    let stack = Stack::with_agent(SHELL).await;
    for (script, kind) in [
        ("touch $(seq 1000 2000)", "created"),
        ("rm ????", "removed"),
    ] {
        let output = run(&stack, script).await.ok();
        let first = Vec::from_iter((1000..2000).map(|name| format!("{kind} {name}")));
        assert!(changes(&stack, &output) == first && output["changes_truncated"] == true);
    }
    let output = run(&stack, "seq 100000 >.gitignore").await.ok();
    assert!(output["changes"] == json!([]) && output["changes_truncated"] == true);
    assert!(output["warning"].as_str().unwrap().contains(".gitignore"));
}

//! `towline mcp`, line by line.

use serde_json::{Value, json};
use towline_tests::{Folder, Stack, until};

use super::{SLEEPER, shell, shell_for, sleeper};

fn exec(id: Value, command: &str) -> String {
    let params = json!({"name": "exec", "arguments": {"command": command, "wait": 50}});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).to_string()
}

fn messages(output: &str) -> Vec<Value> {
    output.lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn calls_run_at_once_and_one_that_is_cancelled_stops_without_an_answer() {
    let (stack, folder) = (Stack::start().await, Folder::empty());
    let first = [exec(json!(1), SLEEPER), exec(json!("1"), "echo quick")];
    let first = folder.write("first", first.join("\r\n") + "\n\n");
    let params = json!({"requestId": 1});
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params});
    let later = folder.path("later");
    let script = format!(
        "(cat {first}; until [ -s {later} ]; do sleep 0.05; done; cat {later}) | towline mcp $BOX"
    );
    let mut bridge = shell_for(&stack, &script).spawn();
    let ends = sleeper(&stack).await;
    bridge.prints("quick").await;
    folder.write("later", cancel.to_string());
    ends.await;
    assert_eq!(bridge.exit_code().await, Some(0));
    let answers = messages(&bridge.stdout());
    assert!(answers.len() == 1 && answers[0]["id"] == "1", "{answers:?}");
}

#[tokio::test]
async fn a_client_that_dies_leaves_no_command_running() {
    let (stack, folder) = (Stack::start().await, Folder::empty());
    let (input, gone) = (exec(json!(1), SLEEPER), folder.path("gone"));
    let input = folder.write("input", input);
    let script = format!("towline mcp $BOX <{input} | until [ -e {gone} ]; do sleep 0.05; done");
    let mut bridge = shell_for(&stack, &script).spawn();
    let ends = sleeper(&stack).await;
    folder.write("gone", "");
    ends.await;
    until("it exits", async || !bridge.is_running()).await;
}

#[tokio::test]
async fn whatever_goes_wrong_is_a_json_rpc_error_with_the_requests_id() {
    let (stack, folder) = (Stack::start().await, Folder::empty());
    let input = folder.write("input", exec(json!(5), "true"));
    let mcp = |words: &str| format!("towline mcp {words} <{input}");
    for (program, words) in [
        (shell(&mcp("")), "towline login"),
        (shell_for(&stack, &mcp("typo")), "no instance named"),
        (shell_for(&stack, &mcp("--token=old")), "Give a valid token"),
    ] {
        let mut bridge = program.spawn();
        bridge.exit_code().await;
        let error: Value = bridge.stdout().parse().unwrap();
        let message = error["error"]["message"].as_str().unwrap();
        assert!(error["id"] == 5 && message.contains(words), "{error}");
    }

    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2999-01-01",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let later =
        json!({"jsonrpc": "2.0", "id": 6, "method": "tools/list", "params": {"_meta": meta}});
    folder.write("input", format!("oops\n[]\n{later}"));
    let errors = messages(&shell_for(&stack, &mcp("")).output().await);
    let codes: Vec<_> = errors.iter().map(|it| &it["error"]["code"]).collect();
    assert_eq!(codes, [-32700, -32600, -32022]);
    assert!(errors[2]["id"] == 6 && errors[2]["error"]["data"]["supported"].is_array());
}

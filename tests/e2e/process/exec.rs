//! One command, run for its answer.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Call, Instance, MB, Stack, until};

/// Shell text that waits for the file `go`, or for the workspace to be removed.
pub(crate) const AWAIT_GO: &str = r#"while [ ! -e go ] && [ -d "$PWD" ]; do sleep 0.02; done"#;

/// Leaves a child in another process group, whose ID is in the file `pid`.
pub(crate) const WITH_CHILD: &str = "timeout 300 sh -c 'echo $$ >pid; exec sleep 300' & wait";

pub(crate) fn exec(instance: &Instance, body: Value) -> Call {
    instance.call(Method::POST, "/exec").json(body)
}

async fn run(stack: &Stack, command: &str) -> Value {
    exec(stack, json!({"command": command})).await.ok()
}

pub(crate) async fn child_starts(stack: &Stack) {
    let disk = stack.disk();
    until("the child starts", async || {
        disk.has("pid") && disk.text("pid").ends_with('\n')
    })
    .await;
}

/// Waits for the end of the process whose ID is in the file `pid`.
pub(crate) async fn child_ends(stack: &Stack) {
    let stat = format!("/proc/{}/stat", stack.disk().text("pid").trim());
    let has_ended = || std::fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "));
    until("the child ends", async || has_ended()).await;
}

#[tokio::test]
async fn a_command_gives_both_outputs_and_how_it_ended() {
    let stack = Stack::start().await;
    assert_eq!(
        run(&stack, r"pwd; printf 'é\377' >&2; exit 3").await,
        json!({"code": 200, "returncode": 3, "stdout": format!("{}\n", stack.disk().root()),
            "stderr": "é\u{fffd}", "timed_out": false, "truncated": false})
    );
    assert_eq!(run(&stack, "kill -TERM $$").await["returncode"], -15);
    let list = json!({"command": ["printf", "%s|", "a b", "$HOME;*"]});
    assert_eq!(exec(&stack, list).await.ok()["stdout"], "a b|$HOME;*|");
    let directory = stack.disk().directory("a b");
    for cwd in ["a b", &directory] {
        let body = json!({"command": "echo \"$X\"; pwd", "cwd": cwd, "env": {"X": "$(字)"}});
        assert_eq!(
            exec(&stack, body).await.ok()["stdout"],
            format!("$(字)\n{directory}\n")
        );
    }
}

#[tokio::test]
async fn input_is_closed_and_all_output_comes_before_the_exit() {
    let stack = Stack::start().await;
    assert_eq!(run(&stack, "cat").await["stdout"], "");
    let text = "字é😀".repeat(MB / 4);
    let answer = exec(&stack, json!({"command": "cat", "stdin": text}))
        .await
        .ok();
    assert!(answer["stdout"] == text);
    let unread = exec(&stack, json!({"command": "true", "stdin": text}));
    assert_eq!(unread.await.ok()["returncode"], 0);
}

#[tokio::test]
async fn long_output_keeps_its_start_and_its_end() {
    let stack = Stack::start().await;
    let answer = exec(&stack, json!({"command": "seq 100000", "max_output": 14}))
        .await
        .ok();
    assert_eq!(answer["stdout"], "1\n2\n3\n4100000\n");
    assert_eq!(answer["truncated"], true);
}

#[tokio::test]
async fn a_timeout_kills_the_children_too() {
    let stack = Stack::start().await;
    let answer = exec(&stack, json!({"command": WITH_CHILD, "timeout": 3}))
        .await
        .ok();
    assert_eq!(
        json!([answer["timed_out"], answer["returncode"]]),
        json!([true, -9])
    );
    child_ends(&stack).await;
}

#[tokio::test]
async fn a_caller_who_leaves_kills_the_children_too() {
    let stack = Stack::start().await;
    let mut call = exec(&stack, json!({"command": WITH_CHILD})).begin().await;
    call.send_rest().await;
    child_starts(&stack).await;
    drop(call);
    child_ends(&stack).await;
}

#[tokio::test]
async fn a_background_child_does_not_hold_the_answer_and_lives_on() {
    let stack = Stack::start().await;
    let command = format!("({AWAIT_GO}; echo late; touch alive) & echo early");
    assert_eq!(run(&stack, &command).await["stdout"], "early\n");
    stack.disk().write("go", "");
    until("the child goes on", async || stack.disk().has("alive")).await;
}

#[tokio::test]
async fn what_cannot_run_names_its_cause() {
    let stack = Stack::start().await;
    stack.disk().write("plain", "");
    for (body, reason, cause) in [
        (
            json!({"command": ["no-such-program"]}),
            "program_not_found",
            "no-such-program",
        ),
        (
            json!({"command": ["./plain"]}),
            "invalid_command",
            "Permission denied",
        ),
        (json!({"command": []}), "invalid_command", "empty"),
        (json!({"command": "a\0b"}), "invalid_command", "nul"),
        (
            json!({"command": "true", "env": {"A=B": ""}}),
            "invalid_command",
            "A=B",
        ),
        (
            json!({"command": "true", "cwd": "nowhere"}),
            "invalid_cwd",
            "nowhere",
        ),
        (
            json!({"command": "true", "cwd": "plain"}),
            "invalid_cwd",
            "Not a directory",
        ),
        (
            json!({"command": "true", "timeout": -1}),
            "invalid_field",
            "timeout",
        ),
        (
            json!({"command": "true", "shell": true}),
            "invalid_json",
            "shell",
        ),
        (json!({}), "invalid_json", "command"),
    ] {
        let message = exec(&stack, body).await.error(400, reason);
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(run(&stack, "no-such-program").await["returncode"], 127);
}

#[tokio::test]
async fn no_credential_is_in_the_environment() {
    let stack = Stack::start().await;
    let environment = run(&stack, "env").await["stdout"].to_string();
    assert!(environment.contains("PATH="));
    for secret in [stack.api.token(), &stack.join, "TOWLINE_"] {
        assert!(!environment.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn every_route_needs_the_exec_scope() {
    let stack = Stack::start().await;
    let others = "--scope=instances files:read files:write input ports";
    let other = stack.with_token(&stack.frontend.token(&[others]).await);
    for (method, route) in [
        (Method::POST, "/exec"),
        (Method::GET, "/exec"),
        (Method::POST, "/processes"),
        (Method::GET, "/processes"),
        (Method::GET, "/processes/a"),
        (Method::DELETE, "/processes/a"),
        (Method::GET, "/processes/a/output"),
        (Method::GET, "/processes/a/attach"),
        (Method::POST, "/processes/a/signal"),
    ] {
        other
            .call(method, route)
            .await
            .error(403, "insufficient_scope");
    }
    let runner = stack.with_token(&stack.frontend.token(&["--scope=exec"]).await);
    exec(&runner, json!({"command": "true"})).await.ok();
    for route in ["/raw/exec", "/raw/tcp"] {
        stack
            .call(Method::GET, route)
            .await
            .error(404, "route_not_found");
    }
}

#[tokio::test]
async fn a_command_runs_once_over_a_cut_that_heals() {
    let (stack, relay) = Stack::relayed(&[], &[]).await;
    let command = format!("echo $$ >>pid; {AWAIT_GO}; wc -l <pid");
    let answer = exec(&stack, json!({"command": command})).in_background();
    child_starts(&stack).await;
    relay.cut();
    stack.disk().write("go", "");
    assert_eq!(answer.await.ok()["stdout"], "1\n");
}

#[tokio::test]
async fn a_cut_that_lasts_is_an_error_and_kills_the_command() {
    let (stack, relay) = Stack::relayed(crate::ports::tcp::SHORT_TUNNEL_TIMEOUTS, &[]).await;
    let answer = exec(&stack, json!({"command": WITH_CHILD})).in_background();
    child_starts(&stack).await;
    relay.refuse();
    relay.cut();
    answer.await.error(502, "tunnel_lost");
    child_ends(&stack).await;
}

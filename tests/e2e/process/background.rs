//! Processes, which outlive their callers.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Call, Instance, Stack, until};

use super::exec::{AWAIT_GO, WITH_CHILD, child_ends, child_starts, exec};

fn create(stack: &Instance, body: Value) -> Call {
    stack.call(Method::POST, "/processes").json(body)
}

/// Returns the process's route.
pub(crate) async fn start(stack: &Instance, body: Value) -> String {
    format!(
        "/processes/{}",
        create(stack, body).await.ok()["process_id"]
            .as_str()
            .unwrap()
    )
}

async fn output(stack: &Stack, process: &str, after: &Value) -> Value {
    let route = format!("{process}/output?after={after}&wait=50");
    stack.call(Method::GET, &route).await.ok()
}

pub(crate) async fn returncode(stack: &Instance, process: &str) -> Value {
    let show = async || stack.call(Method::GET, process).await.ok()["process"].take();
    until("the process exits", async || {
        show().await["status"] == "exited"
    })
    .await;
    show().await["returncode"].take()
}

#[tokio::test]
async fn output_comes_in_whole_characters_and_outlives_a_tunnel() {
    let (stack, relay) = Stack::relayed(&[], &[]).await;
    let command = format!(r"printf 'a\345\255'; {AWAIT_GO}; printf '\227'; printf b >&2; exit 4");
    let process = start(&stack, json!({"command": command})).await;
    assert_eq!(
        output(&stack, &process, &json!(0)).await,
        json!({"code": 200, "stdout": "a", "stderr": "", "next": 1, "dropped": 0, "returncode": null})
    );
    let listed = stack.call(Method::GET, "/processes").await.ok()["processes"][0].take();
    assert_eq!(
        json!([listed["command"], listed["status"]]),
        json!([command, "running"])
    );
    relay.cut();
    until("the tunnel is back", async || {
        relay.dials() > 1 && stack.info().await.status == 200
    })
    .await;
    stack.disk().write("go", "");
    assert_eq!(returncode(&stack, &process).await, 4);
    assert_eq!(
        output(&stack, &process, &json!(1)).await,
        json!({"code": 200, "stdout": "字", "stderr": "b", "next": 5, "dropped": 0, "returncode": 4})
    );
}

#[tokio::test]
async fn output_beyond_the_buffer_is_counted_as_dropped() {
    let stack = Stack::with(&[], &["--process-buffer=1KB"]).await;
    let process = start(&stack, json!({"command": "yes | head -c 1000000"})).await;
    returncode(&stack, &process).await;
    let page = output(&stack, &process, &json!(0)).await;
    let kept = page["stdout"].as_str().unwrap().len();
    assert!((900..100_000).contains(&kept), "{kept}");
    assert_eq!(
        json!([page["dropped"], page["next"]]),
        json!([1_000_000 - kept, 1_000_000])
    );
}

#[tokio::test]
async fn one_key_starts_one_process_and_the_limit_refuses_another() {
    let stack = Stack::with(&[], &["--max-processes=1"]).await;
    let call = || create(&stack, json!({"command": "cat"})).header("idempotency-key", "k");
    let (first, second) = tokio::join!(call().into_future(), call().into_future());
    assert_eq!(first.ok(), second.ok());
    let another = || exec(&stack, json!({"command": "true"}));
    another().await.error(429, "too_many_processes");
    let process = format!("/processes/{}", first.ok()["process_id"].as_str().unwrap());
    stack.call(Method::DELETE, &process).await.ok();
    another().await.ok();
}

#[tokio::test]
async fn deleting_kills_the_children_and_forgets_the_process() {
    let stack = Stack::start().await;
    let process = start(&stack, json!({"command": WITH_CHILD})).await;
    child_starts(&stack).await;
    stack.call(Method::DELETE, &process).await.ok();
    child_ends(&stack).await;
    stack
        .call(Method::GET, &process)
        .await
        .error(404, "process_not_found");
}

#[tokio::test]
async fn deleting_kills_the_children_that_outlived_a_signal() {
    let stack = Stack::start().await;
    let process = start(&stack, json!({"command": WITH_CHILD})).await;
    child_starts(&stack).await;
    let signal = |name| {
        stack
            .call(Method::POST, &format!("{process}/signal"))
            .query("signal", name)
    };
    signal("nonsense").await.error(400, "invalid_parameter");
    signal("sigterm").await.ok();
    assert_eq!(returncode(&stack, &process).await, -15);
    stack.call(Method::DELETE, &process).await.ok();
    child_ends(&stack).await;
}

#[tokio::test]
async fn a_timeout_kills_a_process_with_its_children_and_every_route_says_so() {
    let stack = Stack::start().await;
    let refused = create(&stack, json!({"command": "true", "timeout": 0}));
    refused.await.error(400, "invalid_field");
    let quick = start(&stack, json!({"command": "true", "timeout": 1e18})).await;
    let process = start(&stack, json!({"command": WITH_CHILD, "timeout": 2})).await;
    let attach = stack.call(Method::GET, &format!("{process}/attach"));
    assert_eq!(
        attach.socket().await.unwrap().expect("exit").await,
        json!({"type": "exit", "returncode": -9, "timed_out": true})
    );
    child_ends(&stack).await;
    assert_eq!(output(&stack, &process, &json!(0)).await["timed_out"], true);
    assert_eq!(returncode(&stack, &quick).await, 0);
    let listed = stack.call(Method::GET, "/processes").await.ok()["processes"].take();
    assert_eq!(listed[0].get("timed_out"), None);
    assert_eq!(listed[1]["timed_out"], true);
}

#[tokio::test]
async fn a_long_process_is_remembered_after_many_short_ones() {
    let stack = Stack::start().await;
    let long = start(&stack, json!({"command": format!("{AWAIT_GO}; exit 7")})).await;
    let mut short = Vec::new();
    for _ in 0..64 {
        let process = start(&stack, json!({"command": ["true"]})).await;
        output(&stack, &process, &json!(0)).await;
        short.push(process);
    }
    stack.disk().write("go", "");
    assert_eq!(returncode(&stack, &long).await, 7);
    stack
        .call(Method::GET, &short[0])
        .await
        .error(404, "process_not_found");
    stack.call(Method::GET, &short[1]).await.ok();
}

#[tokio::test]
async fn an_executor_that_stops_ends_its_processes() {
    let mut stack = Stack::start().await;
    start(&stack, json!({"command": WITH_CHILD})).await;
    child_starts(&stack).await;
    stack.executor.process.stop().await;
    child_ends(&stack).await;
}

#[tokio::test]
async fn processes_are_not_held_to_the_soft_limit_on_files_and_inherit_it() {
    let stack = Stack::with_executor(|program, _| program.after("ulimit -Sn 64")).await;
    for _ in 0..20 {
        start(&stack, json!({"command": "cat"})).await;
    }
    let limit = stack
        .call(Method::POST, "/exec")
        .json(json!({"command": "ulimit -Sn; cat /proc/self/oom_score_adj"}));
    assert_eq!(limit.await.ok()["stdout"], "64\n1000\n");
}

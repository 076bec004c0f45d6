//! A process's input, its end and its terminal's size, over plain HTTP.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Call, MB, Stack, noise, until};

use super::background::{returncode, start};
use super::exec::{AWAIT_GO, child_starts};

fn post(stack: &Stack, process: &str, route: &str) -> Call {
    stack.call(Method::POST, &format!("{process}/{route}"))
}

async fn output(stack: &Stack, process: &str) -> Value {
    let page = stack.call(Method::GET, &format!("{process}/output"));
    page.await.ok()
}

#[tokio::test]
async fn any_bytes_reach_the_process_in_order_until_their_end() {
    let (stack, content) = (Stack::start().await, noise(5 * MB));
    let command = format!("cat >got; {AWAIT_GO}");
    let process = start(&stack, json!({"command": command})).await;
    let input = || post(&stack, &process, "input");
    let written = input().body("first").await.ok();
    assert_eq!(written, json!({"code": 200, "success": true}));
    input().await.ok();
    input().body(content.clone()).chunked().await.ok();
    for _ in 0..2 {
        post(&stack, &process, "eof").await.ok();
    }
    input().body("late").await.error(409, "input_closed");
    stack.disk().write("go", "");
    assert_eq!(returncode(&stack, &process).await, 0);
    assert!(std::fs::read(stack.path("got")).unwrap() == [b"first", &content[..]].concat());
    input().body("late").await.error(409, "input_closed");
    for route in ["input", "eof", "resize?cols=1&rows=1"] {
        let unknown = post(&stack, "/processes/none", route);
        unknown.await.error(404, "process_not_found");
    }
}

#[tokio::test]
async fn input_that_is_never_read_is_not_called_written() {
    let stack = Stack::start().await;
    // Its child keeps the pipe open.
    let command = format!("exec 3<&0; ({AWAIT_GO}) <&3 >/dev/null 2>&1 & head -c 1 >/dev/null");
    let process = start(&stack, json!({"command": command})).await;
    let input = post(&stack, &process, "input").body(noise(MB / 4));
    input.await.error(409, "input_closed");
}

#[tokio::test]
async fn input_that_pauses_is_told_of_the_exit() {
    let stack = Stack::start().await;
    let process = start(&stack, json!({"command": "head -c 1"})).await;
    let mut exchange = post(&stack, &process, "input").announce(2).await;
    exchange.write(b"x").await;
    exchange.reply().await.error(409, "input_closed");
}

#[tokio::test]
async fn a_terminal_is_resized_and_typed_into() {
    let stack = Stack::start().await;
    let command = "stty -echo; echo $$ >pid; cat; stty size";
    let process = start(&stack, json!({"command": command, "pty": {}})).await;
    child_starts(&stack).await;
    let resize = |query: &str| post(&stack, &process, &format!("resize?{query}"));
    for wrong in ["cols=100", "cols=a&rows=1", "cols=70000&rows=1"] {
        resize(wrong).await.error(400, "invalid_parameter");
    }
    resize("cols=132&rows=43").await.ok();
    post(&stack, &process, "input").body("字").await.ok();
    post(&stack, &process, "eof").await.ok();
    until("it prints the size", async || {
        output(&stack, &process).await["stdout"] == "字43 132\r\n"
    })
    .await;
    returncode(&stack, &process).await;
    resize("cols=1&rows=1").await.error(409, "no_terminal");

    let plain = start(&stack, json!({"command": "cat"})).await;
    let refused = post(&stack, &plain, "resize?cols=1&rows=1");
    refused.await.error(409, "no_terminal");
}

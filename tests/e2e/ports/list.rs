//! Listing what listens. The command's tests have a network to themselves, and check whole lists.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Build, Stack};

use super::tcp::Server;

async fn entry_of(stack: &Stack, server: &Server) -> Value {
    let answer = stack.call(Method::GET, "/ports").await.ok();
    let mut ports = answer["ports"].as_array().unwrap().iter();
    ports.find(|it| it["port"] == server.port).unwrap().clone()
}

#[tokio::test]
async fn a_port_is_listed_with_its_process_by_an_executor_that_has_no_tools() {
    let stack = Stack::with_executor(|program, empty| program.env("PATH", empty.root())).await;
    let server = Server::start().await;
    let name = std::fs::read_to_string("/proc/self/comm").unwrap();
    let expected = json!({
        "port": server.port,
        "address": "127.0.0.1",
        "reachable": true,
        "process": {"pid": std::process::id(), "name": name.trim_end()},
        "from_executor": false,
    });
    assert_eq!(entry_of(&stack, &server).await, expected);
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn a_port_is_listed_without_a_process_that_may_not_be_looked_into() {
    let (stack, server) = (Stack::unprivileged().await, Server::start().await);
    let entry = entry_of(&stack, &server).await;
    assert_eq!(
        json!([entry["reachable"], entry["process"], entry["from_executor"]]),
        json!([true, null, false])
    );
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn the_released_executor_is_too_old_to_list() {
    let stack = Stack::with_executor(|program, _| program.of(Build::Released)).await;
    let listing = stack.call(Method::GET, "/ports").await;
    listing.error(501, "executor_too_old");
}

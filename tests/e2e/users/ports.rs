//! The owners of the ports that listen.

use reqwest::Method;
use serde_json::json;
use towline_tests::{Stack, until};

use super::Machine;
use crate::process::background::start;

/// Names its port and its process in a file called after its user.
const LISTEN: &str = r#"
import os, socket, time
server = socket.create_server(("127.0.0.1", 0))
with open(os.environ["USER"], "w") as file:
    print(server.getsockname()[1], os.getpid(), file=file)
time.sleep(120)
"#;

#[tokio::test]
#[ignore = "needs root, setpriv and Python"]
async fn the_default_users_and_roots_listeners_have_owners_without_the_right_to_trace() {
    let machine = Machine::new();
    // A container's root lacks it too.
    let limited = ["setpriv", "--bounding-set=-sys_ptrace"];
    let stack = Stack::with_executor(|program, _| machine.runs(program.under(&limited))).await;
    for user in ["ann", "root"] {
        let command = ["/usr/bin/python3", "-c", LISTEN];
        start(&stack, json!({"command": command, "user": user})).await;
        let disk = stack.disk();
        until("it listens", async || {
            disk.has(user) && disk.text(user).ends_with('\n')
        })
        .await;

        let answer = stack.call(Method::GET, "/ports").await.ok();
        let ports = answer["ports"].as_array().unwrap().iter();
        let own = ports.filter(|it| it["from_executor"] == true);
        let own =
            Vec::from_iter(own.map(|it| format!("{} {}\n", it["port"], it["process"]["pid"])));
        assert!(own.contains(&disk.text(user)), "{user}: {answer}");
    }
}

//! Commands and processes, and a sandbox as the programs in it expect a machine to be.

mod attach;
pub(crate) mod background;
mod budget;
mod environment;
pub(crate) mod exec;
mod input;
pub(crate) mod output;
mod restart;
mod scripts;
mod settings;
mod sshd;
mod stopping;
mod streamed;

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Instance, Stack};

use self::background::{returncode, start};
use self::exec::exec;

/// How a command ended on one route.
#[derive(Debug, PartialEq)]
pub(crate) struct Outcome {
    pub(crate) stdout: String,
    returncode: i64,
    incomplete: bool,
}

impl Outcome {
    fn whole(stdout: &str) -> Self {
        Self::new(stdout, &json!({"returncode": 0}))
    }

    fn new(stdout: &str, exit: &Value) -> Self {
        Self {
            stdout: stdout.to_owned(),
            returncode: exit["returncode"]
                .as_i64()
                .unwrap_or_else(|| panic!("{exit}")),
            incomplete: exit["incomplete"] == true,
        }
    }

    fn of(answer: &Value) -> Self {
        Self::new(answer["stdout"].as_str().unwrap(), answer)
    }
}

/// Runs `spec` on a WebSocket, with `input` and then its end.
pub(crate) async fn by_socket(instance: &Instance, mut spec: Value, input: &str) -> Outcome {
    let mut socket = instance.call(Method::GET, "/exec").socket().await.unwrap();
    spec["type"] = "start".into();
    socket.send(spec).await;
    socket.expect("started").await;
    if !input.is_empty() {
        socket.send_message([&[0], input.as_bytes()].concat()).await;
        socket.send(json!({"type": "eof"})).await;
    }
    let mut stdout = Vec::new();
    loop {
        let message = socket.message().await.expect("the socket is open");
        let (is_text, data) = (message.is_text(), message.into_data());
        if is_text {
            let exit = serde_json::from_slice(&data).unwrap();
            return Outcome::new(&String::from_utf8_lossy(&stdout), &exit);
        }
        if data[0] == 1 {
            stdout.extend_from_slice(&data[1..]);
        }
    }
}

async fn by_process(stack: &Stack, spec: Value) -> Outcome {
    let process = start(stack, spec).await;
    returncode(stack, &process).await;
    let page = stack.call(Method::GET, &format!("{process}/output"));
    Outcome::of(&page.await.ok())
}

/// By `POST …/exec`, as a process and on a WebSocket, one after the other.
async fn on_each_route(stack: &Stack, spec: Value) -> [Outcome; 3] {
    [
        Outcome::of(&exec(stack, spec.clone()).await.ok()),
        by_process(stack, spec.clone()).await,
        by_socket(stack, spec, "").await,
    ]
}

pub(crate) async fn prints_on_each_route(stack: &Stack, spec: Value, stdout: &str) {
    for (route, outcome) in on_each_route(stack, spec).await.into_iter().enumerate() {
        let shown = format!("{outcome:?}");
        assert!(
            outcome == Outcome::whole(stdout),
            "route {route}: {shown:.500}"
        );
    }
}

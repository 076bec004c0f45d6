//! A sandbox's life, on a real Docker and a real Podman.

/// Makes two tests of each function, which takes the engine.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        on_both!(@docker: $($test),*);
        on_both!(@podman: $($test),*);
    };
    (@$kind:ident: $($test:ident),*) => {
        mod $kind {
            $(
                #[tokio::test]
                #[ignore = "needs Podman, tests/docker.sh fetch and tests/static-executor.sh"]
                async fn $test() {
                    super::$test(towline_tests::Engine::start(stringify!($kind)).await).await;
                }
            )*
        }
    };
}

mod bridge;
mod crashes;
mod idle;
mod images;
mod no_network;
mod slow;
mod snapshots;
mod stopping;
mod templates;
mod users;

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Call, Frontend, Instance};

fn post(instance: &Instance, route: &str) -> Call {
    instance.call(Method::POST, route)
}

/// The status in the answer to a stop or a start.
async fn act(instance: &Instance, route: &str) -> Value {
    post(instance, route).await.ok()["instance"]["status"].take()
}

async fn snapshot(instance: &Instance, name: &str) -> String {
    let taken = post(instance, "/snapshots").json(json!({"name": name}));
    taken.await.ok()["snapshot_id"].as_str().unwrap().to_owned()
}

async fn failure(instance: &Instance) -> String {
    instance.becomes("failed").await;
    let record = instance.record().await;
    record["status_reason"].as_str().unwrap().to_owned()
}

fn hang_up(frontend: &mut Frontend) {
    for process in frontend.processes() {
        process.signal(Signal::SIGHUP);
    }
}

/// `cmds` that add a line to `/workspace/boots` at each start.
fn counting_boots() -> Value {
    json!([["sh", "-c", "echo boot >> boots"]])
}

async fn has_booted(instance: &Instance, times: usize) {
    let expected = "boot\n".repeat(times);
    let has = async || instance.download("/workspace/boots").await.body == expected;
    towline_tests::until(&format!("it has booted {times} times"), has).await;
}

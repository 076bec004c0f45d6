//! An engine that goes down while it pulls.

use std::time::Duration;

use serde_json::json;
use towline_tests::{Engine, KB, Relay, free_port, until};

use super::images::{of_image, push, registry};

on_both!(a_launch_outlasts_a_power_cut_and_a_shutdown_during_its_pull);

async fn a_launch_outlasts_a_power_cut_and_a_shutdown_during_its_pull(mut engine: Engine) {
    let host = format!("localhost:{}", free_port());
    let _registry = registry(&engine, &host, json!({})).await;
    let script = "head -c 4000000 /dev/urandom > /bulk";
    let built = engine.build("bulky", script, &[]).await;
    push(&engine, &built, &format!("{host}/bulky:1")).await;
    engine.docker(&["rmi", &built]).output().await;

    let network = Relay::start().await;
    network.forward_to(&host);
    network.throttle(Duration::from_millis(200));
    let image = format!("{}/bulky:1", network.address()).replace("127.0.0.1", "localhost");
    let frontend = engine.frontend(&[]).await;
    let instance = frontend.api().create_with(of_image(&image)).await;
    let pulls = async || {
        let before = network.carried().len();
        until("the layer is on its way", async || {
            let record = instance.record().await;
            assert_eq!(record["status"], "pending", "{record}");
            network.carried().len() > before + 100 * KB
        })
        .await;
    };
    pulls().await;
    engine.cut_power().await;
    network.cut();
    engine.start_again().await;
    pulls().await;
    engine.shut_down().await;
    network.throttle(Duration::ZERO);
    engine.start_again().await;
    let record = instance.settles().await;
    assert_eq!(record["status"], "running", "{record}");
}

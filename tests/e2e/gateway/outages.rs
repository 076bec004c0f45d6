//! The gateway when the tunnel or the frontend goes away.

use towline_tests::{MB, Relay, Stack, noise};

use super::{Outside, Scene, variables};

#[tokio::test]
async fn a_connection_loses_nothing_in_a_cut_and_one_made_meanwhile_waits() {
    let (outside, relay) = (Outside::start().await, Relay::start().await);
    let frontend = outside.frontend(&["--advertise", relay.address()]).await;
    relay.forward_to(&frontend.tunnel);
    let (stack, gateway) = (
        Stack::on(frontend, |program, _| program).await,
        outside.everything(),
    );
    let scene = Scene::on(stack, outside, gateway).await;

    let ((mut near, mut far), content) = (scene.connect().await, noise(3 * MB));
    let receive = async {
        let mut received = Vec::new();
        for _ in 0..3 {
            received.extend(near.take(MB).await);
            relay.cut();
        }
        received
    };
    assert!(tokio::join!(far.send(&content), receive).1 == content);
    near.talks_with(&mut far).await;

    relay.refuse();
    relay.cut();
    let mut waiting = scene.dial("LLM_URL").await;
    waiting.request("GET /", "").await;
    relay.forward_to(&scene.stack.frontend.tunnel);
    scene.outside.answer().await;
    waiting.reply().await.holds(200, "fine");
}

#[tokio::test]
async fn the_same_addresses_work_after_the_frontend_restarts() {
    // The gateway must not make it wait out its grace.
    let flags = [
        "--shutdown-grace=1h",
        "--tunnel-timeout=3s",
        "--tunnel-wait=3s",
    ];
    let mut scene = Scene::start(&flags).await;
    let (mut near, mut far) = scene.connect().await;
    scene.stack.frontend.stop().await;
    far.ends().await;
    let mut waiting = scene.dial("LLM_URL").await;
    waiting.request("GET /", "").await;
    scene.stack.frontend.start_again().await;
    scene.outside.answer().await;
    waiting.reply().await.holds(200, "fine");
    near.ends().await;
    assert_eq!(variables(&scene.stack).await, scene.variables);
}

//! `towline cp -r` on a link that is worth compressing for.

use std::time::Duration;

use serde_json::Value;
use towline_tests::Build::Released;
use towline_tests::{Frontend, KB, MB, Stack, noise};

use super::User;

#[tokio::test]
async fn a_tree_is_gzipped_for_a_distant_sandbox_or_on_request_and_arrives_the_same() {
    each_choice_holds(Stack::start().await).await;
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn a_tree_is_gzipped_with_the_released_daemons_too() {
    let frontend = Frontend::alone_of(Released, &[]).await;
    each_choice_holds(Stack::on(frontend, |program, _| program.of(Released)).await).await;
}

async fn each_choice_holds(stack: Stack) {
    let (user, relay) = User::relayed(&stack).await;
    let (text, noise) = ("a line of text\n".repeat(100 * KB), noise(200 * KB));
    user.home.write("tree/text", &text);
    user.home.write("tree/noise", &noise);
    let (near, far) = (Duration::ZERO, Duration::from_millis(6));
    for (name, pause, is_gzipped) in [
        ("auto", far, true),
        ("always", near, true),
        ("never", far, false),
    ] {
        relay.throttle(pause);
        for paths in [format!("tree $BOX:{name}"), format!("$BOX:{name} {name}")] {
            let before = relay.carried().len();
            let copy = format!("towline --json cp -r --compress={name} {paths}");
            let report: Value = serde_json::from_str(&user.runs(&copy).await).unwrap();
            assert!(report["bytes"].as_u64().unwrap() > (text.len() + noise.len()) as u64);
            let carried = relay.carried().len() - before;
            assert_eq!(carried < MB / 2, is_gzipped, "{copy}: {carried}");
        }
        user.runs(&format!("diff -r tree {name}")).await;
    }
    relay.throttle(near);
    let as_tar = |when| format!("towline cp -r --compress={when} $BOX:auto - > {when}.tar");
    user.runs(&format!(
        "{}; {}; cmp always.tar never.tar",
        as_tar("always"),
        as_tar("never")
    ))
    .await;
}

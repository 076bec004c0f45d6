//! What a page from a sandbox can do to other previews and to the API, and who can frame one.

use serde_json::json;
use towline_tests::{Executor, go_offline};

use super::site::{Site, Way, link};

/// The scripts serve the apps themselves, on the ports that the links name.
async fn a_page_keeps_to_its_own_preview(way: Way, flags: &[&str]) {
    go_offline().await;
    let mut site = Site::start(way, flags).await;
    let (own, other) = (site.api().create().await, site.api().create().await);
    let debug = ["--log-level=debug"];
    let executors = [
        Executor::join(&own, &debug).await,
        Executor::join(&other, &debug).await,
    ];
    let links = json!({
        "intruder": link(&own, json!({"port": 3001})).await,
        "otherPort": link(&own, json!({"port": 3002})).await,
        "otherSandbox": link(&other, json!({"port": 3003})).await,
        "open": link(&other, json!({"port": 3004, "public": true})).await,
    });
    let given = json!({
        "links": links,
        "api": site.api().url().replace("127.0.0.1", "localhost"),
        "token": (!flags.contains(&"--no-auth")).then(|| site.api().token().to_owned()),
        "instance": other.id,
        "workspace": executors[1].workspace.root(),
    });
    site.browse("isolation", given).await;

    site.frontend.stop().await;
    let logs = site.logs() + &executors.map(|it| it.process.log()).concat();
    assert!(logs.contains(&own.id));
    for name in ["intruder", "otherPort", "otherSandbox"] {
        let (_, secret) = links[name].as_str().unwrap().split_once('=').unwrap();
        assert!(!logs.contains(secret), "{name}'s secret is in a log");
    }
}

#[tokio::test]
#[ignore = "needs root, chromium, Node, nginx and openssl"]
async fn a_page_keeps_to_its_own_preview_under_tls() {
    a_page_keeps_to_its_own_preview(Way::Tls, &[]).await;
}

#[tokio::test]
#[ignore = "needs root, chromium and Node"]
async fn a_page_keeps_to_its_own_preview_on_localhost() {
    a_page_keeps_to_its_own_preview(Way::Localhost, &[]).await;
}

#[tokio::test]
#[ignore = "needs root, chromium and Node"]
async fn a_page_keeps_to_its_own_preview_on_plain_http() {
    a_page_keeps_to_its_own_preview(Way::Plain, &[]).await;
}

#[tokio::test]
#[ignore = "needs root, chromium and Node"]
async fn a_page_keeps_to_its_own_preview_without_tokens() {
    a_page_keeps_to_its_own_preview(Way::Localhost, &["--no-auth"]).await;
}

#[tokio::test]
#[ignore = "needs root, chromium, Node, nginx and openssl"]
async fn only_a_listed_origin_shows_a_private_preview_in_a_frame() {
    go_offline().await;
    for way in [Way::Tls, Way::Localhost] {
        let listed = "http://listed.localhost:3000";
        let site = Site::start(way, &["--preview-frame-origins", listed]).await;
        let instance = site.api().create().await;
        let _executor = Executor::join(&instance, &[]).await;
        let link = link(&instance, json!({"port": 3001})).await;
        site.browse("frames", json!({"link": link})).await;
    }
}

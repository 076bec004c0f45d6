//! What the nginx configuration in `docs/deploy.md` passes, and what it logs.

use serde_json::json;
use towline_tests::{Executor, Program, go_offline, until};

use super::site::{Site, Way, link};

#[tokio::test]
#[ignore = "needs root, chromium, curl, Node, nginx and openssl"]
async fn the_documented_ingress_streams_both_ways_and_logs_no_secret() {
    go_offline().await;
    let mut site = Site::start(Way::Tls, &[]).await;
    let instance = site.api().create().await;
    let _executor = Executor::join(&instance, &[]).await;
    let link = link(&instance, json!({"port": 3001})).await;
    site.browse("streams", json!({"link": link})).await;

    // A failure is where nginx would quote the request.
    site.frontend.stop().await;
    let curl = Program::system("curl")
        .args(&["--cacert", &site.nginx.as_ref().unwrap().authority()])
        .args(&["--connect-to", "::127.0.0.1:", "--head", &link]);
    assert!(curl.output().await.starts_with("HTTP/1.1 502"));
    until("nginx logs the failure", async || {
        site.logs().contains("\"HEAD /\" 502")
    })
    .await;
    let logs = site.logs();
    assert!(logs.contains("\"GET /\" 303"));
    assert!(!logs.contains(link.split_once('=').unwrap().1));
}

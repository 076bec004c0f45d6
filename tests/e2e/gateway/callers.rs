//! The gateway's listeners are for the sandbox alone.

use reqwest::{Method, Url};
use serde_json::json;

use super::Scene;
use crate::ssh::library::log_in;

#[tokio::test]
async fn no_port_route_preview_or_ssh_forward_lists_or_reaches_them() {
    let scene = Scene::start(&["--preview-url=http://preview.test:0"]).await;
    let (stack, ssh) = (&scene.stack, log_in(&scene.stack).await);
    let listed = stack.call(Method::GET, "/ports").await.ok();
    let is_listed = |port: u16| {
        listed["ports"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["port"] == port)
    };
    let forward =
        |host, port: u16| ssh.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 1);
    for variable in ["LLM_URL", "HTTP_PROXY"] {
        let port = scene.variables[variable]
            .parse::<Url>()
            .unwrap()
            .port()
            .unwrap();
        assert!(!is_listed(port));
        let http = stack.call(Method::GET, &format!("/ports/{port}/"));
        http.await.error(502, "port_closed");
        let tcp = stack
            .call(Method::GET, &format!("/tcp/{port}"))
            .socket()
            .await;
        tcp.err().unwrap().error(502, "port_closed");

        let preview = stack
            .call(Method::POST, "/previews")
            .json(json!({"port": port}));
        let url: Url = preview.await.ok()["url"].as_str().unwrap().parse().unwrap();
        let visit = stack
            .api
            .anonymous()
            .get("/")
            .header("host", url.authority());
        let secret = url.query().unwrap().split_once('=').unwrap().1;
        let visit = visit.header("cookie", &format!("towline_preview={secret}"));
        assert_eq!(visit.await.status, 502);

        for host in [
            "localhost",
            "127.0.0.1",
            "127.1",
            "0.0.0.0",
            "::ffff:127.0.0.1",
        ] {
            assert!(forward(host, port).await.is_err(), "{host}");
        }
    }
    for route in ["/raw/gateway/connections", "/raw/accept?connection=1"] {
        assert_eq!(stack.call(Method::GET, route).await.status, 404);
    }
    scene.calls_llm().await;
    // Any other port is there for them.
    let other = scene.outside.server.port;
    assert!(is_listed(other) && forward("127.0.0.1", other).await.is_ok());
}

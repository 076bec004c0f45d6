//! The HTTP proxy, with hosts on loopback.

use serde_json::json;
use towline_tests::{MB, noise};

use super::wire::values;
use super::{Outside, Scene};

#[tokio::test]
async fn connect_carries_much_both_ways_and_either_half_close() {
    let (scene, content) = (Scene::start(&[]).await, noise(5 * MB));
    let ((near, far), (other_near, other_far)) = (scene.connect().await, scene.connect().await);
    for (mut first, mut second) in [(near, far), (other_far, other_near)] {
        for _ in 0..2 {
            let send = async {
                first.send(&content).await;
                first.half_close().await;
            };
            assert!(tokio::join!(send, second.rest()).1.unwrap() == content);
            std::mem::swap(&mut first, &mut second);
        }
    }
}

#[tokio::test]
async fn bytes_that_follow_connect_at_once_are_not_lost() {
    let scene = Scene::start(&[]).await;
    let mut near = scene.dial("HTTPS_PROXY").await;
    near.send(format!(
        "CONNECT {} HTTP/1.0\r\n\r\nearly",
        scene.outside.host()
    ))
    .await;
    near.half_close().await;
    assert_eq!(scene.outside.accept().await.rest().await.unwrap(), b"early");
    near.reply().await.holds(200, "");
}

#[tokio::test]
async fn plain_http_is_checked_for_each_request_and_gets_no_key() {
    let scene = Scene::start(&[]).await;
    let (mut near, host) = (scene.dial("HTTP_PROXY").await, scene.outside.host());
    for (target, path) in [("/a?b=c", "/a?b=c"), ("", "/")] {
        let line = format!("GET http://{host}{target}");
        let ask = near.ask(&line, "proxy-authorization: Basic eA==\r\n");
        let (reply, head) = tokio::join!(ask, scene.outside.answer());
        reply.holds(200, "fine");
        assert_eq!(head, format!("GET {path} HTTP/1.1\r\nhost: {host}\r\n\r\n"));
        near.ask("GET http://refused.test/", "")
            .await
            .error(403, "gateway_forbidden");
    }
}

#[tokio::test]
async fn a_refusal_names_the_host_in_its_status_line_and_its_body() {
    let scene = Scene::start(&[]).await;
    let mut near = scene.dial("HTTPS_PROXY").await;
    let reply = near.ask("GET http://Refused.TEST./a", "").await;
    assert!(
        reply
            .error(403, "gateway_forbidden")
            .contains("refused.test:80")
    );
    near.request("CONNECT refused.test:443", "").await;
    let head = near.head().await;
    assert!(head.starts_with("HTTP/1.1 403 this sandbox may not reach refused.test:443\r\n"));
    assert_eq!(values(&head, "content-type"), ["application/json"]);
}

#[tokio::test]
async fn what_is_no_request_for_a_proxy_is_refused_with_the_cause() {
    let scene = Scene::start(&[]).await;
    for line in [
        "GET /",
        "GET https://a.test/",
        "GET http://a.test:99999/",
        "CONNECT a.test",
        "CONNECT a..test:443",
    ] {
        let reply = scene.dial("HTTP_PROXY").await.ask(line, "").await;
        assert!(
            reply.error(400, "invalid_parameter").contains("HOST:PORT"),
            "{line}"
        );
    }
}

#[tokio::test]
async fn loopback_is_refused_in_every_spelling_until_it_is_named_exactly() {
    let outside = Outside::with("[proxy]\nallow = ['*:PORT']").await;
    let port = outside.server.port;
    let mut scene = Scene::granting(json!({"hosts": [format!("*:{port}")]}), outside, &[]).await;
    for host in [
        "127.0.0.1",
        "localhost",
        "2130706433",
        "0x7f.1",
        "0.0.0.0",
        "[::ffff:127.0.0.1]",
    ] {
        for line in [
            format!("CONNECT {host}:{port}"),
            format!("GET http://{host}:{port}/"),
        ] {
            let reply = scene.dial("HTTP_PROXY").await.ask(&line, "").await;
            assert!(
                reply
                    .error(403, "gateway_forbidden")
                    .contains("public address"),
                "{line}"
            );
        }
    }
    scene
        .outside
        .write("[proxy]\nallow = ['*:PORT', '127.0.0.1:PORT']");
    scene.reload("gateway loaded").await;
    let (mut near, mut far) = scene.connect().await;
    near.talks_with(&mut far).await;

    scene.outside.write("[proxy]\nallow = ['*:PORT']");
    scene.reload("gateway loaded").await;
    near.ends().await;
    far.ends().await;
}

#[tokio::test]
async fn a_host_that_gives_no_answer_is_502() {
    let scene = Scene::start(&[]).await;
    let (mut near, host) = (scene.dial("HTTP_PROXY").await, scene.outside.host());
    near.request(&format!("GET http://{host}/"), "").await;
    drop(scene.outside.accept().await);
    assert!(
        near.reply()
            .await
            .error(502, "upstream_failed")
            .contains(&host)
    );
}

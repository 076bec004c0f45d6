//! Requests to a service, which get a key that the sandbox never sees.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use reqwest::Method;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use serde_json::json;
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::accept_hdr_async;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use towline_tests::{Certificate, KB, MB, noise};

use super::wire::{Wire, values};
use super::{KEY, Outside, RULES, Scene};

#[tokio::test]
async fn each_named_header_replaces_the_sandboxs_own() {
    let headers = r#"{ env = "LLM_KEY" }, Authorization = { file = "key.txt", prefix = "Bearer " }, x-team = "a""#;
    let outside = Outside::with(&RULES.replace(r#"{ env = "LLM_KEY" }"#, headers)).await;
    outside.folder.write("key.txt", "\u{feff}from-file\r\n");
    let scene = Scene::granting(outside.everything(), outside, &[]).await;
    let mut near = scene.dial("LLM_URL").await;
    let own = "X-Api-Key: a\r\nx-api-key: b\r\nx_team: b\r\nauthorization: c\r\nconnection: x-team\r\n\
        x-forwarded-host: other.test\r\nX_Original_URL: /admin\r\nx-own: kept\r\n";
    let (reply, head) = tokio::join!(near.ask("GET /a%2Fb?q=1", own), scene.outside.answer());
    reply.holds(200, "fine");
    assert!(head.starts_with("GET /v1/a%2Fb?q=1 HTTP/1.1\r\n"), "{head}");
    for (name, value) in [
        ("x-api-key", KEY),
        ("authorization", "Bearer from-file"),
        ("x-team", "a"),
        ("x-own", "kept"),
        ("host", &scene.outside.host()),
    ] {
        assert_eq!(values(&head, name), [value], "{head}");
    }
    for dropped in ["other.test", "/admin", "x_team"] {
        assert!(!head.contains(dropped), "{head}");
    }
}

fn acceptor(certificate: &Certificate) -> TlsAcceptor {
    let chain = vec![PemObject::from_pem_slice(certificate.chain.as_bytes()).unwrap()];
    let key = PemObject::from_pem_slice(certificate.key.as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth().with_single_cert(chain, key);
    Arc::new(config.unwrap()).into()
}

#[tokio::test]
async fn over_https_the_key_goes_only_to_a_server_that_is_trusted() {
    let outside = Outside::with(&RULES.replace("http://", "https://")).await;
    let (trusted, stranger) = (Certificate::generate(), Certificate::generate());
    outside.folder.write("authority.pem", &trusted.chain);
    let scene = Scene::granting(outside.everything(), outside, &[]).await;

    let reply = scene.llm().get("/a").in_background();
    let handshake = acceptor(&stranger).accept(scene.outside.server.accept().await);
    assert!(handshake.await.is_err());
    reply.await.error(502, "upstream_failed");
    let warning = scene
        .stack
        .frontend
        .holder()
        .logs("a service gave no answer");
    assert!(warning.await.contains("certificate"));

    let reply = scene.llm().get("/a").in_background();
    let handshake = acceptor(&trusted).accept(scene.outside.server.accept().await);
    let head = Wire::on(handshake.await.unwrap()).answer().await;
    assert_eq!(values(&head, "x-api-key"), [KEY]);
    reply.await.holds(200, "fine");
}

#[tokio::test]
async fn large_bodies_pass_both_ways_unchanged() {
    let (scene, up, down) = (Scene::start(&[]).await, noise(5 * MB), noise(6 * MB));
    let reply = scene.llm().post("/a").body(up.clone()).in_background();
    let mut far = scene.outside.accept().await;
    assert_eq!(
        values(&far.head().await, "content-length"),
        [up.len().to_string()]
    );
    assert!(far.take(up.len()).await == up);
    let head = "HTTP/1.1 201 Created\r\ncontent-encoding: gzip\r\ncontent-length";
    far.send(format!("{head}: {}\r\n\r\n", down.len())).await;
    far.send(&down).await;
    let reply = reply.await;
    reply.holds(201, down);
    assert_eq!(reply.header("content-encoding"), Some("gzip"));
}

#[tokio::test]
async fn a_body_of_unknown_length_arrives_as_it_is_sent_with_any_method() {
    let scene = Scene::start(&[]).await;
    let url = format!("http://{}/a", scene.outside.host());
    for (variable, target) in [("LLM_URL", "/a"), ("HTTP_PROXY", &url)] {
        for method in ["POST", "GET"] {
            let mut near = scene.dial(variable).await;
            let headers = "expect: 100-continue\r\ntransfer-encoding: chunked\r\n";
            near.ask(&format!("{method} {target}"), headers)
                .await
                .holds(100, "");
            near.send("1\r\na\r\n").await;
            let mut far = scene.outside.accept().await;
            far.head().await;
            assert_eq!(far.take(6).await, b"1\r\na\r\n");
            near.send("0\r\n\r\n").await;
            assert_eq!(far.answer().await, "0\r\n\r\n");
            near.reply().await.holds(200, "fine");
        }
    }
}

const EVENTS: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream; charset=utf-8\r\n\
    transfer-encoding: chunked\r\n\r\n9\r\ndata: 1\n\n\r\n";

#[tokio::test]
async fn events_arrive_before_the_answer_ends_and_a_break_at_either_end_reaches_the_other() {
    let scene = Scene::start(&[]).await;
    let begin = async || {
        let serve = async {
            let mut far = scene.outside.accept().await;
            far.head().await;
            far.send(EVENTS).await;
            far
        };
        let (mut events, mut far) = tokio::join!(scene.llm().get("/a").events(), serve);
        assert_eq!(events.next().await, Some(json!(1)));
        far.send("9\r\ndata: 2\n\n\r\n").await;
        assert_eq!(events.next().await, Some(json!(2)));
        (events, far)
    };
    let (mut events, far) = begin().await;
    drop(far);
    assert!(events.block().await.is_err());
    let (events, mut far) = begin().await;
    drop(events);
    far.ends().await;
}

#[tokio::test]
#[allow(clippy::result_large_err, reason = "tungstenite's callback")]
async fn a_websocket_gets_the_key() {
    let scene = Scene::start(&[]).await;
    let serve = async {
        let check = |request: &Request, response: Response| {
            assert_eq!(request.headers()["x-api-key"], KEY);
            Ok(response)
        };
        accept_hdr_async(scene.outside.server.accept().await, check).await
    };
    let (near, far) = tokio::join!(scene.llm().get("/live").socket(), serve);
    let (mut near, mut far) = (near.unwrap(), far.unwrap());
    near.send_message("up").await;
    assert_eq!(far.next().await.unwrap().unwrap().into_data(), "up");
    far.send("down".into()).await.unwrap();
    assert_eq!(near.message().await.unwrap().into_data(), "down");
    drop(far);
    assert_eq!(near.message().await, None);
}

#[tokio::test]
async fn a_request_cannot_climb_name_a_host_or_ask_for_an_echo() {
    let scene = Scene::start(&[]).await;
    let host = scene.outside.host();
    for (line, headers) in [
        ("GET /../admin", ""),
        ("GET /a/%2e%2E/%2e./admin", ""),
        ("GET /..%5cadmin", ""),
        ("GET /..;/admin", ""),
        (&format!("GET http://{host}/admin"), ""),
        (&format!("CONNECT {host}"), ""),
        ("CONNECT /", ""),
        ("OPTIONS *", ""),
        ("TRACE /", ""),
        ("POST /", "X-HTTP-Method-Override: trace\r\n"),
    ] {
        let reply = scene.dial("LLM_URL").await.ask(line, headers).await;
        reply.error(403, "gateway_forbidden");
    }
    scene.calls_llm().await;
}

#[tokio::test]
async fn a_redirect_is_passed_on_and_not_followed() {
    let scene = Scene::start(&[]).await;
    let reply = scene.llm().get("/a").in_background();
    let mut far = scene.outside.accept().await;
    far.head().await;
    let head =
        "HTTP/1.1 307 X\r\nlocation: /admin\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    far.send(head).await;
    let reply = reply.await;
    assert_eq!(
        (reply.status, reply.header("location")),
        (307, Some("/admin"))
    );
    scene.calls_llm().await;
}

#[tokio::test]
async fn the_key_is_in_no_environment_log_error_or_answer() {
    let mut scene = Scene::start(&["--log-level=trace"]).await;
    assert_eq!(values(&scene.calls_llm().await, "x-api-key"), [KEY]);
    let mut seen = format!("{:?}", scene.variables);
    // A server that answers with no HTTP, but with the request itself.
    let reply = scene.llm().get("/a").in_background();
    let mut far = scene.outside.accept().await;
    let head = far.head().await;
    far.send(head).await;
    seen += &reply.await.error(502, "upstream_failed");
    let stack = &scene.stack;
    let put = super::grant(stack, scene.outside.everything());
    for call in [stack.get(), stack.info(), stack.api.get("/api/agent"), put] {
        seen += &call.await.ok().to_string();
    }
    scene.stack.frontend.stop().await;
    seen += &scene.logs();
    let state = &scene.stack.frontend.state;
    for name in state.files() {
        seen += &String::from_utf8_lossy(&state.read(&name));
    }
    assert_eq!(scene.variables["LLM_KEY"], "unused");
    assert!(!seen.contains(KEY));
}

#[tokio::test]
async fn each_request_and_connection_has_one_short_audit_line() {
    let mut scene = Scene::start(&[]).await;
    let call = scene.llm().call(Method::PUT, "/a?path=private").body("123");
    let reply = call.header("x-trace-id", "to-service").in_background();
    let mut far = scene.outside.accept().await;
    far.head().await;
    far.take(3).await;
    far.say_fine().await;
    reply.await.holds(200, "fine");

    let (mut near, host) = (scene.dial("HTTPS_PROXY").await, scene.outside.host());
    near.ask(&format!("CONNECT {host}"), "x-trace-id: to-host\r\n")
        .await;
    let mut far = scene.outside.accept().await;
    near.talks_with(&mut far).await;
    drop((near, far));

    let line = format!("GET http://refused.test/{}", "a".repeat(30 * KB));
    let mut near = scene.dial("HTTP_PROXY").await;
    near.ask(&line, "x-trace-id: to-nowhere\r\n").await;

    for (trace, facts) in [
        (
            "to-service",
            "gateway=llm method=PUT route=/a bytes_in=3 bytes_out=4 status=200",
        ),
        (
            "to-host",
            &format!("gateway={host} bytes_in=4 bytes_out=4 status=200 complete=true"),
        ),
        (
            "to-nowhere",
            "gateway=refused.test:80 status=403 reason=gateway_forbidden",
        ),
    ] {
        let line = scene
            .stack
            .frontend
            .holder()
            .logs(trace)
            .await
            .replace('"', "");
        for fact in facts.split(' ').chain(["tenant=default", &scene.stack.id]) {
            assert!(line.contains(fact), "no {fact} in {line}");
        }
        assert!(line.len() < KB && !line.contains("private"), "{line}");
        assert_eq!(scene.logs().matches(trace).count(), 1);
    }
}

//! Pages on other origins, as the headers see them.

use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use towline_tests::{Call, Folder, Frontend, Instance, Reply, Stack};

use crate::ports::tcp::Server;

const APP: &str = "https://app.example";
const OTHER: &str = "https://app.example.other.example";
const ALLOW: &str = "--cors-origins=http://localhost:3000, HTTPS://App.Example:443/";

fn preflight(instance: &Instance, route: &str, origin: &str) -> Call {
    let call = instance.anonymous().call(Method::OPTIONS, route);
    call.header("origin", origin)
        .header("access-control-request-method", "PATCH")
        .header("access-control-request-headers", "authorization,x-mine")
}

fn grants(reply: &Reply) -> Vec<String> {
    let headers = reply.headers.iter();
    let mut grants: Vec<_> = headers
        .filter_map(|(name, value)| Some((name.as_str().strip_prefix("access-control-")?, value)))
        .map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()))
        .collect();
    grants.sort();
    grants
}

const SHARED: [&str; 2] = ["allow-origin: https://app.example", "expose-headers: *"];

#[tokio::test]
async fn a_preflight_needs_no_token_and_no_executor_but_an_allowed_origin() {
    let frontend = Frontend::start(&[ALLOW]).await;
    let instance = frontend.api().create().await;
    for route in ["/files/uploads", "/ports/80/a", "/unknown"] {
        let reply = preflight(&instance, route, APP).await;
        reply.holds(204, "");
        let asked = [
            "allow-headers: authorization,x-mine",
            "allow-methods: PATCH",
        ];
        assert_eq!(
            grants(&reply),
            [&asked[..], &SHARED, &["max-age: 600"]].concat()
        );
        for origin in [OTHER, "null", "http://app.example"] {
            let reply = preflight(&instance, route, origin).await;
            reply.error(403, "foreign_origin");
            assert!(grants(&reply).is_empty());
        }
    }
}

#[tokio::test]
async fn answers_errors_and_a_plain_options_are_shared_with_an_allowed_origin_only() {
    let stack = Stack::with(&[ALLOW], &[]).await;
    for (origin, expected) in [(APP, &SHARED[..]), (OTHER, &[])] {
        for (call, status) in [
            (stack.list(stack.disk().root()), 200),
            (stack.call(Method::OPTIONS, "/files/uploads"), 204),
            (
                stack.anonymous().call(Method::OPTIONS, "/files/uploads"),
                401,
            ),
            (stack.download(&stack.path("none")), 404),
            (stack.api.get("/unknown"), 404),
        ] {
            let reply = call.header("origin", origin).await;
            assert_eq!(
                (reply.status, reply.header("vary")),
                (status, Some("origin"))
            );
            assert_eq!(reply.header("tus-version").is_some(), status == 204);
            assert_eq!(grants(&reply), expected);
        }
    }
}

#[tokio::test]
async fn without_tokens_an_allowed_origin_is_not_foreign() {
    let frontend = Frontend::start(&["--no-auth", ALLOW]).await;
    let from = |origin| {
        frontend
            .api()
            .anonymous()
            .get("/api/agent")
            .header("origin", origin)
    };
    from(APP).await.ok();
    from(OTHER).await.error(403, "foreign_origin");
    from(APP)
        .header("host", "app.example")
        .await
        .error(403, "foreign_host");
}

#[tokio::test]
async fn a_port_cannot_widen_who_may_read_it() {
    let answer = b"HTTP/1.1 200 OK\r\nAccess-Control-Allow-Origin: *\r\n\
        access-control-allow-credentials: true\r\ncontent-length: 0\r\n\r\n";
    for (flags, origin, expected) in [
        (&[ALLOW][..], APP, &SHARED[..]),
        (&[ALLOW], OTHER, &[]),
        (&[], APP, &[]),
    ] {
        let (stack, server) = (Stack::with(flags, &[]).await, Server::start().await);
        let call = stack.call(Method::GET, &format!("/ports/{}/", server.port));
        let reply = call.header("origin", origin).in_background();
        let mut tcp = server.accept().await;
        tcp.read_u8().await.unwrap();
        tcp.write_all(answer).await.unwrap();
        let reply = reply.await;
        reply.holds(200, "");
        assert_eq!(grants(&reply), expected);
    }
}

#[tokio::test]
async fn a_wildcard_stops_the_start_with_the_cause() {
    let state = Folder::empty();
    let program = Frontend::program(&state).args(&["--cors-origins=*"]);
    assert!(program.refusal().await.contains("no wildcard"));
}

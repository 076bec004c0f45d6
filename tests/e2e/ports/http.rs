//! HTTP and WebSockets to a port in the sandbox.

use std::collections::HashSet;

use futures_util::{SinkExt, StreamExt};
use reqwest::Method;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use towline_tests::{Call, MB, Reply, Stack, in_time, noise};

use super::tcp::{SHORT_TUNNEL_TIMEOUTS, Server};

pub(crate) const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

fn call(stack: &Stack, server: &Server, method: Method, rest: &str) -> Call {
    stack.call(method, &format!("/ports/{}{rest}", server.port))
}

pub(crate) async fn read_until(tcp: &mut TcpStream, end: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        bytes.push(in_time(end, tcp.read_u8()).await.unwrap());
    }
    String::from_utf8(bytes).unwrap()
}

/// Takes a request's head, and begins to answer it.
pub(crate) async fn begin_answer(server: &Server, answer: &str) -> (String, TcpStream) {
    let mut tcp = server.accept().await;
    let head = read_until(&mut tcp, "\r\n\r\n").await;
    tcp.write_all(answer.as_bytes()).await.unwrap();
    (head, tcp)
}

/// The head that the server saw, and the answer that the caller got.
pub(crate) async fn exchange(server: &Server, call: Call, answer: &str) -> (String, Reply) {
    let reply = call.in_background();
    let head = begin_answer(server, answer).await.0;
    (head, reply.await)
}

#[tokio::test]
async fn the_method_path_and_query_arrive_as_they_were_written() {
    let (stack, server) = (Stack::start().await, Server::start().await);
    for (rest, target) in [
        ("", "/"),
        ("?a", "/?a"),
        (
            "//a%2Fb/ports/?x=%20+&x&port=1",
            "//a%2Fb/ports/?x=%20+&x&port=1",
        ),
    ] {
        let request = call(&stack, &server, Method::PATCH, rest).header("cookie", "a=b");
        let (head, reply) = exchange(&server, request, OK).await;
        assert!(
            head.starts_with(&format!("PATCH {target} HTTP/1.1\r\n")),
            "{head}"
        );
        assert!(
            head.contains(&format!("\nhost: localhost:{}\r", server.port)),
            "{head}"
        );
        assert!(head.contains("cookie: a=b"), "{head}");
        reply.holds(200, "ok");
    }
    let (_, reply) = exchange(
        &server,
        call(&stack, &server, Method::HEAD, "/"),
        OK.trim_end_matches("ok"),
    )
    .await;
    assert_eq!(reply.header("content-length"), Some("2"));
}

#[tokio::test]
async fn the_serverless_spelling_keeps_its_own_parameters_back() {
    let (stack, server) = (Stack::start().await, Server::start().await);
    let query = format!(
        "instance={}&a=1&port={}&tenant_id=other",
        stack.id, server.port
    );
    for (path, target) in [("", "/?a=1"), ("/", "/?a=1"), ("/x/y", "/x/y?a=1")] {
        let request = stack
            .api
            .post(&format!("/serverless/v1/http{path}?{query}"));
        let (head, reply) = exchange(&server, request, OK).await;
        assert!(head.starts_with(&format!("POST {target} ")), "{head}");
        reply.holds(200, "ok");
    }
    stack
        .api
        .get("/serverless/v1/http")
        .await
        .error(400, "invalid_parameter");
    let stranger = stack.frontend.caller(&["--tenant=other"]).await;
    stranger
        .get(&format!("/serverless/v1/http?{query}"))
        .await
        .error(404, "instance_not_found");
}

#[tokio::test]
async fn no_token_reaches_the_port_and_other_credentials_do() {
    let (stack, server) = (Stack::start().await, Server::start().await);
    let (token, second) = (stack.api.token(), stack.frontend.token(&[]).await);
    let route = format!("/ports/{}/", server.port);
    let bare = || stack.anonymous().call(Method::GET, &route);
    let signed = || stack.call(Method::GET, &route);
    for request in [
        signed(),
        bare().header("authorization", &format!("bearer {token}")),
        bare().basic_auth("x", token),
        signed()
            .query("token", token)
            .query("next", &format!("/?token={token}")),
        signed().header("referer", &format!("http://localhost/?token={token}")),
        signed().basic_auth("x", &second),
        signed().query("token", &second),
    ] {
        let (head, _) = exchange(&server, request, OK).await;
        for secret in [token, &second, "authorization", "x-auth", "token="] {
            assert!(!head.contains(secret), "{head}");
        }
    }
    let own = signed()
        .header("authorization", "Bearer mine")
        .query("token", "mine");
    let (head, _) = exchange(&server, own, OK).await;
    assert!(
        head.contains("/?token=mine ") && head.contains("Bearer mine"),
        "{head}"
    );
}

#[tokio::test]
async fn the_callers_own_origin_agrees_with_the_host_that_the_server_is_given() {
    let (stack, server) = (Stack::start().await, Server::start().await);
    let inner = format!("http://localhost:{}", server.port);
    let secure = inner.replace("http", "https");
    let post = || call(&stack, &server, Method::POST, "/");
    let by_ingress = || {
        let request = post().header("x-forwarded-host", "api.example");
        request.header("x-forwarded-proto", "https")
    };
    for (request, origin, seen, scheme) in [
        (post(), stack.api.url(), &*inner, "http"),
        (post(), "http://127.0.0.1:1", "http://127.0.0.1:1", "http"),
        (post(), "null", "null", "http"),
        (by_ingress(), "https://api.example", &*secure, "https"),
        (
            by_ingress(),
            "https://a.example",
            "https://a.example",
            "https",
        ),
    ] {
        let (head, _) = exchange(&server, request.header("origin", origin), OK).await;
        assert!(head.contains(&format!("\norigin: {seen}\r")), "{head}");
        let proto = format!("\nx-forwarded-proto: {scheme}\r");
        assert!(head.contains(&proto), "{head}");
    }
}

#[tokio::test]
async fn a_refusal_says_why_a_token_in_the_query_did_not_count() {
    let stack = Stack::start().await;
    let get = || stack.anonymous().call(Method::GET, "/ports/1/");
    let with_token = get().query("token", stack.api.token()).await;
    assert!(with_token.error(401, "missing_token").contains("`?token=`"));
    assert!(!get().await.error(401, "missing_token").contains("?token"));
}

#[tokio::test]
async fn an_answer_cannot_act_on_the_frontends_origin() {
    let (stack, server) = (Stack::start().await, Server::start().await);
    let answer = "HTTP/1.1 401 No\r\nWWW-Authenticate: Basic\r\nService-Worker-Allowed: /\r\nX-Own: 1\r\n\r\n";
    let (_, reply) = exchange(&server, call(&stack, &server, Method::GET, "/"), answer).await;
    assert_eq!(reply.status, 401);
    for name in [
        "Clear-Site-Data",
        "Set-Cookie2",
        "Use-As-Dictionary",
        "Accept-CH",
        "X-Accel-Redirect",
    ] {
        let answer = format!("HTTP/1.1 204 Ok\r\n{name}: a\r\n{name}: b\r\n\r\n");
        let (_, reply) = exchange(&server, call(&stack, &server, Method::GET, "/"), &answer).await;
        assert_eq!((reply.status, reply.header(name)), (204, None));
    }
    assert_eq!(
        [
            "www-authenticate",
            "service-worker-allowed",
            "x-own",
            "content-security-policy"
        ]
        .map(|name| reply.header(name)),
        [
            None,
            None,
            Some("1"),
            Some("sandbox allow-scripts allow-forms")
        ]
    );
}

#[tokio::test]
async fn every_route_needs_the_ports_scope() {
    let (stack, server) = (Stack::start().await, Server::start().await);
    let other = stack
        .frontend
        .caller(&["--scope=instances files:read files:write input exec"])
        .await;
    let (id, port) = (&stack.id, server.port);
    let paths = [
        format!("/api/agent/{id}/ports/{port}/"),
        format!("/api/agent/{id}/tcp/{port}"),
        format!("/serverless/v1/http?instance={id}&port={port}"),
        format!("/serverless/v1/ws?instance={id}&port={port}"),
    ];
    for path in &paths {
        other.get(path).await.error(403, "insufficient_scope");
        other
            .anonymous()
            .get(path)
            .await
            .error(401, "missing_token");
    }
    let allowed = stack.frontend.caller(&["--scope=ports"]).await;
    exchange(&server, allowed.get(&paths[0]), OK)
        .await
        .1
        .holds(200, "ok");
}

#[tokio::test]
async fn an_http_1_0_answer_ends_with_its_connection_and_other_protocols_are_named() {
    let (stack, server) = (Stack::start().await, Server::start().await);
    let get = || call(&stack, &server, Method::GET, "/");
    exchange(&server, get(), "HTTP/1.0 200 OK\r\n\r\nold")
        .await
        .1
        .holds(200, "old");
    for answer in ["", "SSH-2.0-x\r\n"] {
        exchange(&server, get(), answer)
            .await
            .1
            .error(502, "port_failed");
    }
}

#[tokio::test]
#[ignore = "needs IPv6 on loopback"]
async fn a_server_on_ipv6_loopback_is_found() {
    let (stack, server) = (Stack::start().await, Server::on("[::1]:0").await);
    exchange(&server, call(&stack, &server, Method::GET, "/"), OK)
        .await
        .1
        .holds(200, "ok");
}

#[tokio::test]
async fn bodies_stream_both_ways_at_once() {
    let (stack, server) = (Stack::start().await, Server::start().await);
    let mut upload = call(&stack, &server, Method::POST, "/")
        .body("onetwo")
        .begin()
        .await;
    upload.send_half().await;
    let (_, mut tcp) = begin_answer(&server, "").await;
    read_until(&mut tcp, "one").await;
    tcp.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        .await
        .unwrap();
    assert_eq!(upload.reply().await.status, 200);
    upload.send_rest().await;
    read_until(&mut tcp, "two").await;
}

#[tokio::test]
async fn an_answer_goes_on_over_a_cut_that_heals_and_breaks_at_one_that_lasts() {
    for heals in [true, false] {
        let (stack, relay) =
            Stack::relayed(if heals { &[] } else { SHORT_TUNNEL_TIMEOUTS }, &[]).await;
        let server = Server::start().await;
        let (mut response, (_, mut tcp)) = tokio::join!(
            call(&stack, &server, Method::GET, "/").stream(),
            begin_answer(&server, "HTTP/1.0 200 OK\r\n\r\na")
        );
        assert_eq!(
            in_time("a chunk comes", response.chunk())
                .await
                .unwrap()
                .unwrap(),
            "a"
        );
        if !heals {
            relay.refuse();
        }
        relay.cut();
        let (rest, copy) = (noise(2 * MB), response.bytes());
        let sent = rest.clone();
        tokio::spawn(async move { tcp.write_all(&sent).await });
        assert!(in_time("the answer ends", copy).await.ok() == heals.then_some(rest));
    }
}

#[tokio::test]
#[allow(
    clippy::result_large_err,
    reason = "tungstenite sets the callback's type"
)]
async fn a_websocket_passes_with_its_subprotocol_and_without_its_token() {
    let (stack, server) = (Stack::start().await, Server::start().await);
    let (id, port) = (&stack.id, server.port);
    for path in [
        format!("/api/agent/{id}/ports/{port}/room?a=1"),
        format!("/serverless/v1/ws/room?instance={id}&port={port}&a=1"),
    ] {
        let request = stack
            .api
            .anonymous()
            .get(&path)
            .query("token", stack.api.token());
        let choose = |request: &Request, mut response: Response| {
            assert_eq!(request.uri(), "/room?a=1");
            let protocol = request.headers()["sec-websocket-protocol"].clone();
            response
                .headers_mut()
                .insert("sec-websocket-protocol", protocol);
            Ok(response)
        };
        // The client fails the upgrade unless its subprotocol comes back.
        let (outer, inner) = tokio::join!(
            request.header("sec-websocket-protocol", "chat").socket(),
            async { tokio_tungstenite::accept_hdr_async(server.accept().await, choose).await }
        );
        let (mut outer, mut inner) = (outer.unwrap(), inner.unwrap());
        outer.send_message("hello").await;
        let heard = in_time("a message comes", inner.next())
            .await
            .unwrap()
            .unwrap();
        inner.send(heard).await.unwrap();
        assert_eq!(outer.message().await.unwrap().into_data(), "hello");
        drop(inner);
        assert_eq!(outer.close_code().await, None);
    }
}

/// Serves one connection at a time, until it closes or has had `answers`. It then takes one more
/// request and hangs up. Each answer's body is the number of its connection.
async fn one_at_a_time(server: &Server, answers: usize) {
    for number in 0.. {
        let mut tcp = BufReader::new(server.accept().await);
        let (mut line, mut left) = (String::new(), answers);
        while tcp.read_line(&mut line).await.is_ok_and(|size| size > 0) {
            if std::mem::take(&mut line) != "\r\n" {
                continue;
            }
            let Some(fewer) = left.checked_sub(1) else {
                break;
            };
            left = fewer;
            let answer = format!("HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\n{number:04}");
            tcp.write_all(answer.as_bytes()).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_connection_is_kept_only_for_requests_that_can_be_sent_again() {
    let (stack, server) = (Stack::start().await, Server::start().await);
    let connections_for = async |method: Method| {
        let mut seen = HashSet::new();
        for _ in 0..12 {
            let answer = call(&stack, &server, method.clone(), "/").stream().await;
            assert_eq!(answer.status(), 200);
            seen.insert(answer.text().await.unwrap());
        }
        seen.len()
    };
    let counts = async {
        [
            connections_for(Method::GET).await,
            connections_for(Method::POST).await,
        ]
    };
    tokio::select! {
        [reading, changing] = counts => assert!((4..12).contains(&reading) && changing == 12),
        () = one_at_a_time(&server, 3) => unreachable!(),
    }
}

#[tokio::test]
async fn a_kept_connection_does_not_starve_callers_of_a_server_that_takes_only_one() {
    let (stack, server) = (Stack::start().await, Server::start().await);
    let busy = async {
        loop {
            assert_eq!(
                call(&stack, &server, Method::GET, "/")
                    .stream()
                    .await
                    .status(),
                200
            );
        }
    };
    let others = async {
        for _ in 0..5 {
            assert_eq!(
                call(&stack, &server, Method::POST, "/")
                    .stream()
                    .await
                    .status(),
                200
            );
        }
    };
    tokio::select! {
        () = others => {}
        () = busy => unreachable!(),
        () = one_at_a_time(&server, usize::MAX) => unreachable!(),
    }
}

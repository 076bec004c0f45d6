//! What an app is sent, and what becomes of its answer.

use futures_util::{SinkExt, StreamExt};
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use towline_tests::{MB, in_time, noise};

use super::start;
use crate::ports::http::{OK, begin_answer, exchange, read_until};

fn answer_with(header: &str) -> String {
    format!("HTTP/1.1 204 Ok\r\nconnection: close\r\n{header}\r\n\r\n")
}

#[tokio::test]
async fn every_header_tells_the_app_that_it_is_on_localhost() {
    let (_stack, server, link) = start(&["--cors-origins=https://a.example"]).await;
    let (outer, inner) = (link.origin(), format!("localhost:{}", server.port));
    let request = link.call(Method::OPTIONS, "/healthz?token=own");
    let request = request
        .header("origin", &outer)
        .header("access-control-request-method", "PUT")
        .header("referer", &format!("{outer}/a?b"))
        .header("x-forwarded-host", link.url.authority())
        .header("x-forwarded-proto", "https")
        .header("forwarded", "proto=https");
    let (head, reply) = exchange(&server, request, OK).await;
    reply.holds(200, "ok");
    for line in [
        "OPTIONS /healthz?token=own HTTP/1.1".to_owned(),
        format!("host: {inner}"),
        format!("origin: http://{inner}"),
        format!("referer: http://{inner}/a?b"),
        format!("x-preview-origin: {outer}"),
    ] {
        assert!(head.lines().any(|sent| sent == line), "{line} in {head}");
    }
    assert!(
        !head.contains("forwarded") && !head.contains("cookie"),
        "{head}"
    );
}

#[tokio::test]
async fn a_redirect_to_the_sandboxs_loopback_leads_to_the_preview() {
    let (_stack, server, link) = start(&[]).await;
    let (port, outer) = (server.port, link.origin());
    let neighbour = outer.replacen(&port.to_string(), "1", 1);
    for (given, seen) in [
        (
            format!("http://localhost:{port}/a?b#c"),
            format!("{outer}/a?b#c"),
        ),
        (format!("HTTPS://LocalHost:{port}"), outer.clone()),
        (format!("//127.0.0.1:{port}?a"), format!("{outer}?a")),
        (format!("http://0.0.0.0:{port}/"), format!("{outer}/")),
        ("http://[::1]/a".into(), format!("{outer}/a")),
        ("http://localhost:1/".into(), format!("{neighbour}/")),
        ("/a//localhost".into(), "/a//localhost".into()),
        (
            "https://localhost.example/".into(),
            "https://localhost.example/".into(),
        ),
    ] {
        let answer = answer_with(&format!("location: {given}"));
        let (_, reply) = exchange(&server, link.get(), &answer).await;
        assert_eq!(reply.header("location"), Some(&*seen));
    }
}

#[tokio::test]
async fn an_answer_stays_on_its_own_origin() {
    let (_stack, server, link) = start(&["--preview-frame-origins=https://a.example"]).await;
    let frames = "frame-ancestors 'self' https://a.example";
    for (name, given, seen) in [
        (
            "set-cookie",
            "a=b; DOMAIN = .preview.test; Path=/a",
            &["a=b; Path=/a"][..],
        ),
        ("set-cookie", "domain=b", &["domain=b"]),
        ("set-cookie", "towline_preview=b", &[]),
        ("clear-site-data", "\"cookies\"", &[]),
        ("x-accel-redirect", "/a", &[]),
        ("nel", "{}", &[]),
        ("referrer-policy", "origin, no-referrer", &["same-origin"]),
        ("access-control-allow-origin", "*", &[]),
        ("www-authenticate", "Basic", &["Basic"]),
        ("cache-control", "max-age=60", &["max-age=60", "private"]),
        (
            "cross-origin-resource-policy",
            "cross-origin",
            &["same-origin"],
        ),
        ("x-frame-options", "DENY", &[]),
        (
            "content-security-policy",
            "Frame-Ancestors 'none'; img-src *",
            &["img-src *", frames],
        ),
    ] {
        let answer = answer_with(&format!("{name}: {given}"));
        let (_, reply) = exchange(&server, link.get(), &answer).await;
        assert_eq!(reply.headers.get_all(name).iter().collect::<Vec<_>>(), seen);
    }
}

#[tokio::test]
async fn the_cookie_lets_another_origin_do_nothing_but_go_there() {
    let (_stack, server, link) = start(&["--preview-frame-origins=https://a.example"]).await;
    let going = "sec-fetch-site=same-site sec-fetch-mode=navigate sec-fetch-dest=";
    let (own, window, frame) = (
        link.origin(),
        format!("{going}document"),
        format!("{going}iframe"),
    );
    for (method, headers, is_let_in) in [
        (
            Method::POST,
            "sec-fetch-site=same-origin origin=null".into(),
            true,
        ),
        (Method::POST, format!("origin={own}"), true),
        (Method::GET, window.clone(), true),
        (
            Method::GET,
            format!("{frame} referer=https://a.example/"),
            true,
        ),
        (
            Method::GET,
            "user-agent=Mozilla/5 upgrade-insecure-requests=1".into(),
            true,
        ),
        (Method::POST, window, false),
        (Method::GET, frame.clone(), false),
        (
            Method::GET,
            format!("{frame} referer=https://a.example.b/"),
            false,
        ),
        (Method::GET, format!("{going}object"), false),
        (
            Method::GET,
            "sec-fetch-site=same-site sec-fetch-mode=no-cors".into(),
            false,
        ),
        (Method::GET, format!("origin={own}1"), false),
        (Method::GET, "origin=null".into(), false),
        (
            Method::GET,
            "referer=http://1-a.preview.test/".into(),
            false,
        ),
        (Method::GET, "user-agent=Mozilla/5".into(), false),
    ] {
        let pairs = headers.split(' ').map(|pair| pair.split_once('=').unwrap());
        let request = pairs.fold(link.call(method, "/"), |call, (name, value)| {
            call.header(name, value)
        });
        match is_let_in {
            true => exchange(&server, request, OK).await.1.holds(200, "ok"),
            false => drop(request.await.error(403, "foreign_origin")),
        }
    }
}

#[tokio::test]
async fn a_large_upload_an_event_stream_and_a_websocket_pass() {
    let (_stack, server, link) = start(&["--max-upload-size=1MB"]).await;
    let content = noise(20 * MB);
    let reply = link
        .call(Method::PUT, "/")
        .body(content.clone())
        .in_background();
    let (mut tcp, mut received) = (begin_answer(&server, "").await.1, vec![0; content.len()]);
    in_time("it arrives", tcp.read_exact(&mut received))
        .await
        .unwrap();
    assert!(received == content);
    tcp.write_all(OK.as_bytes()).await.unwrap();
    reply.await.holds(200, "ok");

    let begun = "HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\ndata: 1\n\n";
    let (mut events, _open) = tokio::join!(link.get().stream(), begin_answer(&server, begun));
    let first = in_time("an event comes", events.chunk()).await;
    assert_eq!(first.unwrap().unwrap(), "data: 1\n\n");

    let (outer, inner) = tokio::join!(
        link.get().header("origin", &link.origin()).socket(),
        async { tokio_tungstenite::accept_async(server.accept().await).await }
    );
    let (mut outer, mut inner) = (outer.unwrap(), inner.unwrap());
    outer.send_message("hello").await;
    let heard = in_time("a message comes", inner.next()).await;
    inner.send(heard.unwrap().unwrap()).await.unwrap();
    assert_eq!(outer.message().await.unwrap().into_data(), "hello");
}

#[tokio::test]
async fn trailers_pass_both_ways() {
    let (stack, server, link) = start(&[]).await;
    let chunked = "transfer-encoding: chunked\r\ntrailer: x-sum\r\n\r\n1\r\na\r\n0\r\nx-sum:";
    let (host, cookie) = (link.url.authority(), link.cookie());
    let request = format!(
        "POST / HTTP/1.1\r\nhost: {host}\r\ncookie: {cookie}\r\nte: trailers\r\n{chunked} in\r\n\r\n"
    );
    let mut caller = TcpStream::connect(stack.frontend.address()).await.unwrap();
    caller.write_all(request.as_bytes()).await.unwrap();
    let mut app = server.accept().await;
    let seen = read_until(&mut app, "\r\n0\r\nx-sum: in\r\n\r\n").await;
    assert!(seen.contains("\nte: trailers\r"), "{seen}");
    let answer = format!("HTTP/1.1 200 OK\r\n{chunked} out\r\n\r\n");
    app.write_all(answer.as_bytes()).await.unwrap();
    let seen = read_until(&mut caller, "\r\n0\r\nx-sum: out\r\n\r\n").await;
    assert!(seen.starts_with("HTTP/1.1 200 "), "{seen}");
}

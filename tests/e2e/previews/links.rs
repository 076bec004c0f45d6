//! Who is let in, and for how long.

use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use towline_tests::{Database, Executor, Frontend, Instance, Stack, in_time, until};

use super::{Link, URL, ask, start};
use crate::ports::http::{OK, begin_answer, exchange};
use crate::ports::tcp::Server;

async fn is_open(link: &Link, server: &Server) {
    exchange(server, link.get(), OK).await.1.holds(200, "ok");
}

async fn listed(instance: &Instance) -> Vec<Value> {
    let list = instance.call(Method::GET, "/previews").await.ok();
    list["previews"].as_array().unwrap().clone()
}

/// Runs `end` while a download, a WebSocket and an unanswered request are open, and sees them end.
async fn ends_streams(link: &Link, server: &Server, end: impl Future) {
    let begun = "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\na";
    let (download, _sending) = tokio::join!(link.get().stream(), begin_answer(server, begun));
    let accept = async { tokio_tungstenite::accept_async(server.accept().await).await };
    let (socket, _inner) = tokio::join!(link.get().socket(), accept);
    let waiting = link.get().in_background();
    let _silent = begin_answer(server, "").await;
    end.await;
    assert!(in_time("it ends", download.bytes()).await.is_err());
    assert_eq!(socket.unwrap().close_code().await, None);
    waiting.await.error(401, "no_access");
    link.get().await.error(401, "no_access");
}

#[tokio::test]
async fn a_link_trades_its_secret_for_a_cookie_that_no_app_or_log_sees() {
    let (stack, server, link) = start(&[]).await;
    let host = format!("{}-{}.preview.test", server.port, stack.id);
    assert_eq!(link.url.host_str(), Some(&*host));
    let time = |name: &str| link.made[name].as_str().unwrap().parse::<jiff::Timestamp>();
    let ttl = time("expires_at")
        .unwrap()
        .duration_since(time("created_at").unwrap());
    assert_eq!(ttl.as_secs(), 24 * 3600);

    let target = format!("//a.example/b?x=%20&{}&y", link.url.query().unwrap());
    let opened = link.bare(Method::GET, &target).await;
    let location = format!("{}//a.example/b?x=%20&y", link.origin());
    assert_eq!(
        (opened.status, opened.header("location")),
        (303, Some(&*location))
    );
    let cookie = opened.header("set-cookie").unwrap();
    assert!(cookie.starts_with(&format!("{}; Path=/; Max-Age=86", link.cookie())));
    assert!(cookie.ends_with("; HttpOnly; SameSite=Lax"), "{cookie}");

    let cookies = format!("a=1; {}; towline_preview=tossed; b=2", link.cookie());
    let visit = link
        .bare(Method::GET, "/api/agent")
        .header("cookie", &cookies);
    let (head, reply) = exchange(&server, visit, OK).await;
    reply.holds(200, "ok");
    assert!(head.starts_with("GET /api/agent ") && head.contains("\ncookie: a=1; b=2\r"));
    let id = link.made["preview_id"].as_str().unwrap();
    let log = || stack.frontend.process.log();
    if !stack.frontend.is_cluster() {
        until("both are audited", async || log().matches(id).count() == 2).await;
    }
    let list = json!(listed(&stack).await).to_string();
    assert!(list.contains(id));
    for text in [head, log(), stack.executor.process.log(), list] {
        assert!(!text.contains(link.secret()), "{text}");
    }
}

#[tokio::test]
async fn a_secret_opens_no_other_port_or_instance_and_a_refusal_tells_of_none() {
    let (stack, server, link) = start(&[]).await;
    let (port, other) = (server.port, stack.api.create().await.id);
    let unknown = "6f1c2a9e-0b7d-4c58-9a31-d2e4f5a6b7c8";
    let refusal = link.bare(Method::GET, "/").await.error(401, "no_access");
    for label in [
        format!("1-{}", stack.id),
        format!("{port}-{other}"),
        format!("{port}-{unknown}"),
    ] {
        let get = |path: &str| {
            link.entrance
                .get(path)
                .header("host", &format!("{label}.preview.test"))
        };
        let by_link = get(&format!("/?{}", link.url.query().unwrap()));
        for request in [
            get("/healthz"),
            get("/").header("cookie", &link.cookie()),
            by_link,
        ] {
            assert_eq!(request.await.error(401, "no_access"), refusal);
        }
    }
    for host in ["www.preview.test", &format!("{}.preview.test", stack.id)] {
        let request = stack.api.get("/api/agent").header("host", host);
        request.await.error(404, "unknown_host");
    }
    let at_api = stack
        .anonymous()
        .call(Method::GET, &format!("/ports/{port}/"));
    at_api
        .header("cookie", &link.cookie())
        .await
        .error(401, "missing_token");
}

#[tokio::test]
async fn a_program_may_send_a_token_in_x_auth_and_nowhere_else() {
    let (stack, server, link) = start(&[]).await;
    let with = |token: &str| link.bare(Method::GET, "/").header("x-auth", token);
    let token = stack.frontend.token(&["--scope=ports"]).await;
    let (head, reply) = exchange(&server, with(&token).header("authorization", "own"), OK).await;
    reply.holds(200, "ok");
    assert!(!head.contains(&token) && head.contains("authorization: own"));
    let narrow = stack.frontend.token(&["--scope=exec"]).await;
    with(&narrow).await.error(403, "insufficient_scope");
    let stranger = stack.frontend.token(&["--tenant=other"]).await;
    with(&stranger).await.error(404, "instance_not_found");
    with("nonsense").await.error(401, "invalid_token");
    let bearer = link.bare(Method::GET, "/").query("token", &token);
    let bearer = bearer.header("authorization", &format!("Bearer {token}"));
    bearer.await.error(401, "no_access");
}

#[tokio::test]
async fn without_tokens_a_preview_still_needs_its_link_and_its_pages_cannot_call_the_api() {
    let listing = ["--no-auth", "--allowed-hosts=1-a.preview.test"];
    let (stack, server, link) = start(&listing).await;
    is_open(&link, &server).await;
    link.bare(Method::GET, "/").await.error(401, "no_access");
    let any = link.bare(Method::GET, "/").header("x-auth", "any");
    any.await.error(401, "invalid_token");
    for origin in [&link.origin(), "http://1-a.preview.test"] {
        let request = stack.info().header("origin", origin);
        request.await.error(403, "foreign_origin");
    }
}

#[tokio::test]
async fn a_public_preview_needs_nothing_unless_the_operator_forbids_it() {
    let (stack, server, private) = start(&[]).await;
    let fields = json!({"port": server.port, "public": true});
    let link = Link::make(&stack, fields.clone()).await;
    assert_eq!(link.made["url"], private.origin() + "/");
    let visit = link
        .bare(Method::POST, "/")
        .header("origin", "https://a.example");
    let shared = "HTTP/1.1 204 Ok\r\naccess-control-allow-origin: *\r\n\r\n";
    let (head, reply) = exchange(&server, visit, shared).await;
    assert!(head.contains("\norigin: https://a.example\r"), "{head}");
    assert_eq!(reply.header("access-control-allow-origin"), Some("*"));
    let foreign = private.get().header("origin", "https://a.example");
    exchange(&server, foreign, OK).await.1.holds(200, "ok");

    // The holder of a link is there by that, and stays when the public preview ends.
    let begun = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\no";
    let (download, (_, mut tcp)) =
        tokio::join!(private.get().stream(), begin_answer(&server, begun));
    link.delete(&stack).await.ok();
    link.bare(Method::GET, "/").await.error(401, "no_access");
    tcp.write_all(b"k").await.unwrap();
    assert_eq!(download.bytes().await.unwrap(), "ok");

    let (stack, ..) = start(&["--no-public-previews"]).await;
    ask(&stack, fields).await.error(403, "public_forbidden");
}

#[tokio::test]
async fn a_request_for_a_preview_is_checked() {
    let (stack, _server, link) = start(&[]).await;
    for (fields, named) in [
        (json!({}), "port"),
        (json!({"port": 0}), "port"),
        (json!({"port": 65536}), "port"),
        (json!({"port": 1, "ttl": 0}), "ttl"),
        (json!({"port": 1, "private": true}), "private"),
    ] {
        let refusal = ask(&stack, fields).await.json(400);
        assert!(refusal["message"].to_string().contains(named), "{refusal}");
    }
    let other = stack.api.create().await;
    link.delete(&other).await.error(404, "preview_not_found");
    assert_eq!(
        (listed(&stack).await.len(), listed(&other).await.len()),
        (1, 0)
    );

    let frontend = Frontend::start(&[]).await;
    let refusal = ask(&frontend.api().create().await, json!({"port": 1})).await;
    assert!(refusal.error(400, "no_previews").contains("preview_url"));
}

#[tokio::test]
async fn deleting_a_preview_ends_its_streams_and_no_others() {
    let (stack, server, link) = start(&[]).await;
    let second = Link::to(&stack, server.port).await;
    let begun = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\no";
    let (download, (_, mut tcp)) =
        tokio::join!(second.get().stream(), begin_answer(&server, begun));
    ends_streams(&link, &server, async { link.delete(&stack).await.ok() }).await;
    tcp.write_all(b"k").await.unwrap();
    assert_eq!(download.bytes().await.unwrap(), "ok");
    link.delete(&stack).await.error(404, "preview_not_found");
    stack.delete().await.ok();
    second.get().await.error(401, "no_access");
}

#[tokio::test]
async fn a_preview_ends_at_its_time() {
    let (stack, ..) = start(&[]).await;
    let link = Link::make(&stack, json!({"port": 1, "ttl": "200ms"})).await;
    until("it expires", async || link.get().await.status == 401).await;
    assert_eq!(listed(&stack).await.len(), 1);
}

#[tokio::test]
async fn a_preview_outlives_its_token_but_not_the_revocation_of_that_or_an_ancestor() {
    let (stack, server, _) = start(&[]).await;
    let mint = async |parent: &Instance, ttl: u32| {
        let minted = parent
            .api
            .post("/api/tokens")
            .json(json!({"ttl": ttl}))
            .await
            .ok();
        (
            stack.with_token(minted["token"].as_str().unwrap()),
            json!({"jti": minted["jti"]}),
        )
    };
    let revoke = async |fields| stack.api.post("/api/tokens/revoke").json(fields).await.ok();
    let (parent, parents_id) = mint(&stack, 3600).await;
    let (brief, _) = mint(&parent, 4).await;
    let link = Link::to(&brief, server.port).await;
    until("the token expires", async || {
        brief.get().await.status == 401
    })
    .await;
    is_open(&link, &server).await;
    ends_streams(&link, &server, revoke(parents_id)).await;
    assert_eq!(listed(&stack).await.len(), 1);

    let link = Link::to(&stack, server.port).await;
    let now = jiff::Timestamp::now().as_duration().as_secs_f64();
    ends_streams(&link, &server, revoke(json!({"before": now}))).await;
}

#[tokio::test]
async fn a_preview_outlasts_a_restart() {
    let (mut stack, server, link) = start(&[]).await;
    stack.frontend.stop().await;
    stack.frontend.start_again().await;
    stack.answers().await;
    is_open(&link, &server).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_preview_works_and_ends_at_every_node() {
    let (database, flags) = (
        Database::empty().await,
        ["--preview-url=http://preview.test"],
    );
    let (holder, other) = tokio::join!(
        Frontend::node(&database, &flags),
        Frontend::node(&database, &flags)
    );
    let (instance, server) = (holder.api().create().await, Server::start().await);
    let _executor = Executor::join(&instance, &[]).await;
    let at_other = async |maker: &Instance| Link {
        entrance: other.api().anonymous(),
        ..Link::to(maker, server.port).await
    };
    let link = at_other(&instance).await;
    is_open(&link, &server).await;
    ends_streams(&link, &server, async { link.delete(&instance).await.ok() }).await;

    let minted = instance
        .api
        .post("/api/tokens")
        .json(json!({"ttl": 60}))
        .await
        .ok();
    let link = at_other(&instance.with_token(minted["token"].as_str().unwrap())).await;
    let revoke = instance.api.post("/api/tokens/revoke");
    let revoke = revoke.json(json!({"jti": minted["jti"]}));
    ends_streams(&link, &server, async { revoke.await.ok() }).await;
    // So that pruning the revocation cannot bring it back.
    assert!(database.texts("SELECT id FROM previews").await.is_empty());
}

#[tokio::test]
async fn a_browser_is_told_in_a_page_what_is_wrong() {
    let mut stack = Stack::with(&[URL, "--tunnel-wait=1s"], &[]).await;
    stack.answers().await;
    let link = Link::make(&stack, json!({"port": 1})).await;
    let shows = async |call: towline_tests::Call, status, title: &str| {
        let page = call.header("accept", "text/html,*/*").await;
        assert_eq!(
            (page.status, page.header("content-type")),
            (status, Some("text/html; charset=utf-8"))
        );
        let text = String::from_utf8_lossy(&page.body).into_owned();
        assert!(
            text.contains(&format!("<h1>{title}</h1>")) && text.ends_with("</html>\n"),
            "{text}"
        );
    };
    shows(link.bare(Method::GET, "/"), 401, "No access").await;
    shows(link.get(), 502, "Nothing listens on this port").await;
    link.get().await.error(502, "port_closed");

    let server = Server::start().await;
    let own = Link::to(&stack, server.port)
        .await
        .get()
        .header("accept", "text/html");
    let answer = "HTTP/1.1 502 No\r\ncontent-length: 2\r\n\r\n{}";
    exchange(&server, own, answer).await.1.holds(502, "{}");

    stack.executor.process.kill().await;
    until("it is away", async || stack.status().await != "running").await;
    shows(link.get(), 503, "The sandbox is away").await;
}

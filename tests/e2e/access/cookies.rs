//! Cookies from sandboxes' ports, in the jar of a real client.

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use reqwest::Method;
use tokio::net::TcpListener;
use towline_tests::{Executor, Folder, Frontend, Nginx, Program, Stack};

/// A port that sets each `X-Set` of a request as a cookie, answers with the cookies that it was
/// sent, and agrees to any upgrade.
async fn app() -> u16 {
    let answer = async |request: Request<Incoming>| {
        let (mut response, headers) = (Response::builder(), request.headers());
        for cookie in headers.get_all("x-set") {
            response = response.header("set-cookie", cookie);
        }
        if let Some(protocol) = headers.get("upgrade") {
            response = response.status(101).header("upgrade", protocol);
        }
        let sent = headers.get("cookie").map_or(&b""[..], |it| it.as_bytes());
        response.body(Full::new(Bytes::copy_from_slice(sent)))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let connection =
                http1::Builder::new().serve_connection(TokioIo::new(tcp), service_fn(answer));
            tokio::spawn(connection);
        }
    });
    port
}

struct Curl {
    program: Program,
    _jar: Folder,
}

impl Curl {
    fn new(token: &str, flags: &[&str]) -> Self {
        let folder = Folder::empty();
        let (jar, auth) = (folder.path("jar"), format!("X-Auth: {token}"));
        let program = Program::system("curl").args(&["-fsS", "-b", &jar, "-c", &jar, "-H", &auth]);
        Self {
            program: program.args(flags),
            _jar: folder,
        }
    }

    async fn is_given(&self, url: &str, cookies: &[&str]) {
        let ask = |curl: Program, cookie| curl.args(&["-H", &format!("X-Set: {cookie}")]);
        let curl = cookies.iter().fold(self.program.clone(), ask);
        curl.args(&[url]).output().await;
    }

    /// The cookies that the port at `url` receives, in the order of their names.
    async fn sends(&self, url: &str) -> String {
        let line = self.program.clone().args(&[url]).output().await;
        let mut cookies: Vec<_> = line.split("; ").collect();
        cookies.sort();
        cookies.join(" ")
    }
}

#[tokio::test]
#[ignore = "needs curl"]
async fn a_cookie_returns_to_its_own_port_and_reaches_no_other() {
    let (stack, ports) = (Stack::start().await, [app().await, app().await]);
    let other = stack.api.create().await;
    let _executor = Executor::join(&other, &[]).await;
    let api = stack.api.url();
    let places = [
        (&stack.id, ports[0]),
        (&stack.id, ports[1]),
        (&other.id, ports[0]),
    ];
    let routes = places.map(|(id, port)| format!("/api/agent/{id}/ports/{port}"));
    let by_path = routes.each_ref().map(|route| format!("{api}{route}"));
    let by_query =
        places.map(|(id, port)| format!("{api}/serverless/v1/http/?instance={id}&port={port}"));
    let curl = Curl::new(stack.api.token(), &[]);

    let aimed = format!("e=5; Path={}", routes[2]);
    let prefixed = format!("f=6; Path={}/in", routes[0]);
    let cookies = [
        "a=1; Path=/; HttpOnly",
        "b=2",
        "c=é; Path=/in; pATH = /; Domain=example.com",
        "d=4; Path=/in",
        &aimed,
        &prefixed,
    ];
    // Without a final slash, a client's own default would be the path of every port.
    curl.is_given(&by_path[0], &cookies).await;
    curl.is_given(&format!("{}/in/page", by_path[0]), &["g=7"])
        .await;
    curl.is_given(&by_query[0], &["q=first; Path=/"]).await;
    curl.is_given(&by_query[1], &["q=second; Path=/"]).await;

    assert_eq!(curl.sends(&by_path[0]).await, "a=1 b=2 c=é");
    let inner = format!("{}/in/other", by_path[0]);
    assert_eq!(curl.sends(&inner).await, "a=1 b=2 c=é d=4 f=6 g=7");
    assert_eq!(curl.sends(&by_query[0]).await, "q=first");
    assert_eq!(curl.sends(&by_query[1]).await, "q=second");
    for url in [&by_path[1], &by_path[2], &by_query[2]] {
        assert_eq!(curl.sends(url).await, "", "{url}");
    }

    curl.is_given(&inner, &["a=; Path=/; Max-Age=0"]).await;
    assert_eq!(curl.sends(&by_path[0]).await, "b=2 c=é");
}

#[tokio::test]
#[ignore = "needs curl and nginx"]
async fn cookies_work_behind_a_path_prefix_and_with_a_host_prefix() {
    let (mut nginx, ports) = (Nginx::prepare().await, [app().await, app().await]);
    let advertise = format!("--advertise={}/towline/", nginx.url());
    let frontend = Frontend::start(&[&advertise]).await;
    let pass = format!(
        "proxy_pass http://{}/; {}",
        frontend.holders_address(),
        Nginx::UPGRADES
    );
    let pass = pass.replace("Connection upgrade", "Connection $http_connection");
    let locations = format!(
        "location /towline/ {{ {pass} proxy_set_header Host $http_host; }}
         location /other/ {{ {pass} proxy_set_header X-Forwarded-Prefix /other/; }}"
    );
    nginx.serve(&locations).await;
    let authority = nginx.authority();
    let stack = Stack::on(frontend, |program, _| {
        program.env("SSL_CERT_FILE", &authority)
    })
    .await;

    for prefix in ["/towline", "/other"] {
        let curl = Curl::new(stack.api.token(), &["--cacert", &authority]);
        let base = format!("{}{prefix}", nginx.url());
        let by_path = ports.map(|port| format!("{base}/api/agent/{}/ports/{port}/", stack.id));
        let by_query = ports.map(|port| {
            format!(
                "{base}/serverless/v1/http?instance={}&port={port}",
                stack.id
            )
        });
        for [own, other] in [by_path, by_query] {
            curl.is_given(&own, &["__Host-id=1; Secure; Path=/", "a=2; Path=/"])
                .await;
            assert_eq!(curl.sends(&own).await, "__Host-id=1 a=2", "{own}");
            assert_eq!(curl.sends(&other).await, "", "{other}");
        }
    }
    // A caller who goes around the ingress has no prefix.
    let curl = Curl::new(stack.api.token(), &[]);
    let direct = stack
        .call(Method::GET, &format!("/ports/{}/", ports[0]))
        .url();
    curl.is_given(&direct, &["a=2; Path=/"]).await;
    assert_eq!(curl.sends(&direct).await, "a=2");
}

#[tokio::test]
async fn a_cookie_is_confined_on_an_upgrade_too_and_dropped_if_it_cannot_be() {
    let (stack, port) = (Stack::start().await, app().await);
    let route = format!("/api/agent/{}/ports/{port}", stack.id);
    let setting = |path: &str, cookie: &str| {
        stack
            .api
            .get(&format!("{route}{path}"))
            .header("x-set", cookie)
    };
    let upgrade = setting(
        "/",
        "a=1; Domain=example.com; Secure; Path=/; SameSite=None",
    )
    .header("connection", "upgrade")
    .header("upgrade", "websocket")
    .header("sec-websocket-version", "13")
    .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==");
    let upgraded = upgrade.stream().await;
    assert_eq!(upgraded.status(), 101);
    let confined = format!("a=1; Secure; SameSite=None; Path={route}");
    assert_eq!(upgraded.headers()["set-cookie"], confined);

    let long = format!("a=1; Path=/{}", "x".repeat(1000));
    for (path, cookie) in [("", &*long), ("/;Path=/x/y", "a=1"), ("", "a=1\tPath=/")] {
        let reply = setting(path, cookie).await;
        assert_eq!((reply.status, reply.header("set-cookie")), (200, None));
    }
    let odd = setting("", "a=1").header("x-forwarded-prefix", "/; Path=/");
    let expected = format!("a=1; Path=/%3B%20Path={route}");
    assert_eq!(odd.await.header("set-cookie"), Some(&*expected));
}

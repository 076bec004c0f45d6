//! TLS and HTTP/2 on the API listener.

use std::io;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream};
use http_body_util::BodyExt;
use hyper::Request;
use nix::sys::signal::{SIGHUP, SIGTERM};
use reqwest::Body;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use towline_tests::{
    Certificate, Executor, Folder, Frontend, MB, Program, TlsClient, in_time, noise,
};

const HTTP2: &[&str] = &["h2", "http/1.1"];
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// A frontend with a certificate, and one instance.
struct Site {
    executor: Executor,
    frontend: Frontend,
    certificate: Certificate,
    files: Folder,
    instance: String,
}

impl Site {
    async fn start(flags: &[&str]) -> Self {
        let (certificate, files) = (Certificate::generate(), Folder::empty());
        let [chain, key] = certificate.install(&files);
        let frontend = Frontend::start(&[flags, &[&chain, &key]].concat()).await;
        let tls = certificate.connect(frontend.address(), HTTP2).await;
        let api = frontend.api();
        let create = Request::post(format!("{}/api/agent", api.url()));
        let create = create.header("x-auth", api.token()).body("".into());
        let mut client = TlsClient::over(tls.unwrap()).await;
        let created = client.send(create.unwrap()).await.ok();
        let [id, join] = ["instance_id", "join"].map(|key| created[key].as_str().unwrap());
        Self {
            executor: Executor::spawn(Executor::program(join)),
            instance: format!("{}/api/agent/{id}", api.url()),
            frontend,
            certificate,
            files,
        }
    }

    async fn client(&self, protocols: &[&str]) -> TlsClient {
        let tls = self.certificate.connect(self.frontend.address(), protocols);
        TlsClient::over(tls.await.unwrap()).await
    }

    fn request(&self, method: &str, route: &str, body: impl Into<Body>) -> Request<Body> {
        let request = Request::builder().method(method);
        let request = request.uri(format!("{}{route}", self.instance));
        let request = request.header("x-auth", self.frontend.api().token());
        request.body(body.into()).unwrap()
    }

    fn put(&self, name: &str, body: impl Into<Body>) -> Request<Body> {
        let path = self.executor.workspace.path(name);
        self.request("PUT", &format!("/files/upload?path={path}"), body)
    }

    fn fetch(&self, method: &str, name: &str) -> Request<Body> {
        let path = self.executor.workspace.path(name);
        self.request(method, &format!("/files/download?path={path}"), "")
    }
}

/// A megabyte, and then what the test sends.
fn held_body() -> (oneshot::Sender<io::Result<Bytes>>, Body) {
    let (sender, rest) = oneshot::channel();
    let rest = stream::once(async { rest.await.unwrap() });
    (sender, TlsClient::in_two(noise(MB), rest))
}

#[tokio::test]
async fn files_head_and_errors_are_the_same_in_every_protocol() {
    let site = Site::start(&[]).await;
    assert!(site.instance.starts_with("https://127.0.0.1:"));
    let content = noise(5 * MB);
    for protocols in [HTTP2, &["http/1.1"], &[]] {
        let mut client = site.client(protocols).await;
        assert_eq!(matches!(client, TlsClient::Http2(_)), protocols == HTTP2);
        client.send(site.put("a", content.clone())).await.ok();
        let download = client.send(site.fetch("GET", "a")).await;
        download.holds(200, &content);
        let head = client.send(site.fetch("HEAD", "a")).await;
        head.holds(200, "");
        assert_eq!(head.header("content-length"), Some("5242880"));
        client.send(site.fetch("HEAD", "b")).await.holds(404, "");
        let own = client.send(site.request("HEAD", "", "")).await;
        own.holds(200, "");
        assert!(own.header("content-length").is_some(), "{own:?}");
        let socket = client.send(site.request("GET", "/ws", "")).await;
        socket.error(400, "websocket_required");
    }
}

#[tokio::test]
async fn a_websocket_works_over_tls() {
    let site = Site::start(&[]).await;
    let tls = site.certificate.connect(site.frontend.address(), &[]).await;
    let url = site.instance.replace("https", "wss");
    let url = format!("{url}/ws?token={}", site.frontend.api().token());
    let upgrade = tokio_tungstenite::client_async(url, tls.unwrap());
    let (mut socket, _) = in_time("the upgrade", upgrade).await.unwrap();
    socket.send(r#"{"type":"CONNECT"}"#.into()).await.unwrap();
    let answer = in_time("a message", socket.next()).await.unwrap().unwrap();
    assert!(answer.to_text().unwrap().contains("CONNECTED"), "{answer}");
}

#[tokio::test]
async fn over_http2_a_refusal_arrives_early_and_the_rest_of_the_body_is_taken() {
    let site = Site::start(&[]).await;
    let mut client = site.client(HTTP2).await;
    let ((resume, paused), (sent, all_sent)) = (oneshot::channel(), oneshot::channel());
    // More than the connection's window, so it ends only if the frontend reads it.
    let rest = stream::once(paused).flat_map(|_| stream::repeat(noise(MB)).take(40));
    let end = stream::once(async { sent.send(()).map(|()| Bytes::new()).unwrap() });
    let mut upload = site.put("a", TlsClient::in_two("x".into(), rest.chain(end).map(Ok)));
    upload.headers_mut().remove("x-auth");
    let refusal = client.send(upload).await;
    refusal.error(401, "missing_token");
    assert_eq!(refusal.header("connection"), None);
    resume.send(()).unwrap();
    in_time("the body is taken", all_sent).await.unwrap();
    client.send(site.put("a", "new")).await.ok();
}

#[tokio::test]
async fn an_http2_upload_that_is_reset_keeps_the_old_file_and_holds_up_no_other() {
    let site = Site::start(&[]).await;
    let disk = &site.executor.workspace;
    disk.write("a", "old");
    let (mut client, (rest, body)) = (site.client(HTTP2).await, held_body());
    let upload = client.begin(site.put("a", body)).await;
    site.executor.is_writing().await;
    client.send(site.fetch("GET", "a")).await.holds(200, "old");
    rest.send(Err(io::Error::other("cut"))).unwrap();
    assert!(in_time("the upload ends", upload).await.is_err());
    site.executor.closes_its_files().await;
    assert_eq!(disk.text("a"), "old");
}

#[tokio::test]
async fn a_cut_download_is_an_error() {
    for protocols in [HTTP2, &[]] {
        let mut site = Site::start(&[]).await;
        site.executor.workspace.sparse("a", 1024 * MB);
        let mut client = site.client(protocols).await;
        let download = client.begin(site.fetch("GET", "a")).await.await.unwrap();
        site.executor.process.kill().await;
        let rest = in_time("the download ends", download.into_body().collect()).await;
        assert!(rest.is_err());
    }
}

#[tokio::test]
async fn without_tokens_the_authority_is_checked_as_the_host() {
    let site = Site::start(&["--no-auth"]).await;
    let mut request = site.request("GET", "", "");
    let foreign = site.instance.replace("127.0.0.1", "example.test");
    *request.uri_mut() = foreign.parse().unwrap();
    let host = "localhost".try_into().unwrap();
    request.headers_mut().insert("host", host);
    let reply = site.client(HTTP2).await.send(request).await;
    reply.error(403, "foreign_host");
}

#[tokio::test]
async fn a_port_gets_the_authority_and_one_cookie_header() {
    let site = Site::start(&[]).await;
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = server.local_addr().unwrap().port();
    let mut request = site.request("GET", &format!("/ports/{port}/x"), "");
    for crumb in ["a=1", "b=2"] {
        let crumb = crumb.try_into().unwrap();
        request.headers_mut().append("cookie", crumb);
    }
    let mut client = site.client(HTTP2).await;
    let answer = client.begin(request).await;
    let (tcp, _) = in_time("the port is called", server.accept())
        .await
        .unwrap();
    let (mut tcp, mut head) = (BufReader::new(tcp), String::new());
    while tcp.read_line(&mut head).await.unwrap() > 2 {}
    let host = format!("x-forwarded-host: {}\r\n", site.frontend.address());
    assert!(head.contains(&host), "{head}");
    assert!(head.contains("cookie: a=1; b=2\r\n"), "{head}");
    let chunked = "HTTP/1.1 200 OK\r\nkeep-alive: timeout=5\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
    tcp.write_all(chunked.as_bytes()).await.unwrap();
    TlsClient::read(answer).await.holds(200, "hi");
}

#[tokio::test]
async fn stopping_waits_for_an_http2_upload_and_for_no_idle_connection() {
    let mut site = Site::start(&["--shutdown-grace=1h", "--header-timeout=1h"]).await;
    let (mut client, (rest, body)) = (site.client(HTTP2).await, held_body());
    let deaf = site.certificate.connect(site.frontend.address(), HTTP2);
    let mut deaf = deaf.await.unwrap();
    deaf.write_all(HTTP2_PREFACE).await.unwrap();
    let upload = client.begin(site.put("a", body)).await;
    site.executor.is_writing().await;
    site.frontend.process.signal(SIGTERM);
    let _ = in_time("it is dropped", deaf.read_to_end(&mut Vec::new())).await;
    rest.send(Ok("end".into())).unwrap();
    assert_eq!(TlsClient::read(upload).await.ok()["size"], MB + 3);
    assert_eq!(site.frontend.process.exit_code().await, Some(0));
}

#[tokio::test]
async fn silent_connections_are_closed_and_one_with_a_request_is_not() {
    let site = Site::start(&["--header-timeout=1s"]).await;
    let address = site.frontend.address();
    let (mut client, (rest, body)) = (site.client(HTTP2).await, held_body());
    let upload = client.begin(site.put("a", body)).await;
    let mut no_hello = TcpStream::connect(address).await.unwrap();
    let mut no_preface = site.certificate.connect(address, HTTP2).await.unwrap();
    let mut no_request = site.certificate.connect(address, HTTP2).await.unwrap();
    no_request.write_all(HTTP2_PREFACE).await.unwrap();
    let _ = in_time("no hello", no_hello.read_to_end(&mut Vec::new())).await;
    let _ = in_time("no preface", no_preface.read_to_end(&mut Vec::new())).await;
    let _ = in_time("no request", no_request.read_to_end(&mut Vec::new())).await;
    rest.send(Ok(Bytes::new())).unwrap();
    TlsClient::read(upload).await.ok();
}

#[tokio::test]
async fn sighup_takes_a_new_pair_and_keeps_the_old_one_over_a_bad_one() {
    let mut site = Site::start(&[]).await;
    let (address, renewed) = (site.frontend.address().to_owned(), Certificate::generate());
    let as_on_windows = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));

    site.files.write("cert.pem", as_on_windows(&renewed.chain));
    site.frontend.process.signal(SIGHUP);
    let complaint = site.frontend.process.logs("keeping the old").await;
    assert!(complaint.contains("not a usable pair"), "{complaint}");
    let mut earlier = site.client(HTTP2).await;

    site.files.write("key.pem", as_on_windows(&renewed.key));
    site.frontend.process.signal(SIGHUP);
    site.frontend.process.logs("certificate reloaded").await;
    renewed.connect(&address, HTTP2).await.unwrap();
    assert!(site.certificate.connect(&address, HTTP2).await.is_err());
    earlier.send(site.put("a", "new")).await.ok();
}

#[tokio::test]
async fn sighup_does_not_end_a_frontend_without_a_certificate() {
    let mut frontend = Frontend::start(&[]).await;
    frontend.process.signal(SIGHUP);
    frontend.process.logs("no certificate to reload").await;
    frontend.api().get("/readyz").await.ok();
}

#[tokio::test]
async fn an_unusable_pair_stops_the_start_with_the_cause() {
    let (state, files) = (Folder::empty(), Folder::empty());
    let [chain, key] = Certificate::generate().install(&files);
    let cases: [(&[&str], _); 4] = [
        (&[&chain], "set both"),
        (
            &[&chain, "--tls-key=absent"],
            "cannot read --tls-key absent",
        ),
        (
            &[&key, &key.replace("--tls-key", "--tls-cert")],
            "holds no certificate",
        ),
        (
            &[&chain, &chain.replace("--tls-cert", "--tls-key")],
            "holds no unencrypted key",
        ),
    ];
    for (flags, cause) in cases {
        let said = Frontend::program(&state).args(flags).refusal().await;
        assert!(said.contains(cause), "{said}");
    }
}

#[tokio::test]
#[ignore = "needs curl with HTTP/2"]
async fn curl_uploads_downloads_and_hears_refusals_over_http2() {
    let site = Site::start(&["--max-upload-size=8MB"]).await;
    let auth = format!("x-auth: {}", site.frontend.api().token());
    let curl = async |request: Request<Body>, flags: &[&str]| {
        let curl = Program::system("curl").args(&["-sS", "--http2", "-H", &auth]);
        let curl = curl.args(&["--cacert", &site.files.path("cert.pem")]);
        let curl = curl.args(&["-o", &site.files.path("answer")]);
        let curl = curl
            .args(&["-w", "%{http_version} %{http_code}"])
            .args(flags);
        curl.args(&[&request.uri().to_string()]).output().await
    };
    let small = site.files.write("small", noise(5 * MB));
    assert_eq!(curl(site.put("a", ""), &["-T", &small]).await, "2 200");
    let expecting = ["-T", &small, "-H", "Expect: 100-continue"];
    assert_eq!(curl(site.put("a", ""), &expecting).await, "2 200");
    let older_tls = ["--tls-max", "1.2"];
    assert_eq!(curl(site.fetch("GET", "a"), &older_tls).await, "2 200");
    assert!(site.files.read("answer") == site.files.read("small"));
    assert_eq!(curl(site.fetch("HEAD", "b"), &["-I"]).await, "2 404");
    let large = site.files.sparse("large", 64 * MB);
    assert_eq!(curl(site.put("a", ""), &["-T", &large]).await, "2 413");
    assert!(site.files.text("answer").contains("too_large"));
}

#[tokio::test]
async fn a_stalled_upload_or_download_is_ended_in_either_protocol() {
    let site = Site::start(&["--stall-timeout=1s"]).await;
    site.executor.workspace.sparse("large", 1024 * MB);
    for protocols in [HTTP2, &["http/1.1"]] {
        let mut client = site.client(protocols).await;
        let download = client.begin(site.fetch("GET", "large")).await.await;
        site.executor.closes_its_files().await;
        assert!(download.unwrap().into_body().collect().await.is_err());

        let (_held, body) = held_body();
        let reply = site.client(protocols).await.send(site.put("a", body)).await;
        reply.error(400, "incomplete_body");
    }
}

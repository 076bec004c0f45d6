//! A web page on loopback, and headless Chromium to run it.

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::{Folder, Program, in_time};

const FLAGS: &[&str] = &[
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// What a script can use besides `given`: the outcome of a request or a socket, as a word.
const PRELUDE: &str = "
    const tried = async work => { try { return await work() } catch { return 'blocked' } };
    const status = (url, options) => tried(async () => (await fetch(url, options)).status);
    const socket = url => new Promise(resolve => Object.assign(
        new WebSocket(url.replace('http', 'ws')),
        {onopen: () => resolve('open'), onerror: () => resolve('blocked')}));
";

/// A server of one page, on an origin of its own.
pub struct Page {
    listener: TcpListener,
    pub port: u16,
    pub origin: String,
}

impl Page {
    pub async fn bind() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        Self {
            listener,
            port: address.port(),
            origin: format!("http://{address}"),
        }
    }

    /// Opens `url`, which leads to this server, and returns what `script` does. That is the body of
    /// an asynchronous function.
    pub async fn run(&self, url: &str, given: Value, script: &str) -> Value {
        let origin = &self.origin;
        let html = Bytes::from(format!(
            "<!doctype html><script>{{ const given = {given}; {PRELUDE}
             (async () => {{ {script} }})().catch(error => `failed: ${{error}}`).then(result =>
                 fetch('{origin}', {{method: 'POST', mode: 'no-cors', body: JSON.stringify(result)}}))
             }}</script>"
        ));
        let (report, mut reports) = mpsc::channel(1);
        let serve = async {
            loop {
                let tcp = TokioIo::new(self.listener.accept().await.unwrap().0);
                let (html, report) = (html.clone(), report.clone());
                let service =
                    service_fn(move |request| answer(request, html.clone(), report.clone()));
                tokio::spawn(http1::Builder::new().serve_connection(tcp, service));
            }
        };
        let profile = Folder::empty();
        let mut chromium = Program::system("chromium")
            .args(FLAGS)
            .env("TMPDIR", profile.root());
        if nix::unistd::geteuid().is_root() {
            chromium = chromium.args(&["--no-sandbox"]);
        }
        let data = format!("--user-data-dir={}", profile.root());
        let mut chromium = chromium.args(&[&data, url]).spawn();
        let result = tokio::select! {
            result = in_time("the page reports", reports.recv()) => result.unwrap(),
            never = serve => never,
        };
        chromium.signal(nix::sys::signal::Signal::SIGTERM);
        chromium.exit_code().await;
        result
    }
}

async fn answer(
    request: Request<Incoming>,
    html: Bytes,
    report: mpsc::Sender<Value>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    if request.method() == Method::POST {
        let body = request.into_body().collect().await.unwrap().to_bytes();
        let _ = report.send(serde_json::from_slice(&body).unwrap()).await;
    }
    let page = Response::builder().header("content-type", "text/html");
    // The most permissive CORS header that a server could send.
    let page = page.header("access-control-allow-origin", "*");
    Ok(page.body(html.into()).unwrap())
}

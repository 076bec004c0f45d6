//! The server behind previews and the gateway. It notes what reaches it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use reqwest::Body;
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};

use super::Fact;
use super::client::slowly;
use super::versions::{content, identify};
use crate::{Folder, e2b};

/// The service's key, which only the frontend and the server may see.
pub const SERVICE_KEY: &str = "sk-for-the-server-alone";

/// The headers in which a request could bring a credential.
const CREDENTIALS: [&str; 3] = ["x-api-key", "x-auth", "cookie"];

/// Each body goes in this many pieces, so that faults land in the middle.
pub(super) const PIECES: usize = 3;

pub(super) type Notes = Arc<Mutex<Vec<Fact>>>;

/// To `POST /KEY` it answers with that version's content, once it has read the whole request.
pub struct Origin {
    pub(super) address: SocketAddr,
    pub(super) notes: Notes,
    connections: Arc<Mutex<JoinSet<()>>>,
    listener: AbortHandle,
    flag: String,
    _rules: Folder,
}

impl Origin {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, folder) = (listener.local_addr().unwrap(), Folder::empty());
        let rules = format!(
            r#"
            [services.origin]
            url = "http://{address}"
            headers = {{ x-api-key = "{SERVICE_KEY}" }}
            env = {{ ORIGIN_URL = "{{url}}" }}

            [proxy]
            allow = ["{address}"]
            "#
        );
        let (notes, connections) = (Notes::default(), Arc::default());
        let accepting = accept(listener, notes.clone(), Arc::clone(&connections));
        Self {
            address,
            notes,
            connections,
            listener: tokio::spawn(accepting).abort_handle(),
            flag: format!("--gateway={}", folder.write("gateway.toml", rules)),
            _rules: folder,
        }
    }

    /// What a frontend needs for the workload's [`Doors`](super::Doors).
    pub fn flags(&self) -> [&str; 3] {
        [&self.flag, "--preview-url=http://preview.test", e2b::LISTEN]
    }

    /// Closes its connections, as a server does with idle ones. A frontend keeps those to a service.
    pub fn hang_up(&self) {
        self.connections.lock().unwrap().abort_all();
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.listener.abort();
        self.hang_up();
    }
}

async fn accept(listener: TcpListener, notes: Notes, connections: Arc<Mutex<JoinSet<()>>>) {
    loop {
        let (tcp, notes) = (listener.accept().await.unwrap().0, notes.clone());
        let service = service_fn(move |request| answer(request, notes.clone()));
        let serving = http1::Builder::new().serve_connection(TokioIo::new(tcp), service);
        let mut connections = connections.lock().unwrap();
        while connections.try_join_next().is_some() {}
        connections.spawn(async move { drop(serving.await) });
    }
}

async fn answer(request: Request<Incoming>, notes: Notes) -> hyper::Result<Response<Body>> {
    let note = |fact: Fact| notes.lock().unwrap().push(fact);
    let (head, body) = request.into_parts();
    let Ok(key) = head.uri.path()[1..].parse::<u64>() else {
        note(Fact::Surprise(format!("the server got {head:?}")));
        return Ok(Response::new(Body::from("")));
    };
    let credentials: Vec<String> = CREDENTIALS
        .iter()
        .flat_map(|&name| head.headers.get_all(name))
        .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
        .collect();
    note(Fact::Arrival { key, credentials });
    let seen = identify(&body.collect().await?.to_bytes());
    note(Fact::Delivery { key, seen });

    let content = content(key);
    let mut response = Response::new(slowly(&content, content.len().div_ceil(PIECES)));
    if key.is_multiple_of(2) {
        let headers = response.headers_mut();
        headers.insert("content-length", content.len().into());
    }
    Ok(response)
}

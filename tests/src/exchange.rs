//! A request made by hand on its own connection, for what a well-behaved client never does.

use bytes::Bytes;
use futures_util::FutureExt;
use reqwest::Request;
use reqwest::header::{HeaderMap, HeaderName};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::{Api, Reply, in_time};

/// Dropping it hangs up.
pub struct Exchange {
    socket: BufReader<TcpStream>,
    unsent: Bytes,
}

impl Exchange {
    /// A connection on which nothing has been sent.
    pub async fn connect(api: &Api) -> Self {
        Self::to(api.url().trim_start_matches("http://")).await
    }

    async fn to(address: &str) -> Self {
        Self {
            socket: BufReader::new(TcpStream::connect(address).await.unwrap()),
            unsent: Bytes::new(),
        }
    }

    pub(crate) async fn begin(request: Request, length: Option<usize>) -> Self {
        let url = request.url();
        let body = request
            .body()
            .and_then(|body| body.as_bytes())
            .unwrap_or_default();
        let mut head = format!(
            "{} {}?{} HTTP/1.1\r\nhost: {}\r\ncontent-length: {}\r\n",
            request.method(),
            url.path(),
            url.query().unwrap_or_default(),
            url.authority(),
            length.unwrap_or(body.len()),
        );
        for (name, value) in request.headers() {
            head += &format!("{name}: {}\r\n", value.to_str().unwrap());
        }
        let mut exchange = Self::to(url.authority()).await;
        exchange.unsent = Bytes::copy_from_slice(body);
        exchange.write(format!("{head}\r\n").as_bytes()).await;
        exchange
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        let written = in_time("the frontend takes input", self.socket.write_all(bytes)).await;
        written.expect("the connection stays open for input");
    }

    /// Sends half of what is left of the call's body.
    pub async fn send_half(&mut self) {
        let half = self.unsent.split_to(self.unsent.len() / 2);
        self.write(&half).await;
    }

    pub async fn send_rest(&mut self) {
        let rest = std::mem::take(&mut self.unsent);
        self.write(&rest).await;
    }

    /// Sends the rest of the call's body, and only then reads the answer.
    pub async fn finish(&mut self) -> Reply {
        self.send_rest().await;
        self.reply().await
    }

    /// The next answer, which may be a `100 Continue`.
    pub async fn reply(&mut self) -> Reply {
        let status = self.line().await[9..12].parse().unwrap();
        let mut headers = HeaderMap::new();
        while let Some((name, value)) = self.line().await.split_once(':') {
            headers.append(
                name.parse::<HeaderName>().unwrap(),
                value.trim().parse().unwrap(),
            );
        }
        let length = headers.get("content-length");
        let mut body = vec![0; length.map_or(0, |n| n.to_str().unwrap().parse().unwrap())];
        in_time("an answer ends", self.socket.read_exact(&mut body))
            .await
            .unwrap();
        Reply {
            status,
            headers,
            body: body.into(),
        }
    }

    /// Whether [`reply`](Self::reply) has something to read.
    pub fn is_answered(&mut self) -> bool {
        self.socket.fill_buf().now_or_never().is_some()
    }

    /// Waits for the frontend to hang up.
    pub async fn closed(&mut self) {
        let mut rest = Vec::new();
        // A reset is as much an end as a close is.
        let _ = in_time("the frontend hangs up", self.socket.read_to_end(&mut rest)).await;
    }

    async fn line(&mut self) -> String {
        let mut line = String::new();
        let count = in_time("an answer comes", self.socket.read_line(&mut line)).await;
        assert_ne!(count.unwrap(), 0, "the frontend hung up without an answer");
        line
    }
}

//! Either end of a connection, with HTTP written out by the test.

use std::io;

use reqwest::header::{HeaderMap, HeaderName};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use towline_tests::{Reply, in_time};

trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub(crate) struct Wire(BufReader<Box<dyn Stream>>);

impl Wire {
    pub(crate) fn on(stream: impl AsyncRead + AsyncWrite + Unpin + 'static) -> Self {
        Self(BufReader::new(Box::new(stream)))
    }

    pub(crate) async fn to(url: &str) -> Self {
        let connect = TcpStream::connect(url.strip_prefix("http://").unwrap());
        Self::on(in_time("a connection", connect).await.unwrap())
    }

    pub(crate) async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let send = async {
            self.0.write_all(bytes.as_ref()).await?;
            self.0.flush().await
        };
        in_time("bytes are taken", send).await.unwrap();
    }

    pub(crate) async fn half_close(&mut self) {
        self.0.shutdown().await.unwrap();
    }

    pub(crate) async fn take(&mut self, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        in_time("bytes come", self.0.read_exact(&mut bytes))
            .await
            .unwrap();
        bytes
    }

    /// An error is a reset.
    pub(crate) async fn rest(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        in_time("a connection ends", self.0.read_to_end(&mut bytes)).await?;
        Ok(bytes)
    }

    /// Expects nothing more but a close or a reset.
    pub(crate) async fn ends(&mut self) {
        assert_eq!(self.rest().await.unwrap_or_default(), b"");
    }

    /// Expects that what it sends comes to `other`, and the other way.
    pub(crate) async fn talks_with(&mut self, other: &mut Self) {
        self.send("ping").await;
        assert_eq!(other.take(4).await, b"ping");
        other.send("pong").await;
        assert_eq!(self.take(4).await, b"pong");
    }

    /// Up to and with the next empty line.
    pub(crate) async fn head(&mut self) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let count = in_time("a head comes", self.0.read_line(&mut head)).await;
            assert_ne!(count.unwrap(), 0, "the connection ended after {head:?}");
        }
        head
    }

    /// `line` is a method and a target, and each of `headers` ends in CRLF.
    pub(crate) async fn request(&mut self, line: &str, headers: &str) {
        self.send(format!(
            "{line} HTTP/1.1\r\nhost: other.test\r\n{headers}\r\n"
        ))
        .await;
    }

    pub(crate) async fn ask(&mut self, line: &str, headers: &str) -> Reply {
        self.request(line, headers).await;
        self.reply().await
    }

    pub(crate) async fn reply(&mut self) -> Reply {
        let head = self.head().await;
        let fields = head
            .lines()
            .skip(1)
            .filter_map(|line| line.split_once(": "));
        let headers: HeaderMap = fields
            .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
            .collect();
        let length = values(&head, "content-length").pop().unwrap_or("0");
        Reply {
            status: head[9..12].parse().unwrap(),
            headers,
            body: self.take(length.parse().unwrap()).await.into(),
        }
    }

    /// As a server. It answers one request with `fine`, and gives that request's head.
    pub(crate) async fn answer(mut self) -> String {
        let head = self.head().await;
        self.say_fine().await;
        head
    }

    pub(crate) async fn say_fine(mut self) {
        self.send("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 4\r\n\r\nfine")
            .await;
    }
}

/// Each value of the header `name`.
pub(crate) fn values<'a>(head: &'a str, name: &str) -> Vec<&'a str> {
    let fields = head.lines().filter_map(|line| line.split_once(": "));
    let named = fields.filter(|(found, _)| found.eq_ignore_ascii_case(name));
    named.map(|(_, value)| value).collect()
}

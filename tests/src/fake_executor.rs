//! An executor that the test plays, frame by frame. It joins with a real join string, as code in a
//! sandbox could, and then keeps to no rule unless the test does.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::{Instance, KB, in_time};

const WINDOW: usize = 256 * KB;
const CONTROL_STREAM: u32 = 1;

/// Sends no heartbeats, so the frontend drops it after `tunnel_timeout`.
pub struct FakeExecutor {
    tls: BufReader<TlsStream<TcpStream>>,
    credit: HashMap<u32, usize>,
    unanswered: VecDeque<u32>,
    closed: HashSet<u32>,
    /// The first bytes that came on each stream.
    heard: HashMap<u32, Vec<u8>>,
}

/// yamux's frames.
pub struct Frame;

impl Frame {
    pub const DATA: u8 = 0;
    pub const WINDOW_UPDATE: u8 = 1;
    pub const PING: u8 = 2;
    pub const SYN: u8 = 1;
    pub const RST: u8 = 8;
    const ACK: u8 = 2;
    const FIN_OR_RST: u8 = 4 | 8;

    pub fn header(kind: u8, flags: u8, stream: u32, length: usize) -> Vec<u8> {
        let length = u32::try_from(length).unwrap();
        [
            [0, kind, 0, flags],
            stream.to_be_bytes(),
            length.to_be_bytes(),
        ]
        .concat()
    }

    pub fn data(stream: u32, data: &[u8]) -> Vec<u8> {
        [
            &Self::header(Self::DATA, Self::ACK, stream, data.len()),
            data,
        ]
        .concat()
    }

    /// The frame that carries `data` inside a tether's stream.
    pub fn tethered(data: &[u8]) -> Vec<u8> {
        [&[0][..], &(data.len() as u64).to_be_bytes(), data].concat()
    }
}

impl FakeExecutor {
    pub async fn join(instance: &Instance) -> Self {
        let (this, head) = Self::ask_to_join(instance).await;
        assert!(head.starts_with("HTTP/1.1 101"), "{head}");
        this
    }

    /// Also returns the head of the answer, which may be a refusal.
    pub async fn ask_to_join(instance: &Instance) -> (Self, String) {
        Self::offering(instance, "files,input,exec,ports").await
    }

    /// As one that can listen for the gateway.
    pub async fn join_listening(instance: &Instance) -> Self {
        Self::join_with(instance, "ports,frugal_flow,listeners").await
    }

    pub async fn join_with(instance: &Instance, features: &str) -> Self {
        let (this, head) = Self::offering(instance, features).await;
        assert!(head.starts_with("HTTP/1.1 101"), "{head}");
        this
    }

    async fn offering(instance: &Instance, features: &str) -> (Self, String) {
        let join = instance.join.strip_prefix("towline1_").unwrap();
        let join: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(join).unwrap()).unwrap();
        let [address, id, secret] = ["at", "id", "key"].map(|key| join[key].as_str().unwrap());
        let config = ClientConfig::builder_with_provider(Arc::new(default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Trusting));
        let tcp = TcpStream::connect(address).await.unwrap();
        tcp.set_nodelay(true).unwrap();
        let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
        let tls = connector.connect("towline-frontend".try_into().unwrap(), tcp);
        let mut this = Self {
            tls: BufReader::new(in_time("a TLS handshake", tls).await.unwrap()),
            credit: HashMap::new(),
            unanswered: VecDeque::new(),
            closed: HashSet::new(),
            heard: HashMap::new(),
        };
        let hello = format!(
            "GET /tunnel HTTP/1.1\r\nhost: {address}\r\nconnection: upgrade\r\n\
             upgrade: towline/1\r\nauthorization: Bearer {secret}\r\ntowline-instance: {id}\r\n\
             towline-version: stand-in\r\ntowline-boot-id: one\r\n\
             towline-features: {features}\r\n\r\n"
        );
        this.write(hello.as_bytes()).await.unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let count = in_time("a welcome", this.tls.read_line(&mut head)).await;
            assert_ne!(count.unwrap(), 0, "{head}");
        }
        (this, head)
    }

    /// The next stream that the frontend opens for a request.
    pub async fn accept(&mut self) -> u32 {
        loop {
            if let Some(stream) = self.unanswered.pop_front() {
                return stream;
            }
            in_time("a request", self.step()).await.unwrap();
        }
    }

    /// The same, with what has come on it, once that holds a request's head.
    pub async fn request(&mut self) -> (u32, String) {
        let stream = self.accept().await;
        (stream, self.hears(stream, "\r\n\r\n").await)
    }

    /// The first kilobyte of a stream, once that holds `text` or the stream is closed.
    pub async fn hears(&mut self, stream: u32, text: &str) -> String {
        loop {
            let heard = String::from_utf8_lossy(self.heard.entry(stream).or_default());
            if heard.contains(text) || self.closed.contains(&stream) {
                return heard.into_owned();
            }
            in_time(text, self.step()).await.unwrap();
        }
    }

    /// Writes raw bytes to the tunnel, whether or not they are valid frames.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let write = async {
            self.tls.write_all(bytes).await?;
            self.tls.flush().await
        };
        in_time("the frontend reads or hangs up", write).await
    }

    /// One frame, once the window has room for it. False if the frontend closes the stream first.
    pub async fn send(&mut self, stream: u32, data: &[u8]) -> bool {
        let is_open = in_time("a window opens", self.has_room(stream, data.len())).await;
        if is_open {
            *self.credit.get_mut(&stream).unwrap() -= data.len();
            self.write(&Frame::data(stream, data)).await.unwrap();
        }
        is_open
    }

    /// Waits until the window has room for `size` bytes (true), or the stream is closed.
    pub async fn has_room(&mut self, stream: u32, size: usize) -> bool {
        while self.credit[&stream] < size && !self.closed.contains(&stream) {
            self.step().await.expect("the tunnel stays up");
        }
        !self.closed.contains(&stream)
    }

    pub async fn sees_closed(&mut self, stream: u32) {
        in_time("a stream is closed", self.has_room(stream, usize::MAX)).await;
    }

    pub async fn is_dropped(mut self) {
        let drain = async { while self.step().await.is_ok() {} };
        in_time("the frontend drops the tunnel", drain).await;
    }

    /// Takes in one frame.
    async fn step(&mut self) -> io::Result<()> {
        let [_, kind, _, flags] = self.tls.read_u32().await?.to_be_bytes();
        let (stream, length) = (self.tls.read_u32().await?, self.tls.read_u32().await?);
        match kind {
            Frame::DATA => {
                let mut data = vec![0; length as usize];
                self.tls.read_exact(&mut data).await?;
                let heard = self.heard.entry(stream).or_default();
                heard.extend(data.iter().take(KB - heard.len()));
            }
            Frame::WINDOW_UPDATE => *self.credit.entry(stream).or_insert(WINDOW) += length as usize,
            _ => return Ok(()),
        }
        if flags & Frame::SYN != 0 && stream != CONTROL_STREAM {
            self.credit.entry(stream).or_insert(WINDOW);
            self.unanswered.push_back(stream);
        }
        if flags & Frame::FIN_OR_RST != 0 {
            self.closed.insert(stream);
        }
        Ok(())
    }
}

/// Accepts any certificate, since the frontend is the test's own, on loopback.
#[derive(Debug)]
struct Trusting;

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Trusting {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}

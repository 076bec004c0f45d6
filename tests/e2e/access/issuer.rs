//! An identity provider on loopback.

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, EncodingKey, Header};
use rcgen::{KeyPair, PublicKeyData};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

pub(super) const FLAGS: [&str; 2] = ["--idp-issuer=the issuer", "--idp-audience=towline"];

pub(super) struct Key {
    pub(super) public: String,
    pub(super) private: String,
    pub(super) jwk: Value,
    pub(super) header: Header,
    encoding: EncodingKey,
}

/// Gives every request the same answer.
pub(super) struct Issuer {
    pub(super) port: u16,
    state: Arc<Mutex<(String, usize)>>,
}

impl Key {
    pub(super) fn new(kid: &str, algorithm: Algorithm) -> Self {
        type Parse<K> = fn(&[u8]) -> jsonwebtoken::errors::Result<K>;
        let (kind, encoding, decoding): (_, Parse<EncodingKey>, Parse<DecodingKey>) =
            match algorithm.family() {
                AlgorithmFamily::Rsa => (
                    &rcgen::PKCS_RSA_SHA256,
                    EncodingKey::from_rsa_pem,
                    DecodingKey::from_rsa_pem,
                ),
                AlgorithmFamily::Ec => (
                    &rcgen::PKCS_ECDSA_P256_SHA256,
                    EncodingKey::from_ec_pem,
                    DecodingKey::from_ec_pem,
                ),
                _ => (
                    &rcgen::PKCS_ED25519,
                    EncodingKey::from_ed_pem,
                    DecodingKey::from_ed_pem,
                ),
            };
        let pair = KeyPair::generate_for(kind).unwrap();
        let pem = |label: &str, der: Vec<u8>| {
            let lines: Vec<_> = der.chunks(48).map(|line| STANDARD.encode(line)).collect();
            format!(
                "-----BEGIN {label} KEY-----\n{}\n-----END {label} KEY-----\n",
                lines.join("\n")
            )
        };
        let public = pem("PUBLIC", pair.subject_public_key_info());
        let private = pem("PRIVATE", pair.serialize_der());
        let decoding = decoding(public.as_bytes()).unwrap();
        let mut jwk = json!(Jwk::from_decoding_key(&decoding, Some(algorithm)).unwrap());
        jwk["kid"] = kid.into();
        let mut header = Header::new(algorithm);
        header.kid = Some(kid.to_owned());
        let encoding = encoding(private.as_bytes()).unwrap();
        Self {
            public,
            private,
            jwk,
            header,
            encoding,
        }
    }

    pub(super) fn sign(&self, changes: Value) -> String {
        jsonwebtoken::encode(&self.header, &claims(changes), &self.encoding).unwrap()
    }
}

/// Those of a good token of the default tenant, with `changes`. A null takes a claim out.
pub(super) fn claims(changes: Value) -> Value {
    let now = super::now();
    let mut good = json!({"iss": "the issuer", "aud": "towline", "sub": "default", "iat": now, "exp": now + 600});
    let claims = good.as_object_mut().unwrap();
    claims.extend(changes.as_object().unwrap().clone());
    claims.retain(|_, value| !value.is_null());
    good
}

impl Issuer {
    pub(super) async fn start(keys: &[&Key]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let issuer = Self {
            port: listener.local_addr().unwrap().port(),
            state: Arc::default(),
        };
        issuer.publish(keys);
        let state = issuer.state.clone();
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                let state = state.clone();
                tokio::spawn(async move {
                    let mut lines = BufReader::new(tcp).lines();
                    while !lines.next_line().await.ok()??.is_empty() {}
                    state.lock().unwrap().1 += 1;
                    let answer = state.lock().unwrap().0.clone();
                    lines.get_mut().write_all(answer.as_bytes()).await.ok()
                });
            }
        });
        issuer
    }

    pub(super) fn flag(&self) -> String {
        format!("--idp-jwks-url=http://127.0.0.1:{}/keys", self.port)
    }

    pub(super) fn publish(&self, keys: &[&Key]) {
        let keys: Vec<_> = keys.iter().map(|key| &key.jwk).collect();
        self.answer(200, &json!({"keys": keys}).to_string());
    }

    pub(super) fn answer(&self, status: u16, body: &str) {
        let head = format!(
            "Connection: close\r\nLocation: /keys\r\nContent-Length: {}",
            body.len()
        );
        self.state.lock().unwrap().0 = format!("HTTP/1.1 {status} So\r\n{head}\r\n\r\n{body}");
    }

    pub(super) fn requests(&self) -> usize {
        self.state.lock().unwrap().1
    }
}

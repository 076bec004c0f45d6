//! The one HTTP exchange that turns a TLS connection into a tunnel.
//!
//! The executor sends [`Hello`]. The frontend refuses with an ordinary error, or sends [`Welcome`],
//! after which the connection is yamux: as it is on the tunnel listener, and inside a WebSocket on
//! the API listener.

use std::time::Duration;

use axum::body::Body;
use http::header::{
    AUTHORIZATION, CONNECTION, HOST, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_tungstenite::tungstenite::handshake::client::generate_key;

use super::Flow;
use crate::api::Feature;
use crate::api::frontend::TUNNEL;
use crate::{ApiError, InstanceId, Reason, Secret, TunnelAddress};

pub const PATH: &str = TUNNEL.route().path;
pub const PROTOCOL: &str = "towline/1";

const INSTANCE: HeaderName = HeaderName::from_static("towline-instance");
const VERSION: HeaderName = HeaderName::from_static("towline-version");
pub const FEATURES: HeaderName = HeaderName::from_static("towline-features");
const BOOT_ID: HeaderName = HeaderName::from_static("towline-boot-id");
const JOIN_KEY: HeaderName = HeaderName::from_static("towline-join-key");
const HOST_NAME: HeaderName = HeaderName::from_static("towline-host-name");
const FLOW: HeaderName = HeaderName::from_static("towline-flow");
const TIMEOUT: HeaderName = HeaderName::from_static("towline-timeout-ms");

const FRUGAL: &str = "frugal";

/// The frontend stores and shows what an executor says of itself, and does not trust it.
const MAX_WORD: usize = 64;

/// What an executor says of itself.
#[derive(Debug, Clone)]
pub struct Hello {
    pub instance: InstanceId,
    pub secret: Secret,
    pub version: String,
    pub features: Vec<Feature>,
    /// Random at each start. It tells a reconnect from a second executor with the same join string.
    pub boot_id: String,
    pub enrolment: Option<Enrolment>,
}

/// The join key by which the instance is to be made, if it does not exist yet.
#[derive(Debug, Clone)]
pub struct Enrolment {
    pub key_id: InstanceId,
    pub key: Secret,
    pub host: String,
}

impl Hello {
    pub fn to_request(&self, frontend: &TunnelAddress) -> http::Result<Request<Body>> {
        let mut request = match &frontend.prefix {
            None => Request::get(PATH).header(UPGRADE, PROTOCOL),
            Some(prefix) => Request::get(format!("{prefix}{PATH}"))
                .header(UPGRADE, "websocket")
                .header(SEC_WEBSOCKET_VERSION, "13")
                .header(SEC_WEBSOCKET_KEY, generate_key()),
        };
        if let Some(Enrolment { key_id, key, host }) = &self.enrolment {
            request = request
                .header(JOIN_KEY, format!("{key_id} {}", key.expose()))
                .header(
                    HOST_NAME,
                    utf8_percent_encode(host, NON_ALPHANUMERIC).to_string(),
                );
        }
        request
            .header(HOST, &frontend.authority)
            .header(CONNECTION, "upgrade")
            .header(AUTHORIZATION, format!("Bearer {}", self.secret.expose()))
            .header(INSTANCE, self.instance.to_string())
            .header(VERSION, &self.version)
            .header(FEATURES, Feature::join(&self.features))
            .header(BOOT_ID, &self.boot_id)
            .body(Body::empty())
    }

    /// Those that an executor or another node names.
    pub fn features_in(headers: &HeaderMap) -> Vec<Feature> {
        Feature::split(text(headers, &FEATURES).unwrap_or_default())
    }

    /// For a request to the tunnel listener.
    pub fn check_protocol(headers: &HeaderMap) -> Result<(), ApiError> {
        if text(headers, &UPGRADE) != Some(PROTOCOL) {
            let message = format!("this port takes only executors' tunnels (Upgrade: {PROTOCOL})");
            return Err(ApiError::new(Reason::NotATunnel, message));
        }
        Ok(())
    }

    pub fn from_headers(headers: &HeaderMap) -> Result<Self, ApiError> {
        let invalid = |name: &HeaderName| {
            ApiError::new(
                Reason::InvalidHandshake,
                format!("{name} is missing or invalid"),
            )
        };
        let word = |name: &HeaderName| {
            let word = text(headers, name).filter(|word| (1..=MAX_WORD).contains(&word.len()));
            word.ok_or_else(|| invalid(name))
        };
        let secret = word(&AUTHORIZATION)?.strip_prefix("Bearer ");
        let enrolment = text(headers, &JOIN_KEY).map(|join_key| {
            let (key_id, key) = join_key.split_once(' ')?;
            let host = percent_decode_str(text(headers, &HOST_NAME).unwrap_or_default())
                .decode_utf8_lossy();
            let host = host
                .chars()
                .filter(|c| !c.is_control())
                .take(MAX_WORD)
                .collect();
            Some(Enrolment {
                key_id: key_id.parse().ok()?,
                key: Secret::new(key),
                host,
            })
        });
        Ok(Self {
            enrolment: enrolment
                .map(|given| given.ok_or_else(|| invalid(&JOIN_KEY)))
                .transpose()?,
            instance: word(&INSTANCE)?.parse().map_err(|_| invalid(&INSTANCE))?,
            secret: Secret::new(secret.ok_or_else(|| invalid(&AUTHORIZATION))?),
            version: word(&VERSION)?.to_owned(),
            features: Self::features_in(headers),
            boot_id: word(&BOOT_ID)?.to_owned(),
        })
    }
}

/// The frontend's acceptance.
#[derive(Debug, Clone, Copy)]
pub struct Welcome {
    /// The silence after which either end drops the tunnel. The frontend decides, so that the two
    /// ends' heartbeats and timeouts cannot disagree.
    pub timeout: Duration,
    pub flow: Flow,
}

impl Welcome {
    pub fn to_response(self) -> Response<Body> {
        let response = Response::builder()
            .status(StatusCode::SWITCHING_PROTOCOLS)
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, PROTOCOL);
        self.add_to(response.body(Body::empty()).expect("the headers are valid"))
    }

    /// Makes `response`, which accepts an upgrade, a welcome.
    pub fn add_to(self, mut response: Response<Body>) -> Response<Body> {
        response
            .headers_mut()
            .insert(TIMEOUT, (self.timeout.as_millis().max(1) as u64).into());
        if self.flow == Flow::Frugal {
            let frugal = HeaderValue::from_static(FRUGAL);
            response.headers_mut().insert(FLOW, frugal);
        }
        response
    }

    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let millis = text(headers, &TIMEOUT)?.parse().ok().filter(|&ms| ms > 0)?;
        Some(Self {
            timeout: Duration::from_millis(millis),
            flow: match text(headers, &FLOW) {
                Some(FRUGAL) => Flow::Frugal,
                _ => Flow::Standard,
            },
        })
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

//! A whole answer, and the checks that hold for every route.

use std::fmt;

use bytes::Bytes;
use reqwest::header::HeaderMap;
use serde_json::Value;

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// Expects 200 with JSON.
    #[track_caller]
    pub fn ok(&self) -> Value {
        self.json(200)
    }

    /// Expects `status` with exactly `content`.
    #[track_caller]
    pub fn holds(&self, status: u16, content: impl AsRef<[u8]>) {
        let content = content.as_ref();
        assert_eq!(
            (self.status, self.body.len()),
            (status, content.len()),
            "{self:?}"
        );
        assert!(self.body == content, "other content came: {self:?}");
    }

    /// Expects the error envelope, and returns its message.
    #[track_caller]
    pub fn error(&self, status: u16, reason: &str) -> String {
        let envelope = self.json(status);
        assert_eq!(envelope["code"], status, "{self:?}");
        assert_eq!(envelope["reason"], reason, "{self:?}");
        let message = envelope["message"].as_str().unwrap_or_default();
        assert!(!message.is_empty(), "{self:?}");
        // Clients tell a missing instance from every other 404 by these words.
        let no_instance = message.starts_with("instance not found");
        assert_eq!(no_instance, reason == "instance_not_found", "{self:?}");
        if let 429 | 503 = status {
            assert!(self.header("retry-after").is_some(), "{self:?}");
        }
        message.to_owned()
    }

    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(
            self.header("content-type"),
            Some("application/json"),
            "{self:?}"
        );
        serde_json::from_slice(&self.body).expect("the body is JSON")
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.body.slice(..self.body.len().min(500));
        write!(f, "{} {:?} {start:?}", self.status, self.headers)
    }
}

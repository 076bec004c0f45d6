//! A client of E2B's API, and the Connect protocol's framing.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{Api, Call, Frontend, Reply};

pub const LISTEN: &str = "--e2b-listen=127.0.0.1:0";
pub const STREAM: &str = "application/connect+json";

/// E2B's listener of one frontend, with no credential.
#[derive(Clone)]
pub struct Door(pub Api);

/// What a connect gives.
#[derive(Clone)]
pub struct Connected {
    pub door: Door,
    pub id: String,
    pub access: String,
    pub traffic: String,
}

impl Door {
    pub async fn of(frontend: &Frontend) -> Self {
        Self::of_caller(&frontend.api()).await
    }

    pub async fn of_caller(api: &Api) -> Self {
        Self::named_in(&api.get("/api/e2b").await, api)
    }

    /// From the answer that `api` got to `GET /api/e2b`.
    pub(crate) fn named_in(reply: &Reply, api: &Api) -> Self {
        Self(api.stranger_at(&format!("http://127.0.0.1:{}", reply.ok()["port"])))
    }

    /// `route` is a method and a path.
    pub fn call(&self, route: &str) -> Call {
        let (method, path) = route.split_once(' ').unwrap();
        self.0.call(method.parse::<Method>().unwrap(), path)
    }

    pub fn control(&self, key: &str, route: &str) -> Call {
        self.call(route).header("x-api-key", key)
    }

    pub async fn connect(&self, key: &str, id: &str) -> Connected {
        let connect = self.control(key, &format!("POST /v2/sandboxes/{id}/connect"));
        let answer = connect.json(json!({})).await.ok();
        let text = |name| answer.get(name).and_then(Value::as_str).unwrap().to_owned();
        Connected {
            door: self.clone(),
            id: id.to_owned(),
            access: text("envdAccessToken"),
            traffic: text("trafficAccessToken"),
        }
    }
}

impl Connected {
    pub fn call(&self, route: &str) -> Call {
        self.call_with(&self.access, route)
    }

    pub fn call_with(&self, token: &str, route: &str) -> Call {
        let call = self.door.call(route).header("e2b-sandbox-id", &self.id);
        call.header("x-access-token", token)
    }
}

pub fn envelope(flags: u8, json: &str) -> Vec<u8> {
    let length = u32::try_from(json.len()).unwrap().to_be_bytes();
    [&[flags], &length[..], json.as_bytes()].concat()
}

pub fn shell(script: &str) -> Value {
    json!({"cmd": "/bin/sh", "args": ["-c", script]})
}

/// Takes the first message out of `received`, if it is whole. The one that ends the stream comes as
/// `{"last": …}`.
pub fn take_message(received: &mut Vec<u8>) -> Option<Value> {
    let (&[flags, length @ ..], rest) = received.split_first_chunk::<5>()?;
    let length = u32::from_be_bytes(length) as usize;
    let message: Value = serde_json::from_slice(rest.get(..length)?).unwrap();
    received.drain(..5 + length);
    Some(match flags {
        2 => json!({"last": message}),
        _ => message,
    })
}

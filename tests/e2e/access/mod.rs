//! Who gets in where, and how a token is made, ended and replaced.

mod auth;
mod browser;
mod cookies;
mod cors;
pub(crate) mod holders;
mod issuer;
mod matrix;
mod minting;
mod provider;
mod quotas;
mod revocation;
mod rotation;
pub(crate) mod rules;

use jsonwebtoken::get_current_timestamp as now;
use russh::client::{self, Handle};
use serde_json::{Value, json};
use towline_tests::{Api, Call, Frontend, Stack, in_time, until};

use crate::ssh::library::Trusting;

/// `None` if the login is refused.
async fn ssh(stack: &Stack, token: &str) -> Option<Handle<Trusting>> {
    in_time("an SSH login", async {
        let client = client::connect(Default::default(), &*stack.frontend.ssh, Trusting);
        let mut client = client.await.unwrap();
        let login = client.authenticate_password(&stack.id, token).await;
        login.is_ok_and(|login| login.success()).then_some(client)
    })
    .await
}

/// A WebSocket, an event stream and an SSH connection, all of one token.
struct Streams(
    towline_tests::Socket,
    towline_tests::Events,
    Handle<Trusting>,
);

impl Streams {
    async fn open(stack: &Stack, token: &str) -> Self {
        let get = |route| stack.with_token(token).call(reqwest::Method::GET, route);
        let socket = get("/ws").socket().await.unwrap();
        let events = get("/files/watch").query("path", stack.disk().root());
        let events = events.events().await;
        Self(socket, events, ssh(stack, token).await.unwrap())
    }

    async fn are_open(&mut self, stack: &Stack) {
        self.0.send(json!({"type": "CONNECT"})).await;
        self.0.skip_to("CONNECTED").await;
        let path = stack.disk().write("sign of life", "");
        while self.1.next().await.unwrap()["path"] != path {}
        self.2.channel_open_session().await.unwrap();
    }

    async fn end(mut self) {
        in_time("the streams end", async {
            while self.0.message().await.is_some() {}
            while self
                .1
                .block()
                .await
                .transpose()
                .expect("it is broken off")
                .is_ok()
            {}
        })
        .await;
        until("SSH ends", async || self.2.is_closed()).await;
    }
}

/// Lasts an hour unless `fields` say otherwise.
fn ask(api: &Api, mut fields: Value) -> Call {
    fields
        .as_object_mut()
        .unwrap()
        .entry("ttl")
        .or_insert(3600.into());
    api.post("/api/tokens").json(fields)
}

async fn mint(api: &Api, fields: Value) -> Api {
    api.with_token(ask(api, fields).await.ok()["token"].as_str().unwrap())
}

fn revoke(api: &Api, fields: Value) -> Call {
    api.post("/api/tokens/revoke").json(fields)
}

fn claims(api: &Api) -> Value {
    jsonwebtoken::dangerous::insecure_decode(api.token())
        .unwrap()
        .claims
}

fn id_of(api: &Api) -> Value {
    json!({"jti": claims(api)["jti"]})
}

/// A call that any token but a link may make.
fn probe(api: &Api) -> Call {
    ask(api, json!({}))
}

async fn signing_key(frontend: &Frontend, verb: &str) -> String {
    frontend.command(&["signing-key", verb]).output().await
}

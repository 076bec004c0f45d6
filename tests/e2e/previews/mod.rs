//! A port of a sandbox on a host of its own.

mod apps;
mod ingress;
mod isolation;
mod links;
mod passing;
mod site;

use reqwest::{Method, Url};
use serde_json::{Value, json};
use towline_tests::{Api, Call, Instance, Stack};

use crate::ports::tcp::Server;

const URL: &str = "--preview-url=http://preview.test:0";

/// A preview, as a program visits it that sends each request to the frontend's own address.
struct Link {
    made: Value,
    url: Url,
    entrance: Api,
}

impl Link {
    async fn make(instance: &Instance, fields: Value) -> Self {
        let made = ask(instance, fields).await.ok();
        Self {
            url: made["url"].as_str().unwrap().parse().unwrap(),
            entrance: instance.api.anonymous(),
            made,
        }
    }

    async fn to(instance: &Instance, server: &Server) -> Self {
        Self::make(instance, json!({"port": server.port})).await
    }

    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    fn secret(&self) -> &str {
        self.url.query().unwrap().split_once('=').unwrap().1
    }

    fn cookie(&self) -> String {
        format!("towline_preview={}", self.secret())
    }

    /// With no credential.
    fn bare(&self, method: Method, path: &str) -> Call {
        let call = self.entrance.call(method, path);
        call.header("host", self.url.authority())
    }

    fn call(&self, method: Method, path: &str) -> Call {
        self.bare(method, path).header("cookie", &self.cookie())
    }

    fn get(&self) -> Call {
        self.call(Method::GET, "/")
    }

    fn delete(&self, instance: &Instance) -> Call {
        let id = self.made["preview_id"].as_str().unwrap();
        instance.call(Method::DELETE, &format!("/previews/{id}"))
    }
}

fn ask(instance: &Instance, fields: Value) -> Call {
    instance.call(Method::POST, "/previews").json(fields)
}

async fn start(flags: &[&str]) -> (Stack, Server, Link) {
    let stack = Stack::with(&[flags, &[URL]].concat(), &[]).await;
    let server = Server::start().await;
    let link = Link::to(&stack, &server).await;
    (stack, server, link)
}

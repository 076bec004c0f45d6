//! Making a preview, and visiting it.

use reqwest::{Method, Url};
use serde_json::{Value, json};

use crate::{Api, Call, Instance};

/// A preview, as a program visits it that sends each request to the frontend's own address.
#[derive(Clone)]
pub struct Link {
    pub made: Value,
    pub url: Url,
    pub entrance: Api,
}

impl Link {
    pub async fn make(instance: &Instance, fields: Value) -> Self {
        let made = ask(instance, fields).await.ok();
        Self {
            url: made["url"].as_str().unwrap().parse().unwrap(),
            entrance: instance.api.anonymous(),
            made,
        }
    }

    pub async fn to(instance: &Instance, port: u16) -> Self {
        Self::make(instance, json!({"port": port})).await
    }

    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub fn secret(&self) -> &str {
        self.url.query().unwrap().split_once('=').unwrap().1
    }

    pub fn cookie(&self) -> String {
        format!("towline_preview={}", self.secret())
    }

    /// With no credential.
    pub fn bare(&self, method: Method, path: &str) -> Call {
        let call = self.entrance.call(method, path);
        call.header("host", self.url.authority())
    }

    pub fn call(&self, method: Method, path: &str) -> Call {
        self.bare(method, path).header("cookie", &self.cookie())
    }

    pub fn get(&self) -> Call {
        self.call(Method::GET, "/")
    }

    pub fn delete(&self, instance: &Instance) -> Call {
        let id = self.made["preview_id"].as_str().unwrap();
        instance.call(Method::DELETE, &format!("/previews/{id}"))
    }
}

pub fn ask(instance: &Instance, fields: Value) -> Call {
    instance.call(Method::POST, "/previews").json(fields)
}

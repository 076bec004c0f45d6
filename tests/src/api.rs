//! A caller: where its requests enter, and the token that they carry.

use reqwest::{Client, Method, redirect};
use serde_json::{Value, json};

use crate::{Call, Instance};

#[derive(Clone)]
pub struct Api {
    http: Client,
    url: String,
    token: Option<String>,
}

impl Api {
    /// A caller without a token.
    pub fn at(url: &str) -> Self {
        let http = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none());
        Self {
            // No pooling, so that no call races with the frontend's closing of an idle connection.
            http: http.pool_max_idle_per_host(0).build().unwrap(),
            url: url.to_owned(),
            token: None,
        }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: Some(token.to_owned()),
            ..self.clone()
        }
    }

    pub fn anonymous(&self) -> Self {
        Self::at(&self.url)
    }

    /// As [`at`](Self::at), without the cost of a new client.
    pub(crate) fn stranger_at(&self, url: &str) -> Self {
        Self {
            http: self.http.clone(),
            url: url.to_owned(),
            token: None,
        }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn token(&self) -> &str {
        self.token.as_deref().expect("this caller has a token")
    }

    pub fn call(&self, method: Method, path: &str) -> Call {
        let call = Call::new(self.http.request(method, format!("{}{path}", self.url)));
        match &self.token {
            Some(token) => call.header("x-auth", token),
            None => call,
        }
    }

    pub fn get(&self, path: &str) -> Call {
        self.call(Method::GET, path)
    }

    pub fn post(&self, path: &str) -> Call {
        self.call(Method::POST, path)
    }

    /// A new instance, with no executor yet.
    pub async fn create(&self) -> Instance {
        self.create_with(json!({})).await
    }

    pub async fn create_with(&self, fields: Value) -> Instance {
        let created = self.post("/api/agent").json(fields).await.ok();
        let mut instance = self.instance(created["instance_id"].as_str().unwrap());
        instance.join = created["join"].as_str().unwrap().to_owned();
        instance
    }

    /// The instance with this ID, whether or not it exists or is this caller's.
    pub fn instance(&self, id: &str) -> Instance {
        Instance {
            api: self.clone(),
            id: id.to_owned(),
            join: String::new(),
        }
    }
}

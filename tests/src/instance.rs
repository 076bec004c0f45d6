//! One instance's routes, as one caller uses them.

use bytes::Bytes;
use reqwest::Method;
use serde_json::Value;

use crate::{Api, Call, multipart, until};

#[derive(Clone)]
pub struct Instance {
    pub api: Api,
    pub id: String,
    /// Empty unless this caller created the instance.
    pub join: String,
}

impl Instance {
    /// The same instance for the holder of another token.
    pub fn with_token(&self, token: &str) -> Self {
        self.api.with_token(token).instance(&self.id)
    }

    pub fn anonymous(&self) -> Self {
        self.api.anonymous().instance(&self.id)
    }

    /// `route` follows `/api/agent/{id}`, so it is empty or begins with a slash.
    pub fn call(&self, method: Method, route: &str) -> Call {
        self.api
            .call(method, &format!("/api/agent/{}{route}", self.id))
    }

    pub fn get(&self) -> Call {
        self.call(Method::GET, "")
    }

    pub fn delete(&self) -> Call {
        self.call(Method::DELETE, "")
    }

    pub fn rotate(&self) -> Call {
        self.call(Method::POST, "/rotate")
    }

    pub async fn status(&self) -> Value {
        self.get().await.ok()["instance"]["status"].take()
    }

    pub async fn becomes(&self, status: &str) {
        let what = format!("the instance is {status}");
        until(&what, async || self.status().await == status).await;
    }

    /// Waits until it has been deleted.
    pub async fn disappears(&self) {
        until("the instance is deleted", async || {
            self.get().await.status == 404
        })
        .await;
    }

    /// Retries until a request gets through. With a short `tunnel_wait`, the first may not.
    pub async fn answers(&self) {
        until("the executor answers", async || {
            self.info().await.status == 200
        })
        .await;
    }

    /// The multipart upload.
    pub fn upload(&self, path: &str, content: impl AsRef<[u8]>) -> Call {
        self.upload_form(multipart(&[
            ("path", path.as_bytes()),
            ("file", content.as_ref()),
        ]))
    }

    pub fn upload_form(&self, body: Bytes) -> Call {
        self.call(Method::POST, "/files/upload").form(body)
    }

    /// The upload whose body is the content.
    pub fn put(&self, path: &str, content: impl Into<Bytes>) -> Call {
        self.on_path(Method::PUT, "/files/upload", path)
            .body(content.into())
    }

    /// Both kinds of upload, for the rules that they share.
    pub fn uploads(&self, path: &str, content: impl Into<Bytes>) -> [Call; 2] {
        let content = content.into();
        [self.upload(path, &content), self.put(path, content)]
    }

    pub fn download(&self, path: &str) -> Call {
        self.on_path(Method::GET, "/files/download", path)
    }

    pub fn head(&self, path: &str) -> Call {
        self.on_path(Method::HEAD, "/files/download", path)
    }

    pub fn list(&self, path: &str) -> Call {
        self.on_path(Method::GET, "/files/list", path)
    }

    pub fn mkdir(&self, path: &str) -> Call {
        self.on_path(Method::POST, "/files/mkdir", path)
    }

    pub fn input(&self, body: Value) -> Call {
        self.call(Method::POST, "/input").json(body)
    }

    pub fn info(&self) -> Call {
        self.call(Method::GET, "/info")
    }

    fn on_path(&self, method: Method, route: &str, path: &str) -> Call {
        self.call(method, route).query("path", path)
    }
}

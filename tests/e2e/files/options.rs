//! Options that a route, or its executor, does not know.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use towline_tests::{FakeExecutor, Frontend, Stack};

use super::call;

const UNKNOWN: &str = "towline-unknown-parameters";

pub(super) async fn harmless_extras_pass(stack: &Stack) {
    let path = stack.path("extras");
    let upload = stack.put(&path, "x").query("_", "17").query("é\r\n", "1");
    let upload = upload.query("token", "t").query("overwrite", "true");
    let reply = upload.query("in_place", "false").query("gzip", "0").await;
    reply.ok();
    assert_eq!(reply.header(UNKNOWN), Some("_, %C3%A9%0D%0A, gzip"));
    let reply = stack.download(&path).query("recursive", "true").await;
    reply.holds(200, "x");
    assert_eq!(reply.header(UNKNOWN), Some("recursive"));
    let tus = stack
        .call(Method::POST, "/files/uploads")
        .query("path", &path);
    let metadata = format!("path {}", BASE64_STANDARD.encode(&path));
    let tus = tus
        .header("tus-resumable", "1.0.0")
        .header("upload-length", "1");
    let reply = tus.header("upload-metadata", &metadata).await;
    assert_eq!((reply.status, reply.header(UNKNOWN)), (201, Some("path")));
    let reply = stack.info().query("cache", "1").await;
    assert_eq!((reply.status, reply.header(UNKNOWN)), (200, Some("cache")));
    assert_eq!(stack.download(&path).await.header(UNKNOWN), None);
}

#[tokio::test]
async fn extras_that_mean_nothing_are_named_and_passed_over() {
    harmless_extras_pass(&Stack::start().await).await;
}

#[tokio::test]
async fn a_write_with_a_misspelt_option_or_another_routes_is_refused() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", "old");
    for (route, name, value) in [
        ("PUT upload", "overwrite", "false"),
        ("PUT upload", "inplace", "true"),
        ("PUT upload", "SHA-256", "00"),
        ("PUT archive", "in_place", "true"),
        ("PUT archive", "sha256", "00"),
        ("POST remove", "max_depth", "1"),
        ("POST chmod", "recursive", "true"),
    ] {
        let call = call(&stack, route, &path).query(name, value).body("new");
        let message = call.await.error(400, "invalid_parameter");
        assert!(message.contains(name), "{message}");
    }
    assert_eq!(stack.disk().text("a"), "old");
}

pub(super) async fn newer_options_are_501(instance: &towline_tests::Instance, path: &str) {
    let [form, put] = instance.uploads(path, "new");
    let tus = instance.call(Method::POST, "/files/uploads");
    let date = "Sun, 06 Nov 1994 08:49:37 GMT";
    for (call, feature) in [
        (form.query("in_place", "1"), "in_place"),
        (put.query("in_place", "TRUE"), "in_place"),
        (instance.download(path).query("user", "root"), "users"),
        (
            tus.header("upload-metadata", "path L2E=, in_place dHJ1ZQ=="),
            "in_place",
        ),
        (
            instance
                .put(path, "new")
                .header("if-unmodified-since", date),
            "upload_checks",
        ),
        (
            instance
                .put(path, "new")
                .header("repr-digest", "sha-256=:AAAA:"),
            "upload_checks",
        ),
    ] {
        let message = call.await.error(501, "executor_too_old");
        assert!(message.contains(feature), "{message}");
    }
}

#[tokio::test]
async fn an_option_that_the_executor_lacks_is_refused_unsent() {
    let frontend = Frontend::start(&[]).await;
    let instance = frontend.api().create().await;
    let _with_only_the_first_features = FakeExecutor::join(&instance).await;
    newer_options_are_501(&instance, "/a").await;
}

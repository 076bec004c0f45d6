//! The two 413s: the frontend's by `Content-Length`, and the executor's by content.

use std::fs;

use towline_tests::{Frontend, MB, Stack, noise};

#[tokio::test]
async fn exactly_512_mb_is_accepted_and_one_byte_more_is_not() {
    let stack = Stack::start().await;
    let path = stack.path("big");
    let megabyte = noise(MB);

    let mut upload = stack.put(&path, "").announce(512 * MB).await;
    for _ in 0..512 {
        upload.write(&megabyte).await;
    }
    assert_eq!(upload.reply().await.ok()["size"], 512 * MB);
    let end = stack
        .download(&path)
        .header("range", &format!("bytes=-{MB}"));
    end.await.holds(206, &megabyte);

    let mut upload = stack.put(&path, "!").announce(512 * MB + 1).await;
    for _ in 0..512 {
        upload.write(&megabyte).await;
    }
    upload.finish().await.error(413, "too_large");
    assert_eq!(fs::metadata(&path).unwrap().len(), 512 * MB as u64);
}

#[tokio::test]
async fn the_frontend_refuses_over_513_mb_before_any_body() {
    let frontend = Frontend::start(&["--tunnel-wait=100ms"]).await;
    let without_executor = frontend.api().create().await;
    for upload in without_executor.uploads("/a", "") {
        upload
            .announce(513 * MB + 1)
            .await
            .reply()
            .await
            .error(413, "too_large");
    }
    let mut passed_on = without_executor.upload("/a", "").announce(513 * MB).await;
    passed_on.reply().await.error(503, "no_tunnel");
}

#[tokio::test]
async fn the_frontends_limit_is_a_setting() {
    let stack = Stack::with(&["--max-upload-size=1MB"], &[]).await;
    stack.upload(&stack.path("a"), noise(MB)).await.ok();
    stack
        .put(&stack.path("b"), noise(2 * MB + 1))
        .await
        .error(413, "too_large");
    assert_eq!(stack.disk().files(), ["a"]);
}

#[tokio::test]
async fn the_executor_counts_content_as_it_streams() {
    let stack = Stack::with(&[], &["--max-upload-size=1MB"]).await;
    let path = stack.path("a");
    let fitting = noise(MB);
    for upload in stack.uploads(&path, fitting.clone()) {
        upload.await.ok();
    }
    for upload in stack.uploads(&path, noise(MB + 1)) {
        upload.await.error(413, "too_large");
    }
    for upload in stack.uploads(&path, noise(MB + 1)) {
        upload.chunked().await.error(413, "too_large");
    }
    assert_eq!(stack.disk().files(), ["a"]);
    assert!(stack.disk().read("a") == fitting);
}

//! Transfers that end early: none may look like a success or leave anything behind.

use std::fs::File;

use reqwest::Response;
use towline_tests::{Exchange, Folder, KB, MB, Stack, in_time, noise};

/// More than all the buffers between an executor and a caller hold.
const LARGE: usize = 512 * MB;

#[track_caller]
fn assert_only_the_old_file(stack: &Stack) {
    assert_eq!(stack.disk().files(), ["a"]);
    assert_eq!(stack.disk().text("a"), "old");
}

async fn assert_breaks(download: Response) {
    assert_eq!(download.status(), 200);
    let body = in_time("the download breaks", download.bytes()).await;
    assert!(body.is_err(), "a short download looked whole");
}

#[tokio::test]
async fn an_upload_cut_off_by_the_caller_keeps_the_old_file() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", "old");
    for upload in stack.uploads(&path, noise(4 * MB)) {
        drop(stack.half_of(upload).await);
        stack.executor.closes_its_files().await;
        assert_only_the_old_file(&stack);
    }
}

#[tokio::test]
async fn a_chunked_upload_without_its_last_chunk_keeps_the_old_file() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", "old");
    let mut upload = Exchange::connect(&stack.api).await;
    let (id, token) = (&stack.id, stack.api.token());
    let head = format!(
        "PUT /api/agent/{id}/files/upload?path={path} HTTP/1.1\r\nhost: localhost\r\n\
         x-auth: {token}\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n",
        2 * MB
    );
    upload
        .write(&[head.as_bytes(), &noise(2 * MB), b"\r\n"].concat())
        .await;
    stack.executor.is_writing().await;
    drop(upload);
    stack.executor.closes_its_files().await;
    assert_only_the_old_file(&stack);
}

#[tokio::test]
async fn an_upload_cut_off_by_a_killed_executor_is_502_and_keeps_the_old_file() {
    let mut stack = Stack::start().await;
    let path = stack.disk().write("a", "old");
    let mut upload = stack.half_of(stack.upload(&path, noise(4 * MB))).await;
    stack.executor.process.kill().await;
    upload.finish().await.error(502, "tunnel_lost");
    assert_only_the_old_file(&stack);
}

#[tokio::test]
async fn an_upload_cut_off_with_the_tunnel_is_502_and_keeps_the_old_file() {
    let (stack, relay) = Stack::relayed(&[], &[]).await;
    let path = stack.disk().write("a", "old");
    for upload in stack.uploads(&path, noise(4 * MB)) {
        let mut upload = stack.half_of(upload).await;
        relay.cut();
        upload.finish().await.error(502, "tunnel_lost");
        stack.executor.closes_its_files().await;
        assert_only_the_old_file(&stack);
    }
}

#[tokio::test]
async fn an_upload_cut_off_by_a_killed_frontend_keeps_the_old_file() {
    let mut stack = Stack::start().await;
    let path = stack.disk().write("a", "old");
    let _upload = stack.half_of(stack.put(&path, noise(4 * MB))).await;
    stack.frontend.kill().await;
    stack.executor.closes_its_files().await;
    assert_only_the_old_file(&stack);
}

#[tokio::test]
#[ignore = "needs unshare, mount and user namespaces"]
async fn an_upload_that_fills_the_disk_is_500_and_keeps_the_old_file() {
    let stack = Stack::with_small_disk(&[]).await;
    let path = stack.path("a");
    stack.put(&path, "old").await.ok();

    for upload in stack.uploads(&path, noise(8 * MB)) {
        upload.await.error(500, "no_space");
    }

    stack.download(&path).await.holds(200, "old");
    let listing = stack.list(stack.disk().root()).await.ok();
    assert_eq!(listing["items"].as_array().unwrap().len(), 1, "{listing}");
    stack
        .put(&stack.path("room-is-back"), noise(900 * KB))
        .await
        .ok();
}

#[tokio::test]
async fn a_download_cut_off_by_a_killed_executor_is_an_error() {
    let mut stack = Stack::start().await;
    let download = stack
        .download(&stack.disk().sparse("big", LARGE))
        .stream()
        .await;
    stack.executor.process.kill().await;
    assert_breaks(download).await;
}

#[tokio::test]
async fn a_download_whose_tunnel_does_not_return_is_an_error() {
    let (stack, relay) = Stack::relayed(&["--tunnel-wait=1s"], &[]).await;
    let download = stack
        .download(&stack.disk().sparse("big", LARGE))
        .stream()
        .await;
    relay.refuse();
    relay.cut();
    assert_breaks(download).await;
}

#[tokio::test]
async fn a_download_of_a_file_that_shrinks_is_an_error() {
    let stack = Stack::start().await;
    let path = stack.disk().sparse("big", LARGE);
    let download = stack.download(&path).stream().await;
    File::create(&path).unwrap();
    assert_breaks(download).await;
}

#[tokio::test]
async fn deleting_the_instance_ends_its_transfers() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", "old");
    let elsewhere = Folder::empty();
    let download = stack
        .download(&elsewhere.sparse("big", LARGE))
        .stream()
        .await;
    let mut upload = stack.half_of(stack.put(&path, noise(4 * MB))).await;

    stack.delete().await.ok();
    stack.frontend.holder().logs("tunnel down").await;

    upload.finish().await.error(502, "tunnel_lost");
    assert_breaks(download).await;
    assert_only_the_old_file(&stack);
}

#[tokio::test]
async fn an_abandoned_download_frees_its_file_and_its_stream() {
    let stack = Stack::with(&["--max-streams=2"], &[]).await;
    let path = stack.disk().sparse("big", LARGE);
    for _ in 0..10 {
        assert_eq!(stack.download(&path).stream().await.status(), 200);
    }
    stack.executor.closes_its_files().await;
}

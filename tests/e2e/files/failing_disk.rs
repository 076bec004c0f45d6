//! A disk that loses a write, which the kernel reports to one sync and never again.

use reqwest::Method;
use serde_json::json;
use towline_tests::{Folder, MB, Process, Program, Stack, noise, until};

use super::call;
use super::resumable::{create, keeping_data_in, kill_and_restart_executor, offset, patch, tus};

/// Makes that system call of the executor's fail, until the returned process ends.
async fn fail(stack: &Stack, call: &str) -> Process {
    fail_on(stack, call, &[]).await
}

/// The same, for only the calls that strace's `flags` select.
async fn fail_on(stack: &Stack, call: &str, flags: &[&str]) -> Process {
    let executor = stack.executor.process.id().to_string();
    let (trace, inject) = (
        format!("--trace={call}"),
        format!("--inject={call}:error=EIO"),
    );
    let strace = Program::system("strace").args(&["-f", "-p", &executor, &trace, &inject]);
    let strace = strace.args(flags).spawn();
    strace.logs("attached").await;
    strace
}

#[tokio::test]
#[ignore = "needs strace, as root"]
async fn an_upload_fails_if_any_of_its_syncs_does() {
    // The first is made on the way, and the second at the end.
    for call in ["fdatasync", "fsync"] {
        let stack = Stack::with(&[], &[]).await;
        let path = stack.disk().write("a", "old");
        let _strace = fail(&stack, call).await;
        let reply = stack.put(&path, noise(20 * MB)).await;
        reply.error(500, "io_error");
        assert_eq!(stack.disk().text("a"), "old");
    }
}

#[tokio::test]
#[ignore = "needs strace, as root"]
async fn a_resumable_upload_asks_again_for_what_it_could_not_sync() {
    let stack = Stack::with(&[], &[]).await;
    let path = stack.disk().write("a", "old");
    let upload = create(&stack, 6, &[("path", &path)]).await;
    assert_eq!(patch(&stack, &upload, 0, "new").await.status, 204);

    let mut strace = fail(&stack, "fsync").await;
    patch(&stack, &upload, 3, "est")
        .await
        .error(500, "io_error");
    strace.kill().await;
    assert_eq!(offset(&stack, &upload).await, 3);
    assert_eq!(stack.disk().text("a"), "old");
    assert_eq!(patch(&stack, &upload, 3, "est").await.status, 204);
    assert_eq!(stack.disk().text("a"), "newest");
}

#[tokio::test]
#[ignore = "needs strace, as root"]
async fn an_edit_in_place_whose_sync_fails_is_not_made_again() {
    let stack = Stack::with(&[], &[]).await;
    let path = stack.disk().write("a", "one");
    std::fs::hard_link(&path, stack.path("b")).unwrap();
    let _strace = fail_on(&stack, "fsync", &["-P", &path]).await;
    let edit = call(&stack, "POST edit", &path).json(json!({"old": "one", "new": "one two"}));
    let reply = edit.await;
    assert_eq!(stack.disk().text("a"), "one two");
    reply.error(500, "io_error");
}

fn part_of(data: &Folder, upload: &str) -> String {
    let id = upload.rsplit('/').next().unwrap();
    data.path(&format!("resumable/{id}.part"))
}

#[tokio::test]
#[ignore = "needs strace, as root"]
async fn a_commit_whose_sync_fails_is_not_tried_again_with_the_same_bytes() {
    for in_place in ["false", "true"] {
        let data = Folder::empty();
        let stack = keeping_data_in(&data, &[]).await;
        let path = stack.disk().write("a", "old");
        let metadata = [("path", &*path), ("mode", "444"), ("in_place", in_place)];
        let upload = create(&stack, 6, &metadata).await;
        // As an executor leaves it that is killed after the last write. These are the lost bytes.
        let part = part_of(&data, &upload);
        std::fs::write(&part, "ne\0\0st").unwrap();

        let mut strace = fail_on(&stack, "fsync", &["-P", &part]).await;
        let commit = tus(&stack, Method::GET, &upload);
        commit.await.error(500, "io_error");
        strace.kill().await;
        assert_eq!(offset(&stack, &upload).await, 0);
        assert_eq!(stack.disk().text("a"), "old");
        assert_eq!(patch(&stack, &upload, 0, "newest").await.status, 204);
        assert_eq!(stack.disk().text("a"), "newest");
    }
}

#[tokio::test]
#[ignore = "needs strace, as root"]
async fn bytes_that_a_killed_executor_never_synced_count_only_once_they_are() {
    let data = Folder::empty();
    let mut stack = keeping_data_in(&data, &[]).await;
    let upload = create(&stack, 4 * MB, &[("path", &stack.path("a"))]).await;
    let mut half = patch(&stack, &upload, 0, noise(4 * MB)).begin().await;
    half.send_half().await;
    let part = part_of(&data, &upload);
    until("some is written", async || {
        std::fs::metadata(&part).unwrap().len() > 0
    })
    .await;
    kill_and_restart_executor(&mut stack, &data).await;

    let mut strace = fail(&stack, "fsync,fdatasync").await;
    let asked = tus(&stack, Method::GET, &upload);
    asked.await.error(500, "io_error");
    strace.kill().await;
    assert_eq!(offset(&stack, &upload).await, 0);
}

#[tokio::test]
#[ignore = "needs strace"]
async fn the_command_does_not_resume_a_download_whose_sync_failed() {
    let (stack, local, content) = (Stack::start().await, Folder::empty(), noise(9 * MB));
    let source = format!("{}:{}", stack.id, stack.disk().write("a", &content));
    let copy = Program::towline("towline")
        .args(&["cp", &source, &local.path("d/a")])
        .env("TOWLINE_URL", stack.api.url())
        .env("TOWLINE_TOKEN", stack.api.token())
        .under(&["env", &format!("HOME={}", local.root())]);
    local.directory("d");
    let strace = [
        "strace",
        "-f",
        "--trace=fdatasync",
        "--inject=fdatasync:error=EIO",
    ];
    let said = copy.clone().under(&strace).refusal().await;
    assert!(said.contains("cannot write"), "{said}");
    // What the disk would hold in place of the lost bytes.
    for part in local.files().iter().filter(|name| name.starts_with("d/")) {
        local.write(part, vec![0; local.read(part).len()]);
    }
    copy.output().await;
    assert!(local.read("d/a") == content);
}

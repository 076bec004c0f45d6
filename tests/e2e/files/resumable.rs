//! Resumable uploads by tus.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use reqwest::Method;
use towline_tests::{Call, Executor, Folder, MB, Program, Stack, noise, until};

use super::manage::sha256;

/// All that a data directory holds once its uploads are gone.
const NO_UPLOADS: &str = "resumable/.gitignore";

pub(crate) fn creation(stack: &Stack, length: usize, metadata: &[(&str, &str)]) -> Call {
    let pairs = metadata
        .iter()
        .map(|(key, value)| format!("{key} {}", STANDARD.encode(value)));
    stack
        .call(Method::POST, "/files/uploads")
        .header("tus-resumable", "1.0.0")
        .header("upload-length", &length.to_string())
        .header("upload-metadata", &pairs.collect::<Vec<_>>().join(","))
}

/// Returns the new upload's location.
pub(crate) async fn create(stack: &Stack, length: usize, metadata: &[(&str, &str)]) -> String {
    let created = creation(stack, length, metadata).await;
    created.json(201);
    created.header("location").unwrap().to_owned()
}

pub(crate) fn tus(stack: &Stack, method: Method, upload: &str) -> Call {
    stack
        .api
        .call(method, upload)
        .header("tus-resumable", "1.0.0")
}

pub(crate) fn patch(stack: &Stack, upload: &str, offset: usize, content: impl Into<Bytes>) -> Call {
    tus(stack, Method::PATCH, upload)
        .header("content-type", "application/offset+octet-stream")
        .header("upload-offset", &offset.to_string())
        .body(content)
}

pub(crate) async fn offset(stack: &Stack, upload: &str) -> usize {
    let head = tus(stack, Method::HEAD, upload).await;
    assert_eq!(
        (head.status, head.header("cache-control")),
        (200, Some("no-store"))
    );
    head.header("upload-offset").unwrap().parse().unwrap()
}

pub(crate) async fn keeping_data_in(data: &Folder, flags: &[&str]) -> Stack {
    Stack::with(&[], &[&["--data-dir", data.root()], flags].concat()).await
}

pub(crate) async fn kill_and_restart_executor(stack: &mut Stack, data: &Folder) {
    stack.executor.process.kill().await;
    stack.becomes("disconnected").await;
    stack.executor.process = Executor::program(&stack.join)
        .args(&[
            "--data-dir",
            data.root(),
            "--workspace",
            stack.disk().root(),
        ])
        .spawn();
    stack.becomes("running").await;
}

async fn kill_and_restart_frontend(stack: &mut Stack) {
    stack.frontend.kill().await;
    stack.frontend.start_again().await;
    stack.becomes("running").await;
}

#[tokio::test]
#[ignore = "needs Python with tuspy"]
async fn tuspy_resumes_after_each_daemon_is_killed() {
    let (data, local, content) = (Folder::empty(), Folder::empty(), noise(6 * MB));
    let mut stack = keeping_data_in(&data, &[]).await;
    let client = Program::system("python3").args(&[
        concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/clients/tus.py"),
        &stack.call(Method::POST, "/files/uploads").url(),
        stack.api.token(),
        &local.write("a", &content),
        &stack.disk().write("模型", "old"),
        &sha256(&content),
    ]);
    let mut url = String::new();
    for from in [0, 2 * MB, 4 * MB] {
        assert_eq!(stack.disk().text("模型"), "old");
        let said = client
            .clone()
            .args(&[&(from + 2 * MB).to_string(), &url])
            .output()
            .await;
        url = said
            .trim()
            .strip_prefix(&format!("{from} "))
            .unwrap()
            .to_owned();
        match from {
            0 => kill_and_restart_executor(&mut stack, &data).await,
            _ => kill_and_restart_frontend(&mut stack).await,
        }
    }
    assert!(stack.disk().read("模型") == content);
}

#[tokio::test]
async fn what_arrived_before_a_kill_or_a_stall_is_kept() {
    let (data, content) = (Folder::empty(), noise(16 * MB));
    let mut stack = keeping_data_in(&data, &[]).await;
    let path = stack.disk().write("a", "old");
    let upload = create(&stack, content.len(), &[("path", &path), ("mode", "640")]).await;
    let part = format!("resumable/{}.part", upload.rsplit('/').next().unwrap());
    let mut at = 0;
    for trouble in ["executor", "frontend", "stall"] {
        let mut half = patch(&stack, &upload, at, content.slice(at..))
            .begin()
            .await;
        half.send_half().await;
        until("more is on the disk", async || {
            std::fs::metadata(data.path(&part)).unwrap().len() > at as u64
        })
        .await;
        match trouble {
            "executor" => kill_and_restart_executor(&mut stack, &data).await,
            "frontend" => kill_and_restart_frontend(&mut stack).await,
            _ => {}
        }
        let before = std::mem::replace(&mut at, offset(&stack, &upload).await);
        assert!(at > before, "{trouble}");
        assert_eq!(stack.disk().text("a"), "old");
    }
    patch(&stack, &upload, at, content.slice(at..))
        .await
        .holds(204, "");
    assert!(stack.disk().read("a") == content);
    assert_eq!(stack.disk().mode("a"), "0640");
    // For a caller that missed the last answer.
    assert_eq!(offset(&stack, &upload).await, content.len());
}

#[tokio::test]
async fn an_upload_stored_in_format_1_resumes() {
    const ID: &str = "7b0c2f0e-5d0a-4c57-9f3e-2a6f1d8e4b11";
    // The path is /proc/self/cwd/a, and the mode 600.
    const RECORD: &str = r#"{"format":1,"length":11,"metadata":"path L3Byb2Mvc2VsZi9jd2QvYQ==,mode NjAw","is_committing":false}"#;
    let data = Folder::empty();
    data.write(&format!("resumable/{ID}.json"), RECORD);
    data.write(&format!("resumable/{ID}.part"), "hello ");
    let stack = Stack::with_executor(|program, workspace| {
        program
            .args(&["--data-dir", data.root()])
            .after(&format!("cd '{}'", workspace.root()))
    })
    .await;
    let upload = format!("/api/agent/{}/files/uploads/{ID}", stack.id);
    assert_eq!(offset(&stack, &upload).await, 6);
    patch(&stack, &upload, 6, "world").await.holds(204, "");
    assert_eq!(
        [stack.disk().text("a"), stack.disk().mode("a")],
        ["hello world", "0600"]
    );

    data.write(
        &format!("resumable/{ID}.json"),
        RECORD.replace(":1,", ":3,"),
    );
    assert!(
        tus(&stack, Method::GET, &upload)
            .await
            .error(500, "io_error")
            .contains("newer")
    );
}

#[tokio::test]
#[ignore = "needs unshare and mount"]
async fn a_target_on_another_file_system_is_whole_or_untouched() {
    let data = Folder::empty();
    let stack = Stack::with_small_disk(&["--data-dir", data.root()]).await;
    let (path, content) = (stack.path("d/a"), noise(MB / 2));
    let upload = create(&stack, content.len(), &[("path", &path)]).await;
    patch(&stack, &upload, 0, content.clone())
        .await
        .holds(204, "");
    assert!(!data.files().iter().any(|name| name.ends_with(".part")));
    let upload = create(&stack, 2 * MB, &[("path", &path)]).await;
    patch(&stack, &upload, 0, noise(2 * MB))
        .await
        .error(500, "no_space");
    stack.download(&path).await.holds(200, content);
}

#[tokio::test]
#[ignore = "needs unshare"]
async fn a_commit_that_failed_is_tried_again_by_the_next_request() {
    let stack = Stack::unprivileged().await;
    stack.disk().directory("d");
    let upload = create(&stack, 3, &[("path", &stack.path("d/a")), ("mode", "444")]).await;
    stack.disk().chmod("d", 0o555);
    patch(&stack, &upload, 0, "new")
        .await
        .error(500, "permission_denied");
    stack.disk().chmod("d", 0o755);
    assert_eq!(offset(&stack, &upload).await, 3);
    assert_eq!(stack.disk().text("d/a"), "new");
}

#[tokio::test]
async fn a_wrong_digest_or_a_termination_changes_nothing() {
    let data = Folder::empty();
    let stack = keeping_data_in(&data, &[]).await;
    let path = stack.disk().write("a", "old");
    let wrong = create(&stack, 3, &[("path", &path), ("sha256", &sha256("other"))]).await;
    patch(&stack, &wrong, 0, "new")
        .await
        .error(400, "digest_mismatch");
    let unwanted = create(&stack, 3, &[("path", &path)]).await;
    tus(&stack, Method::DELETE, &unwanted).await.holds(204, "");
    for upload in [wrong, unwanted] {
        patch(&stack, &upload, 0, "new")
            .await
            .error(404, "upload_not_found");
    }
    assert_eq!(stack.disk().text("a"), "old");
    assert_eq!(data.files(), [NO_UPLOADS]);
}

#[tokio::test]
async fn an_expired_upload_is_removed_and_changes_nothing() {
    let data = Folder::empty();
    let stack = keeping_data_in(&data, &["--resumable-ttl=5s"]).await;
    let path = stack.disk().write("a", "old");
    let upload = create(&stack, 3, &[("path", &path)]).await;
    until("the upload is removed", async || {
        data.files() == [NO_UPLOADS]
    })
    .await;
    patch(&stack, &upload, 0, "new")
        .await
        .error(404, "upload_not_found");
    assert_eq!(stack.disk().text("a"), "old");
}

#[tokio::test]
async fn requests_that_break_the_protocol_are_refused() {
    let stack = Stack::with(&[], &["--max-resumable-size=1MB"]).await;
    let path = stack.path("a");
    let to_path = [("path", &*path)];
    let options = stack.call(Method::OPTIONS, "/files/uploads").await;
    assert_eq!(options.header("tus-max-size"), Some("1048576"));
    stack
        .call(Method::POST, "/files/uploads")
        .await
        .error(412, "wrong_tus_version");
    creation(&stack, MB + 1, &to_path)
        .await
        .error(413, "too_large");
    creation(&stack, 1, &[]).await.error(400, "invalid_path");
    creation(&stack, 1, &[("path", stack.disk().root())])
        .await
        .error(500, "is_directory");
    creation(&stack, 1, &to_path)
        .header("if-none-match", "*")
        .await
        .error(400, "invalid_parameter");

    let upload = create(&stack, MB, &to_path).await;
    patch(&stack, &upload, 1, "x")
        .await
        .error(409, "offset_mismatch");
    tus(&stack, Method::PATCH, &upload)
        .await
        .error(415, "wrong_content_type");
    patch(&stack, &upload, 0, noise(MB + 1))
        .chunked()
        .await
        .error(413, "too_large");
    assert_eq!(offset(&stack, &upload).await, 0);
    assert!(!stack.disk().has("a"));

    create(&stack, 0, &to_path).await;
    assert_eq!(stack.disk().text("a"), "");
}

//! Towline's own files in a workspace that is a git repository.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Folder, MB, Program, Stack, noise, until};

use super::resumable::{create, patch};

/// Runs git on `folder` alone, with none of the developer's settings.
pub(super) async fn git(folder: &Folder, words: &[&str]) -> String {
    Program::system("git")
        .env("GIT_DIR", folder.path(".git"))
        .env("GIT_WORK_TREE", folder.root())
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .args(&["-C", folder.root(), "-c", "core.excludesFile=/dev/null"])
        .args(words)
        .output()
        .await
}

pub(super) async fn untracked(folder: &Folder) -> String {
    git(folder, &["status", "--porcelain", "--untracked-files=all"]).await
}

pub(super) async fn converse(stack: &Stack, attachment: &str) -> Value {
    let files = json!([{"name": attachment, "data": "eA=="}]);
    let input = json!({"prompt": "hi", "session_id": "s", "files": files});
    stack.input(input).await.ok()
}

#[tokio::test]
#[ignore = "needs git"]
async fn git_neither_shows_nor_cleans_them_even_after_they_are_made_again() {
    let stack = Stack::with_agent("cat").await;
    let disk = stack.disk();
    git(disk, &["init", "-q"]).await;
    for _ in 0..2 {
        let upload = create(&stack, 6, &[("path", &stack.path("a"))]).await;
        patch(&stack, &upload, 0, "res").await.holds(204, "");
        assert_eq!(untracked(disk).await, "");
        let answer = converse(&stack, ".gitignore").await;
        assert_eq!(answer["files"][0]["name"], ".gitignore-2");
        disk.write(".co/host.yaml", "");
        assert_eq!(untracked(disk).await, "?? .co/host.yaml\n");

        git(disk, &["clean", "-fd"]).await;
        stack.call(Method::GET, "/sessions/s").await.ok();
        assert_eq!(disk.text(".co/uploads/.gitignore-2"), "x");
        patch(&stack, &upload, 3, "ume").await.holds(204, "");
        assert_eq!(untracked(disk).await, "?? a\n");

        git(disk, &["clean", "-fdx"]).await;
        assert!(!disk.has(".co"));
    }
    converse(&stack, "a").await;
    assert_eq!(untracked(disk).await, "");
}

#[tokio::test]
#[ignore = "needs git"]
async fn a_data_directory_of_the_users_choice_hides_only_what_is_towlines() {
    let stack = Stack::with_executor(|program, workspace| {
        program.args(&["--agent=cat", "--data-dir", &workspace.path("data")])
    })
    .await;
    git(stack.disk(), &["init", "-q"]).await;
    let mine = stack.disk().write("data/mine", "");
    converse(&stack, "a").await;
    create(&stack, 1, &[("path", &mine)]).await;
    assert_eq!(untracked(stack.disk()).await, "?? data/mine\n");
}

#[tokio::test]
async fn the_sweepers_leave_the_ignore_files() {
    let flags = [
        "--agent=cat",
        "--upload-ttl=1s",
        "--resumable-ttl=1s",
        "--max-sessions=1",
    ];
    let stack = Stack::with(&[], &flags).await;
    converse(&stack, "a").await;
    stack.input(json!({"prompt": "another"})).await.ok();
    create(&stack, 1, &[("path", &stack.path("b"))]).await;
    let kept = [".co/towline/.gitignore", ".co/uploads/.gitignore"];
    until("only a session and the ignore files are left", async || {
        let mut files = stack.disk().files();
        let count = files.len();
        files.retain(|name| !name.ends_with(".session"));
        files == kept && count == 3
    })
    .await;
}

#[tokio::test]
#[ignore = "needs git, unshare and mount"]
async fn an_upload_that_needs_a_name_on_its_way_does_not_show() {
    // Without /proc, a file that has no name cannot be given one.
    let mut stack = Stack::with_executor(|program, _| {
        let program = program.after("mount -t tmpfs none /proc");
        program.under(&["unshare", "--map-root-user", "--mount"])
    })
    .await;
    git(stack.disk(), &["init", "-q"]).await;
    let is_staged = |stack: &Stack| {
        let files = stack.disk().files();
        files.iter().any(|name| name.starts_with(".towline-"))
    };
    let mut upload = stack
        .half_of(stack.put(&stack.path("a"), noise(4 * MB)))
        .await;
    assert!(is_staged(&stack));
    assert_eq!(untracked(stack.disk()).await, "");
    git(stack.disk(), &["clean", "-fd"]).await;
    upload.finish().await.ok();
    assert!(!is_staged(&stack));

    let _upload = stack
        .half_of(stack.put(&stack.path("b"), noise(4 * MB)))
        .await;
    stack.executor.process.kill().await;
    assert_eq!(untracked(stack.disk()).await, "?? a\n");
}

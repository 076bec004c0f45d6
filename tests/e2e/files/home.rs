//! `~` in a path.

use towline_tests::{Folder, Stack};

use super::call;
use super::resumable::{create, patch};

async fn at_home() -> (Stack, Folder) {
    let home = Folder::empty();
    let setting = format!("HOME={}", home.root());
    let stack = Stack::with_executor(|program, _| program.under(&["env", &setting])).await;
    (stack, home)
}

#[tokio::test]
async fn every_file_route_expands_a_leading_tilde() {
    let (stack, home) = at_home().await;
    let on = |route, path| call(&stack, route, path);
    for upload in stack.uploads("~/a/notes.txt", "x") {
        assert_eq!(upload.await.ok()["path"], home.path("a/notes.txt"));
    }
    let upload = create(&stack, 1, &[("path", "~//a/resumed")]).await;
    assert_eq!(patch(&stack, &upload, 0, "y").await.status, 204);
    stack.download("~/a/resumed").await.holds(200, "y");
    assert_eq!(stack.list("~").await.ok()["items"][0]["name"], "a");
    assert_eq!(stack.mkdir("~/b").await.ok()["path"], home.path("b"));
    let item = on("GET stat", "~").await.ok()["item"].take();
    assert_eq!(item["path"], home.root());

    let tar = on("GET archive", "~/a").await.body;
    on("PUT archive", "~/b").body(tar).await.ok();
    let moved = on("POST move", "~/b/resumed").query("to", "~/moved");
    moved.await.ok();
    let chmod = on("POST chmod", "~/moved").query("mode", "600");
    chmod.await.ok();
    let mut changes = on("GET watch", "~/a").events().await;
    on("POST remove", "~/a/resumed").await.ok();
    assert_eq!(
        changes.next().await.unwrap()["path"],
        home.path("a/resumed")
    );

    for whole in ["~", "~/", "~/."] {
        let remove = on("POST remove", whole).query("recursive", "true");
        remove.await.error(400, "invalid_path");
        let away = on("POST move", whole).query("to", &stack.path("home"));
        away.await.error(400, "invalid_path");
    }

    assert_eq!(home.files(), ["a/notes.txt", "b/notes.txt", "moved"]);
    assert_eq!(home.mode("moved"), "0600");
    assert!(!stack.disk().has("~"));
}

#[tokio::test]
async fn only_a_leading_tilde_is_special() {
    let (stack, home) = at_home().await;
    stack.put(&stack.path("~"), "literal").await.ok();
    assert_eq!(stack.disk().text("~"), "literal");
    stack.put("~/~/a~", "x").await.ok();
    stack.put("~/new/", "x").await.error(500, "is_directory");
    assert_eq!(home.files(), ["~/a~"]);
}

#[tokio::test]
async fn another_users_home_comes_from_the_password_file() {
    let (stack, _home) = at_home().await;
    let passwd = std::fs::read_to_string("/etc/passwd").unwrap();
    let root = passwd.lines().find(|line| line.starts_with("root:"));
    assert_eq!(
        call(&stack, "GET stat", "~root").await.ok()["item"]["path"],
        root.unwrap().split(':').nth(5).unwrap()
    );
    let refusal = stack.put("~nobody-at-all/a", "x").await;
    let message = refusal.error(400, "invalid_path");
    assert!(message.contains("no home for a user"), "{message}");
}

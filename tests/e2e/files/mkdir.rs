//! Making directories.

use serde_json::json;
use towline_tests::Stack;

#[tokio::test]
async fn created_says_whether_the_directory_is_new() {
    let stack = Stack::start().await;
    for (name, recursive) in [("a", "false"), ("b/c/d", "true")] {
        let path = stack.path(name);
        for created in [true, false] {
            let answer = stack.mkdir(&path).query("recursive", recursive).await.ok();
            assert_eq!(
                answer,
                json!({"code": 200, "success": true, "path": path, "created": created})
            );
            assert!(std::fs::metadata(&path).unwrap().is_dir());
        }
    }
}

#[tokio::test]
async fn a_missing_parent_without_recursive_is_400() {
    let stack = Stack::start().await;
    stack
        .mkdir(&stack.path("a/b"))
        .await
        .error(400, "parent_not_found");
    assert!(!stack.disk().has("a"));
}

#[tokio::test]
async fn a_mode_is_set_on_the_target_and_never_on_its_parents() {
    let stack = Stack::with_executor(|executor, _| executor.after("umask 027")).await;
    let mkdir = stack.mkdir(&stack.path("a/b/c")).query("recursive", "true");
    mkdir.query("mode", "3777").await.ok();
    assert_eq!(
        ["a", "a/b", "a/b/c"].map(|name| stack.disk().mode(name)),
        ["0750", "0750", "3777"]
    );
}

#[tokio::test]
async fn an_existing_directory_changes_mode_only_when_one_is_given() {
    let stack = Stack::start().await;
    let path = stack.disk().directory("a");
    stack.disk().chmod("a", 0o2711);
    stack.mkdir(&path).await.ok();
    assert_eq!(stack.disk().mode("a"), "2711");
    assert_eq!(
        stack.mkdir(&path).query("mode", "700").await.ok()["created"],
        false
    );
    assert_eq!(stack.disk().mode("a"), "0700");
}

#[tokio::test]
async fn a_file_in_the_way_is_500() {
    let stack = Stack::start().await;
    let file = stack.disk().write("file", "old");
    stack.disk().chmod("file", 0o644);
    for recursive in ["false", "true"] {
        let mkdir = |path: &str| {
            stack
                .mkdir(path)
                .query("recursive", recursive)
                .query("mode", "700")
        };
        mkdir(&file).await.error(500, "already_exists");
        mkdir(&stack.path("file/below"))
            .await
            .error(500, "not_directory");
    }
    assert_eq!(
        (stack.disk().text("file"), stack.disk().mode("file")),
        ("old".into(), "0644".into())
    );
}

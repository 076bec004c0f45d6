//! stat, remove, move and chmod, and the options that an upload can set for its commit.

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::future::join_all;
use reqwest::Method;
use towline_tests::{Call, MB, Stack, noise};

fn post(stack: &Stack, route: &str, name: &str) -> Call {
    stack
        .call(Method::POST, &format!("/files/{route}"))
        .query("path", &stack.path(name))
}

fn rename(stack: &Stack, from: &str, to: &str) -> Call {
    post(stack, "move", from).query("to", &stack.path(to))
}

pub(crate) fn sha256(content: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, content.as_ref()))
}

#[tokio::test]
async fn stat_shows_what_chmod_sets() {
    let stack = Stack::start().await;
    let stat = |name| {
        stack
            .call(Method::GET, "/files/stat")
            .query("path", &stack.path(name))
    };
    stack.disk().write("d/模型 &.txt", "12345");
    post(&stack, "chmod", "d/模型 &.txt")
        .query("mode", "4750")
        .await
        .ok();
    let item = stat("d/模型 &.txt").await.ok()["item"].take();
    assert_eq!([&item["name"], &item["mode"]], ["模型 &.txt", "4750"]);
    assert_eq!(item["size"], 5);
    assert_eq!(stat("d").await.ok()["item"]["type"], "directory");
    stat("missing").await.error(404, "path_not_found");
    post(&stack, "chmod", "d").await.error(400, "invalid_mode");
    post(&stack, "chmod", "missing")
        .query("mode", "644")
        .await
        .error(404, "path_not_found");
}

#[tokio::test]
async fn remove_needs_the_flag_for_a_tree_and_never_follows_a_link() {
    let stack = Stack::start().await;
    stack.disk().write("kept/a", "");
    stack.disk().link("link", "kept");
    stack.disk().link("tree/link", "../kept");
    post(&stack, "remove", "tree").await.error(409, "not_empty");
    post(&stack, "remove", "tree/..")
        .await
        .error(400, "invalid_path");
    for name in ["tree", "link/"] {
        post(&stack, "remove", name)
            .query("recursive", "true")
            .await
            .ok();
    }
    post(&stack, "remove", "tree")
        .await
        .error(404, "path_not_found");
    assert_eq!(stack.disk().files(), ["kept/a"]);
}

#[tokio::test]
async fn move_replaces_only_when_told_to() {
    let stack = Stack::start().await;
    stack.disk().write("a", "first");
    stack.disk().write("d/b", "second");
    stack.disk().link("link", "d");
    rename(&stack, "a", "d/b")
        .await
        .error(409, "already_exists");
    rename(&stack, "d", "d/e").await.error(400, "invalid_path");
    rename(&stack, "missing", "e")
        .await
        .error(404, "path_not_found");
    assert_eq!(stack.disk().text("d/b"), "second");
    rename(&stack, "a", "d/b")
        .query("overwrite", "true")
        .await
        .ok();
    rename(&stack, "link", "new/link").await.ok();
    assert_eq!(stack.disk().files(), ["d/b", "new/link"]);
    assert_eq!(stack.disk().text("d/b"), "first");
}

#[tokio::test]
#[ignore = "needs unshare and mount"]
async fn a_move_between_mounts_copies_and_never_loses_the_file() {
    let stack = Stack::with_executor(|program, workspace| {
        let (real, bound) = (workspace.directory("real"), workspace.directory("bound"));
        program
            .after(&format!("mount --bind '{real}' '{bound}'"))
            .under(&["unshare", "--map-root-user", "--mount"])
    })
    .await;
    stack.disk().write("a", "content");
    stack.disk().chmod("a", 0o640);
    rename(&stack, "a", "bound/a").await.ok();
    rename(&stack, "real/a", "bound/a")
        .query("overwrite", "true")
        .await
        .ok();
    assert_eq!(stack.disk().files(), ["real/a"]);
    assert_eq!(
        [stack.disk().text("real/a"), stack.disk().mode("real/a")],
        ["content", "0640"]
    );
}

#[tokio::test]
async fn of_16_racing_uploads_exactly_one_wins() {
    let stack = Stack::start().await;
    let path = stack.path("a");
    let mut condition = ("if-none-match", "*".to_owned());
    for _ in 0..4 {
        let mut racers = Vec::new();
        for number in 0..16 {
            let upload = stack.put(&path, format!("{number:08}"));
            let mut racer = upload.header(condition.0, &condition.1).begin().await;
            racer.send_half().await;
            racers.push(racer);
        }
        let replies = join_all(racers.iter_mut().map(|racer| racer.finish())).await;
        let (won, lost): (Vec<_>, Vec<_>) = replies
            .iter()
            .enumerate()
            .partition(|(_, reply)| reply.status == 200);
        assert_eq!(won.len(), 1);
        for (_, reply) in lost {
            reply.error(412, "precondition_failed");
        }
        let (number, winner) = won[0];
        assert_eq!(stack.disk().text("a"), format!("{number:08}"));
        assert_eq!(
            stack.head(&path).await.header("etag"),
            winner.header("etag")
        );
        condition = ("if-match", winner.header("etag").unwrap().to_owned());
    }
    assert_eq!(stack.disk().files(), ["a"]);
}

#[tokio::test]
async fn a_condition_is_checked_again_at_the_commit() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", "old");
    let head = stack.head(&path).await;
    let upload = stack
        .upload(&path, noise(4 * MB))
        .header("if-match", head.header("etag").unwrap());
    let mut upload = stack.half_of(upload).await;
    stack.disk().write("a", "changed");
    upload.finish().await.error(412, "precondition_failed");
    assert_eq!(stack.disk().text("a"), "changed");
}

#[tokio::test]
async fn a_wrong_digest_changes_nothing() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", "old");
    for upload in stack.uploads(&path, "new") {
        upload
            .query("sha256", &sha256("other"))
            .await
            .error(400, "digest_mismatch");
    }
    stack
        .put(&path, "new")
        .query("sha256", "abc")
        .await
        .error(400, "invalid_parameter");
    assert_eq!(stack.disk().files(), ["a"]);
    assert_eq!(stack.disk().text("a"), "old");
    stack
        .put(&path, "new")
        .query("sha256", &sha256("new").to_uppercase())
        .await
        .ok();
    assert_eq!(stack.disk().text("a"), "new");
}

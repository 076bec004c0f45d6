//! Uploads that write the existing file itself.

use std::os::unix::fs::MetadataExt;

use futures_util::future::join_all;
use towline_tests::{MB, Stack, multipart, noise};

use super::manage::sha256;
use super::resumable::{create, creation, offset, patch};

/// With `host` mounted at `d/mounted`, after which `then` is run in the workspace.
async fn with_bind_mount(then: &str) -> Stack {
    Stack::with_executor(|program, workspace| {
        workspace.write("host", "the old content");
        workspace.write("d/mounted", "");
        let root = workspace.root();
        program
            .after(&format!(
                "cd '{root}' && {then} && mount --bind host d/mounted"
            ))
            .under(&["unshare", "--map-root-user", "--mount"])
    })
    .await
}

#[tokio::test]
#[ignore = "needs unshare and mount"]
async fn a_bind_mounted_file_takes_every_kind_of_upload_in_place() {
    for then in ["true", "mount --bind d d && mount -o remount,bind,ro d"] {
        let stack = with_bind_mount(then).await;
        let path = stack.path("d/mounted");
        let resumable = creation(&stack, 3, &[("path", &path)]);
        for upload in stack.uploads(&path, "new").into_iter().chain([resumable]) {
            let message = upload.await.error(500, "busy");
            assert!(message.contains("in_place=true"), "{message}");
        }
        for (index, content) in [noise(MB), "short".into()].into_iter().enumerate() {
            let upload = stack.uploads(&path, content.clone()).into_iter().nth(index);
            let answer = upload.unwrap().query("in_place", "true").await.ok();
            assert_eq!(answer["size"], content.len());
            assert!(stack.disk().read("host") == content);
        }
        let upload = create(&stack, 6, &[("path", &path), ("in_place", "true")]).await;
        patch(&stack, &upload, 0, "res").await.holds(204, "");
        assert_eq!(stack.disk().text("host"), "short");
        patch(&stack, &upload, 3, "ume").await.holds(204, "");
        assert_eq!(stack.disk().text("host"), "resume");

        // Asking again does not copy it again.
        stack.disk().write("host", "edited");
        assert_eq!(offset(&stack, &upload).await, 6);
        assert_eq!(stack.disk().text("host"), "edited");
    }
}

#[tokio::test]
async fn the_file_keeps_its_inode_and_permissions() {
    let stack = Stack::start().await;
    let (disk, path) = (stack.disk(), stack.path("a"));
    let in_place = |content| stack.put(&path, content).query("in_place", "true");
    in_place("a file that is new").await.ok();
    std::fs::hard_link(&path, disk.path("b")).unwrap();
    disk.chmod("a", 0o4750);
    let reply = in_place("kept").await;
    assert_eq!(reply.header("etag"), stack.head(&path).await.header("etag"));
    assert_eq!([disk.text("b"), disk.mode("b")], ["kept", "0750"]);

    let fields: [(&str, &[u8]); 3] = [("in_place", b"true"), ("mode", b"2640"), ("file", b"")];
    let form = stack.upload_form(multipart(&fields));
    form.query("path", &disk.link("link", "a")).await.ok();
    assert_eq!([disk.text("b"), disk.mode("b")], ["", "2640"]);
    assert_eq!(std::fs::metadata(&path).unwrap().nlink(), 2);
    assert_eq!(disk.files(), ["a", "b", "link"]);
}

#[tokio::test]
async fn nothing_is_written_until_the_content_is_whole_and_checked() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", "old");
    let in_place = |content| stack.put(&path, content).query("in_place", "true");
    let wrong = in_place(noise(MB)).query("sha256", &sha256("other"));
    wrong.await.error(400, "digest_mismatch");
    let stale = in_place(noise(MB)).header("if-match", "\"other\"");
    stale.await.error(412, "precondition_failed");
    drop(stack.half_of(in_place(noise(4 * MB))).await);
    stack.executor.closes_its_files().await;
    let unclear = creation(&stack, 0, &[("path", &path), ("in_place", "")]);
    unclear.await.error(400, "invalid_parameter");
    assert_eq!(stack.disk().text("a"), "old");
    assert_eq!(stack.disk().files(), ["a"]);
}

#[tokio::test]
async fn racing_uploads_do_not_mix() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", "old");
    let contents: Vec<_> = (0..8).map(|n| noise(MB + n)).collect();
    let uploads = contents.iter().map(|content| {
        let upload = stack.put(&path, content.clone()).query("in_place", "true");
        async { upload.await.ok() }
    });
    join_all(uploads).await;
    assert!(contents.contains(&stack.disk().read("a").into()));
}

#[tokio::test]
#[ignore = "needs unshare and mount"]
async fn a_disk_without_room_for_the_copy_keeps_the_old_content() {
    let stack = Stack::with_small_disk(&[]).await;
    let path = stack.path("a");
    stack.put(&path, "old").await.ok();
    let upload = stack
        .put(&path, noise(MB * 3 / 4))
        .query("in_place", "true");
    upload.await.error(500, "no_space");
    stack.download(&path).await.holds(200, "old");
}

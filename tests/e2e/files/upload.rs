//! What an upload writes, and what it refuses.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, chown};

use serde_json::json;
use towline_tests::{MB, Stack, multipart, noise};

#[tokio::test]
async fn a_file_goes_up_and_comes_down_byte_for_byte() {
    let stack = Stack::start().await;
    for size in [0, 1, 256 * 1024, 3 * MB + 1] {
        let content = noise(size);
        let path = stack.path("data.bin");
        for upload in stack.uploads(&path, content.clone()) {
            stack.disk().write("data.bin", "old");
            let expected = json!({"code": 200, "success": true, "path": path, "size": size});
            assert_eq!(upload.await.ok(), expected);
            assert!(stack.disk().read("data.bin") == content);
            stack.download(&path).await.holds(200, &content);
        }
    }
    assert_eq!(stack.disk().files(), ["data.bin"]);
}

#[tokio::test]
async fn a_body_of_unknown_length_is_taken() {
    let stack = Stack::start().await;
    let content = noise(MB);
    for upload in stack.uploads(&stack.path("a"), content.clone()) {
        assert_eq!(upload.chunked().await.ok()["size"], MB);
        assert!(stack.disk().read("a") == content);
    }
}

#[tokio::test]
async fn any_name_that_the_disk_takes_survives_the_trip() {
    let stack = Stack::start().await;
    let longest = "n".repeat(255);
    for name in [
        "a b+c%20&d=e#?.txt",
        "résumé 报告.pdf",
        "\"quoted\"\\",
        "two\nlines",
        " ",
        &longest,
    ] {
        for upload in stack.uploads(&stack.path(name), "content") {
            assert_eq!(upload.await.ok()["path"], stack.path(name));
            assert_eq!(stack.disk().files(), [name]);
            stack
                .download(&stack.path(name))
                .await
                .holds(200, "content");
            fs::remove_file(stack.path(name)).unwrap();
        }
    }
}

#[tokio::test]
async fn missing_parents_are_created() {
    let stack = Stack::start().await;
    stack.upload(&stack.path("a/b/c"), "1").await.ok();
    stack.put(&stack.path("d/e/f"), "2").await.ok();
    assert_eq!(stack.disk().files(), ["a/b/c", "d/e/f"]);
}

#[tokio::test]
async fn a_mode_is_set_exactly_whatever_the_umask() {
    let stack = Stack::with_executor(|executor, _| executor.after("umask 077")).await;
    let path = stack.path("a");
    for mode in ["644", "0777", "000", "4755", "2750", "1666", "7777"] {
        let in_form = multipart(&[
            ("path", path.as_bytes()),
            ("mode", mode.as_bytes()),
            ("file", b"x"),
        ]);
        for upload in [
            stack.upload_form(in_form),
            stack.upload(&path, "x").query("mode", mode),
            stack.put(&path, "x").query("mode", mode),
        ] {
            upload.await.ok();
            assert_eq!(stack.disk().mode("a"), format!("{mode:0>4}"));
            fs::remove_file(&path).unwrap();
        }
    }
}

#[tokio::test]
async fn without_a_mode_a_new_file_follows_the_umask() {
    let stack = Stack::with_executor(|executor, _| executor.after("umask 027")).await;
    stack.upload(&stack.path("absent"), "x").await.ok();
    stack
        .put(&stack.path("empty"), "x")
        .query("mode", "")
        .await
        .ok();
    let path = stack.path("empty-field");
    let form = multipart(&[("path", path.as_bytes()), ("mode", b""), ("file", b"x")]);
    stack.upload_form(form).await.ok();
    for name in ["absent", "empty", "empty-field"] {
        assert_eq!(stack.disk().mode(name), "0640", "{name}");
    }
}

#[tokio::test]
async fn without_a_mode_a_replaced_file_keeps_its_permissions_less_the_special_bits() {
    let stack = Stack::start().await;
    let path = stack.disk().write("tool", "old");
    for upload in stack.uploads(&path, "new") {
        stack.disk().chmod("tool", 0o6773);
        upload.await.ok();
        assert_eq!(stack.disk().mode("tool"), "0773");
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_replaced_file_keeps_its_owner() {
    let stack = Stack::start().await;
    let path = stack.disk().write("theirs", "old");
    chown(&path, Some(1234), Some(5678)).unwrap();
    stack.upload(&path, "new").await.ok();
    let metadata = fs::metadata(&path).unwrap();
    assert_eq!((metadata.uid(), metadata.gid()), (1234, 5678));
    assert_eq!(stack.disk().text("theirs"), "new");
}

#[tokio::test]
async fn a_link_is_written_through_and_stays_a_link() {
    let stack = Stack::start().await;
    stack.disk().write("real/present", "old");
    for target in ["real/present", "real/absent"] {
        let link = stack.disk().link("link", target);
        assert_eq!(
            stack.upload(&link, "new").await.ok()["path"],
            stack.path(target)
        );
        assert_eq!(stack.disk().text(target), "new");
        assert_eq!(fs::read_link(&link).unwrap().to_str(), Some(target));
        fs::remove_file(link).unwrap();
    }
}

#[tokio::test]
async fn a_loop_of_links_is_an_error() {
    let stack = Stack::start().await;
    let link = stack.disk().link("loop", "loop");
    stack.upload(&link, "x").await.error(500, "link_loop");
}

#[tokio::test]
async fn a_reader_sees_the_old_file_until_the_new_one_is_whole() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", "old");
    let mut reader = fs::File::open(&path).unwrap();
    let content = noise(4 * MB);

    let mut upload = stack.half_of(stack.upload(&path, &content)).await;
    stack.download(&path).await.holds(200, "old");
    upload.finish().await.ok();

    stack.download(&path).await.holds(200, &content);
    let mut seen = String::new();
    reader.read_to_string(&mut seen).unwrap();
    assert_eq!(seen, "old");
}

#[tokio::test]
async fn of_racing_uploads_one_is_left_whole() {
    let stack = Stack::start().await;
    let contents: Vec<_> = (0..8).map(|_| noise(MB)).collect();
    let put =
        async |content: &bytes::Bytes| stack.put(&stack.path("new/a"), content.clone()).await.ok();
    futures_util::future::join_all(contents.iter().map(put)).await;
    assert!(contents.contains(&stack.disk().read("new/a").into()));
    assert_eq!(stack.disk().files(), ["new/a"]);
}

#[tokio::test]
async fn a_path_that_is_empty_relative_or_holds_a_nul_is_400_on_every_route() {
    let stack = Stack::start().await;
    for path in ["", "a.txt", "./a.txt", "./~/a.txt", &stack.path("a\0b")] {
        let [upload, put] = stack.uploads(path, "x");
        for call in [
            upload,
            put,
            stack.download(path),
            stack.list(path),
            stack.mkdir(path),
        ] {
            let message = call.await.error(400, "invalid_path");
            assert!(message.contains("path"), "{message}");
        }
    }
    assert!(stack.disk().files().is_empty());
}

#[tokio::test]
async fn a_bad_mode_is_400() {
    let stack = Stack::start().await;
    let path = stack.path("a");
    for mode in ["64", "00644", "648", "rw-", "+644", "-644", "0o644", "64 4"] {
        let in_form = multipart(&[
            ("path", path.as_bytes()),
            ("mode", mode.as_bytes()),
            ("file", b"x"),
        ]);
        for call in [
            stack.upload_form(in_form),
            stack.upload(&path, "x").query("mode", mode),
            stack.put(&path, "x").query("mode", mode),
            stack.mkdir(&path).query("mode", mode),
        ] {
            let message = call.await.error(400, "invalid_mode");
            assert!(message.contains("mode"), "{message}");
        }
    }
    assert!(!stack.disk().has("a"));
}

#[tokio::test]
async fn a_form_needs_path_and_then_file() {
    let stack = Stack::start().await;
    let path = stack.path("a");
    let (path, file) = (("path", path.as_bytes()), ("file", &b"x"[..]));
    for (fields, reason, lacking) in [
        (&[file][..], "invalid_path", "path"),
        (&[file, path], "invalid_path", "path"),
        (&[path], "missing_file", "file"),
    ] {
        let message = stack
            .upload_form(multipart(fields))
            .await
            .error(400, reason);
        assert!(message.contains(lacking), "{message}");
    }
    assert!(stack.disk().files().is_empty());
}

#[tokio::test]
async fn broken_multipart_is_400_and_keeps_the_old_file() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", "old");
    let whole = multipart(&[("path", path.as_bytes()), ("file", &noise(MB))]);
    let without_closing_boundary = whole.slice(..whole.len() - 100);
    let without_final_dashes = whole.slice(..whole.len() - "--\r\n".len());
    for body in [
        without_closing_boundary,
        without_final_dashes,
        "no form".into(),
        "".into(),
    ] {
        stack
            .upload_form(body)
            .await
            .error(400, "invalid_multipart");
    }
    let not_a_form = stack
        .call(reqwest::Method::POST, "/files/upload")
        .json(json!({"path": path}));
    not_a_form.await.error(400, "invalid_multipart");
    assert_eq!(stack.disk().files(), ["a"]);
    assert_eq!(stack.disk().text("a"), "old");
}

#[tokio::test]
async fn a_device_fifo_or_socket_is_400_in_both_directions() {
    let stack = Stack::start().await;
    // No file can be made beside this device, so a faulty executor could not replace it.
    let device = "/dev/pts/ptmx".to_owned();
    for path in [
        device,
        stack.disk().fifo("fifo"),
        stack.disk().socket("socket"),
    ] {
        let [upload, put] = stack.uploads(&path, "x");
        for call in [upload, put, stack.download(&path)] {
            call.await.error(400, "not_regular_file");
        }
        assert!(!fs::metadata(&path).unwrap().is_file());
    }
}

#[tokio::test]
async fn a_directory_as_the_target_is_500() {
    let stack = Stack::start().await;
    stack.disk().write("docs/kept", "old");
    for upload in stack.uploads(&stack.path("docs"), "x") {
        upload.await.error(500, "is_directory");
    }
    assert_eq!(stack.disk().files(), ["docs/kept"]);
}

#[tokio::test]
async fn a_file_in_place_of_a_parent_is_500() {
    let stack = Stack::start().await;
    stack.disk().write("a", "old");
    stack
        .upload(&stack.path("a/b"), "x")
        .await
        .error(500, "not_directory");
    assert_eq!(stack.disk().text("a"), "old");
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn what_the_executors_user_may_not_touch_is_500() {
    let stack = Stack::unprivileged().await;
    let secret = stack.disk().write("secret", "x");
    stack.disk().chmod("secret", 0);
    stack.disk().directory("sealed");
    stack.disk().chmod("sealed", 0o555);
    let inside = stack.path("sealed/a");
    for call in [
        stack.upload(&inside, "x"),
        stack.mkdir(&inside),
        stack.download(&secret),
    ] {
        call.await.error(500, "permission_denied");
    }
}

//! A header that changes what a request means is honoured or refused.

use aws_lc_rs::digest::{Algorithm, SHA256, SHA512, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Method;
use towline_tests::{Folder, Program, Stack, multipart, noise};

use super::resumable::{create, creation, offset, patch};
use super::{call, curl};

const DATE: &str = "Sun, 06 Nov 1994 08:49:37 GMT";

pub(super) async fn curl_cannot_write_part_of_a_file(stack: &Stack) {
    let (local, content) = (Folder::empty(), noise(100_000));
    let (source, path) = (local.write("a", &content), stack.disk().write("a", "old"));
    let upload = || call(stack, "PUT upload", &path);
    let (status, said) = curl(stack, upload(), &["-C", "60000", "-T", &source]).await;
    assert!(status == 400 && said.contains("content-range"), "{said}");
    let (status, said) = curl(stack, upload(), &["-r", "0-9", "-T", &source]).await;
    assert!(status == 400 && said.contains("content-range"), "{said}");
    assert_eq!(stack.disk().text("a"), "old");

    // This names a range too, but it is all of the file.
    let (status, said) = curl(stack, upload(), &["-C", "-", "-T", &source]).await;
    assert_eq!(status, 200, "{said}");
    assert!(stack.disk().read("a") == content);
}

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_resuming_an_upload_is_refused() {
    curl_cannot_write_part_of_a_file(&Stack::start().await).await;
}

pub(super) async fn writes_refuse_what_they_cannot_honour(stack: &Stack) {
    let (path, new) = (stack.disk().write("a", "old"), stack.path("new"));
    let mode = stack.disk().mode("a");
    let resumable = create(stack, 3, &[("path", &path)]).await;
    let with_content = || {
        let [form, put] = stack.uploads(&path, "new");
        let post = call(stack, "POST upload", &path).body("new");
        let archive = call(stack, "PUT archive", &new).body(vec![0; 1024]);
        [form, put, post, archive, patch(stack, &resumable, 0, "new")]
    };
    let without = || {
        [
            stack.mkdir(&new),
            call(stack, "POST remove", &path),
            call(stack, "POST move", &path).query("to", &new),
            call(stack, "POST chmod", &path).query("mode", "711"),
            creation(stack, 0, &[("path", &path)]),
        ]
    };
    let refuses = async |call: towline_tests::Call, name: &str, value: &str| {
        let (status, reason) = match name {
            "content-encoding" => (415, "unsupported_encoding"),
            "expect" => (417, "expectation_failed"),
            _ => (400, "invalid_parameter"),
        };
        let message = call.header(name, value).await.error(status, reason);
        assert!(message.contains(name), "{message}");
    };
    for (name, value) in [
        ("content-range", "bytes 3-5/6"),
        ("content-range", "bytes 0-2/6"),
        ("range", "bytes=3-"),
        ("if-range", DATE),
        ("if-modified-since", DATE),
        ("expect", "something-else"),
        ("x-http-method", "DELETE"),
        ("x-method-override", "GET"),
        ("upload-concat", "partial"),
    ] {
        for call in with_content().into_iter().chain(without()) {
            refuses(call, name, value).await;
        }
    }
    for (name, value) in [
        ("content-encoding", "br"),
        ("content-md5", "IrBF1v1hHq9b0Ck9c6qXhA=="),
        ("upload-checksum", "sha1 Kq5sNclPz7QV2+lfQIuc6R7oRu0="),
    ] {
        for call in with_content() {
            refuses(call, name, value).await;
        }
    }
    for (name, value) in [
        ("if-match", "\"other\""),
        ("if-none-match", "*"),
        ("if-unmodified-since", DATE),
    ] {
        for call in with_content().into_iter().skip(3).chain(without()) {
            refuses(call, name, value).await;
        }
    }
    for call in with_content().into_iter().take(4).chain(without()) {
        refuses(call, "x-http-method-override", "DELETE").await;
    }
    for call in with_content().into_iter().skip(3) {
        refuses(call, "content-digest", "sha-256=:AAAA:").await;
    }
    refuses(stack.put(&path, "new"), "upload-offset", "3").await;

    assert_eq!(offset(stack, &resumable).await, 0);
    assert_eq!(
        [stack.disk().text("a"), stack.disk().mode("a")],
        ["old", &mode]
    );
    assert!(!stack.disk().has("new"));
}

#[tokio::test]
async fn a_write_with_a_header_that_it_cannot_honour_changes_nothing() {
    writes_refuse_what_they_cannot_honour(&Stack::start().await).await;
}

#[tokio::test]
async fn an_answer_without_validators_is_sent_whole_or_refused() {
    let stack = Stack::start().await;
    let path = stack.disk().directory("d");
    for route in ["GET list", "GET stat", "GET archive", "GET watch"] {
        for (name, value, status) in [
            ("range", "bytes=3-", 400),
            ("if-match", "\"a\"", 400),
            ("if-unmodified-since", DATE, 400),
            ("x-http-method-override", "DELETE", 400),
            ("range", "bytes=0-", 200),
            ("if-none-match", "\"a\"", 200),
            ("if-modified-since", DATE, 200),
            ("x-http-method-override", "get", 200),
        ] {
            let answer = call(&stack, route, &path).header(name, value).stream();
            assert_eq!(answer.await.status(), status, "{route} {name}: {value}");
        }
    }
}

#[tokio::test]
#[ignore = "needs curl, tar and gzip"]
async fn gzip_is_undone_only_for_an_archive() {
    let (stack, local) = (Stack::start().await, Folder::empty());
    local.write("a", "packed");
    let tar = local.path("a.tgz");
    let pack = Program::system("tar").args(&["-C", local.root(), "-czf", &tar, "a"]);
    pack.output().await;
    let send = async |route, header| {
        let call = call(&stack, route, &stack.path("d"));
        curl(&stack, call, &["-H", header, "-T", &tar]).await.0
    };
    assert_eq!(send("PUT upload", "Content-Encoding: gzip").await, 415);
    let coded = "Transfer-Encoding: gzip, chunked";
    assert_eq!(send("PUT upload", coded).await, 400);
    assert_eq!(send("PUT archive", "Content-Encoding: gzip").await, 200);
    assert_eq!(stack.disk().text("d/a"), "packed");
}

#[tokio::test]
#[ignore = "needs curl"]
async fn a_part_in_base64_is_refused() {
    let (stack, local) = (Stack::start().await, Folder::empty());
    let file = local.write("a", "content");
    for (encoder, expected) in [("base64", 400), ("binary", 200)] {
        let form = call(&stack, "POST upload", &stack.path(encoder));
        let field = format!("file=@{file};encoder={encoder}");
        assert_eq!(curl(&stack, form, &["-F", &field]).await.0, expected);
    }
    assert_eq!(stack.disk().files(), ["binary"]);
}

#[tokio::test]
async fn a_digest_header_is_checked_before_the_commit() {
    let stack = Stack::start().await;
    let of = |algorithm: &'static Algorithm| STANDARD.encode(digest(algorithm, b"new"));
    for (name, value) in [
        ("content-digest", format!("sha-256=:{}:", of(&SHA256))),
        (
            "repr-digest",
            format!("md5=:AAAA:, sha-512=:{}:", of(&SHA512)),
        ),
        ("digest", format!("SHA-256={}", of(&SHA256))),
    ] {
        let path = stack.disk().write("a", "old");
        let put = |content| stack.put(&path, content);
        let damaged = put("now").header(name, &value);
        damaged.await.error(400, "digest_mismatch");
        let unknown = put("new").header(name, "md5=:AAAA:");
        unknown.await.error(400, "invalid_parameter");
        let form = stack.upload(&path, "new").header(name, &value);
        form.await.error(400, "invalid_parameter");
        assert_eq!(stack.disk().text("a"), "old");
        put("new").header(name, &value).await.ok();
        assert_eq!(stack.disk().text("a"), "new");
    }
}

pub(super) async fn curl_posts_a_raw_body(stack: &Stack) {
    let (local, content) = (Folder::empty(), noise(100_000));
    let source = format!("@{}", local.write("a", &content));
    let path = stack.path("posted");
    let post = || call(stack, "POST upload", &path).query("mode", "600");
    for header in [
        "X-Nothing: more",
        "Content-Type: application/json",
        "Transfer-Encoding: chunked",
    ] {
        stack.disk().write("posted", "old");
        let (status, said) = curl(stack, post(), &["-H", header, "--data-binary", &source]).await;
        assert_eq!(status, 200, "{said}");
        assert!(stack.disk().read("posted") == content);
    }
    assert_eq!(stack.disk().mode("posted"), "0600");

    assert_eq!(curl(stack, post(), &["-X", "POST"]).await.0, 400);
    let bare = ["-X", "POST", "-H", "Content-Length: 0"];
    assert_eq!(curl(stack, post(), &bare).await.0, 400);
    let form = multipart(&[("file", b"framed")]);
    let put = stack
        .call(Method::PUT, "/files/upload")
        .query("path", &path);
    put.form(form).await.error(415, "wrong_content_type");
    assert!(stack.disk().read("posted") == content);
    assert_eq!(curl(stack, post(), &["--data-binary", ""]).await.0, 200);
    assert_eq!(stack.disk().text("posted"), "");
}

#[tokio::test]
#[ignore = "needs curl"]
async fn a_raw_body_on_post_is_an_upload() {
    curl_posts_a_raw_body(&Stack::start().await).await;
}

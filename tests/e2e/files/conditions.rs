//! Conditions on a file's ETag and date.

use std::time::{Duration, UNIX_EPOCH};

use towline_tests::{Folder, MB, Stack, noise};

use super::{call, curl};

const BEFORE: &str = "Sun, 06 Nov 1994 08:49:36 GMT";
const THEN: &str = "Sun, 06 Nov 1994 08:49:37 GMT";

/// A file that was last changed in the middle of the second [`THEN`].
fn dated(stack: &Stack, content: impl AsRef<[u8]>) -> String {
    let path = stack.disk().write("dated", content);
    let time = UNIX_EPOCH + Duration::from_millis(784_111_777_500);
    let file = std::fs::File::open(&path).unwrap();
    file.set_modified(time).unwrap();
    path
}

pub(super) async fn downloads_honour_each_condition(stack: &Stack) {
    let content = noise(MB);
    let path = dated(stack, &content);
    let head = stack.head(&path).await;
    let etag = head.header("etag").unwrap();
    let (weak, other) = (&*format!("W/{etag}"), "\"other\"");
    let (since, until) = ("if-modified-since", "if-unmodified-since");
    let cases: &[(&[(&str, &str)], u16)] = &[
        (&[("if-match", etag)], 200),
        (&[("if-match", "*")], 200),
        (&[("if-match", other)], 412),
        (&[("if-match", weak)], 412),
        (&[("if-match", other), ("range", "bytes=5-")], 412),
        (&[("if-match", etag), ("range", "bytes=5-")], 206),
        (&[("if-match", other), ("if-none-match", etag)], 412),
        (&[(until, THEN)], 200),
        (&[(until, BEFORE)], 412),
        (&[(until, BEFORE), ("if-match", etag)], 200),
        (&[(until, "yesterday")], 400),
        (&[(since, THEN)], 304),
        (&[(since, "Sunday, 06-Nov-94 08:49:37 GMT")], 304),
        (&[(since, BEFORE)], 200),
        (&[(since, "0")], 200),
        (&[(since, THEN), ("if-none-match", other)], 200),
    ];
    for &(headers, status) in cases {
        let with = |call| {
            let add = |call: towline_tests::Call, &(name, value)| call.header(name, value);
            headers.iter().fold(call, add)
        };
        let reply = with(stack.download(&path)).await;
        assert_eq!(reply.status, status, "{headers:?}");
        match status {
            200 => reply.holds(200, &content),
            304 => assert_eq!(reply.header("etag"), Some(etag)),
            412 => drop(reply.error(412, "precondition_failed")),
            _ => {}
        }
        let expected = if status == 206 { 200 } else { status };
        assert_eq!(with(stack.head(&path)).await.status, expected);
    }
    let without_validators = stack.download("/proc/version").header("if-match", etag);
    without_validators.await.error(412, "precondition_failed");
    let missing = stack.download(&stack.path("absent"));
    missing
        .header("if-match", "*")
        .await
        .error(404, "path_not_found");
}

#[tokio::test]
async fn a_download_honours_each_condition() {
    downloads_honour_each_condition(&Stack::start().await).await;
}

pub(super) async fn curl_fetches_only_what_changed(stack: &Stack) {
    let (local, path) = (Folder::empty(), dated(stack, "first"));
    let (copy, tag) = (local.path("copy"), local.path("tag"));
    let get = async |flags: &[&str]| curl(stack, stack.download(&path), flags).await;
    assert_eq!(get(&["-R", "-o", &copy, "--etag-save", &tag]).await.0, 200);
    let (by_date, by_tag) = (["-z", &copy], ["--etag-compare", &tag]);
    for flags in [by_date, by_tag] {
        assert_eq!(get(&flags).await, (304, String::new()));
    }
    stack.put(&path, "second").await.ok();
    for flags in [by_date, by_tag] {
        assert_eq!(get(&flags).await, (200, "second".to_owned()));
    }
    assert_eq!(get(&["-z", &format!("-{copy}")]).await.0, 412);
}

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_revalidates_by_date_and_by_etag() {
    let stack = Stack::start().await;
    curl_fetches_only_what_changed(&stack).await;

    let (local, path) = (Folder::empty(), dated(&stack, "old"));
    let source = local.write("a", "new");
    for (date, status, content) in [(BEFORE, 412, "old"), (THEN, 200, "new")] {
        let flags = ["-z", &format!("-{date}"), "-T", &source];
        let said = curl(&stack, call(&stack, "PUT upload", &path), &flags).await;
        assert_eq!(said.0, status, "{said:?}");
        assert_eq!(stack.disk().text("dated"), content);
    }
}

#[tokio::test]
async fn an_upload_honours_a_date_and_a_weak_tag() {
    let stack = Stack::start().await;
    let path = dated(&stack, "old");
    let head = stack.head(&path).await;
    let weak = format!("W/{}", head.header("etag").unwrap());
    for (name, value, status) in [
        ("if-unmodified-since", BEFORE, 412),
        ("if-unmodified-since", "yesterday", 400),
        ("if-none-match", &weak, 412),
        ("if-match", &weak, 412),
    ] {
        for upload in stack.uploads(&path, "new") {
            assert_eq!(upload.header(name, value).await.status, status, "{name}");
        }
    }
    assert_eq!(stack.disk().text("dated"), "old");

    let upload = stack.put(&path, noise(4 * MB));
    let mut slow = stack
        .half_of(upload.header("if-unmodified-since", THEN))
        .await;
    stack.disk().write("dated", "edited meanwhile");
    slow.finish().await.error(412, "precondition_failed");
    assert_eq!(stack.disk().text("dated"), "edited meanwhile");
}

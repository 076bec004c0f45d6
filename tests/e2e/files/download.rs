//! Downloads: their headers, ranges and validators.

use towline_tests::{MB, Stack, noise};

async fn with_digits() -> (Stack, String) {
    let stack = Stack::start().await;
    let path = stack.disk().write("digits.html", "0123456789");
    (stack, path)
}

#[tokio::test]
async fn a_download_is_an_attachment_that_no_browser_renders() {
    let (stack, path) = with_digits().await;
    let (get, head) = (stack.download(&path).await, stack.head(&path).await);
    get.holds(200, "0123456789");
    head.holds(200, "");
    for reply in [&get, &head] {
        assert_eq!(
            reply.header("content-type"),
            Some("application/octet-stream")
        );
        assert_eq!(reply.header("accept-ranges"), Some("bytes"));
        assert_eq!(reply.header("content-length"), Some("10"));
        assert_eq!(reply.header("x-content-type-options"), Some("nosniff"));
        assert!(
            reply
                .header("content-disposition")
                .unwrap()
                .starts_with("attachment")
        );
        assert!(reply.header("last-modified").unwrap().ends_with(" GMT"));
        assert!(reply.header("etag").unwrap().starts_with('"'));
    }
    assert_eq!(get.header("etag"), head.header("etag"));
}

#[tokio::test]
async fn a_range_gives_206_with_just_those_bytes() {
    let (stack, path) = with_digits().await;
    for (range, bytes, span) in [
        ("2-4", "234", "2-4"),
        ("0-0", "0", "0-0"),
        ("9-9", "9", "9-9"),
        ("7-", "789", "7-9"),
        ("0-", "0123456789", "0-9"),
        ("-3", "789", "7-9"),
        ("8-500", "89", "8-9"),
        ("8-18446744073709551615", "89", "8-9"),
        ("-500", "0123456789", "0-9"),
    ] {
        let reply = stack
            .download(&path)
            .header("range", &format!("bytes={range}"))
            .await;
        reply.holds(206, bytes);
        assert_eq!(
            reply.header("content-range"),
            Some(&*format!("bytes {span}/10"))
        );
        assert_eq!(
            reply.header("content-type"),
            Some("application/octet-stream")
        );
    }
}

#[tokio::test]
async fn a_long_range_starts_and_ends_on_the_right_byte() {
    let stack = Stack::start().await;
    let content = noise(3 * MB);
    let download = stack.download(&stack.disk().write("a", &content));
    let reply = download.header("range", "bytes=300001-2500000").await;
    reply.holds(206, &content[300_001..=2_500_000]);
}

#[tokio::test]
async fn a_range_beyond_4_gb_is_reached() {
    let stack = Stack::start().await;
    let download = stack.download(&stack.disk().sparse("a", 5_000_000_002));
    let reply = download.header("range", "bytes=5000000000-").await;
    reply.holds(206, [0, 0]);
    assert_eq!(
        reply.header("content-range"),
        Some("bytes 5000000000-5000000001/5000000002")
    );
}

#[tokio::test]
async fn several_ranges_or_another_unit_give_the_whole_file() {
    let (stack, path) = with_digits().await;
    for range in ["bytes=0-1,4-5", "bytes=0-1, 50-60", "lines=1-2"] {
        let reply = stack.download(&path).header("range", range).await;
        reply.holds(200, "0123456789");
        assert_eq!(reply.header("content-range"), None);
    }
}

#[tokio::test]
async fn a_range_that_starts_past_the_end_or_after_its_own_end_is_416() {
    let (stack, path) = with_digits().await;
    for range in [
        "bytes=10-",
        "bytes=10-20",
        "bytes=500-",
        "bytes=5-2",
        "bytes=-0",
    ] {
        let reply = stack.download(&path).header("range", range).await;
        reply.error(416, "range_not_satisfiable");
        assert_eq!(reply.header("content-range"), Some("bytes */10"));
    }
}

#[tokio::test]
async fn an_empty_file_has_an_empty_body_and_no_range() {
    let stack = Stack::start().await;
    let path = stack.disk().write("empty", "");
    let whole = stack.download(&path).await;
    whole.holds(200, "");
    assert_eq!(whole.header("content-length"), Some("0"));
    for range in ["bytes=0-", "bytes=0-0", "bytes=-1"] {
        let reply = stack.download(&path).header("range", range).await;
        reply.error(416, "range_not_satisfiable");
        assert_eq!(reply.header("content-range"), Some("bytes */0"));
    }
}

#[tokio::test]
async fn if_none_match_gives_304_until_the_file_changes() {
    let (stack, path) = with_digits().await;
    let first = stack.download(&path).await;
    let etag = first.header("etag").unwrap();
    for known in [etag, &format!("\"other\", W/{etag}"), "*"] {
        let reply = stack.download(&path).header("if-none-match", known).await;
        reply.holds(304, "");
        assert_eq!(reply.header("etag"), Some(etag));
    }
    stack.put(&path, "9876543210").await.ok();
    let changed = stack.download(&path).header("if-none-match", etag).await;
    changed.holds(200, "9876543210");
}

#[tokio::test]
async fn if_range_resumes_only_the_same_file() {
    let (stack, path) = with_digits().await;
    let first = stack.download(&path).await;
    let etag = first.header("etag").unwrap();
    let resume = |validator: &str| {
        stack
            .download(&path)
            .header("range", "bytes=8-")
            .header("if-range", validator)
    };
    resume(etag).await.holds(206, "89");
    resume(&format!("W/{etag}")).await.holds(200, "0123456789");
    resume("Mon, 01 Jan 2001 00:00:00 GMT")
        .await
        .holds(200, "0123456789");
    stack.put(&path, "9876543210").await.ok();
    resume(etag).await.holds(200, "9876543210");
}

#[tokio::test]
async fn a_download_under_way_keeps_the_file_that_it_began_with() {
    let stack = Stack::start().await;
    let content = noise(48 * MB);
    let path = stack.disk().write("a", &content);
    let download = stack.download(&path).stream().await;
    stack.put(&path, "new").await.ok();
    assert!(download.bytes().await.unwrap() == content);
}

#[tokio::test]
async fn a_link_gives_its_target() {
    let (stack, path) = with_digits().await;
    stack
        .download(&stack.disk().link("link", &path))
        .await
        .holds(200, "0123456789");
}

#[tokio::test]
async fn a_missing_file_is_404() {
    let stack = Stack::start().await;
    for path in [
        stack.path("absent"),
        stack.path("no/parent"),
        stack.disk().link("dangling", "absent"),
    ] {
        let message = stack.download(&path).await.error(404, "path_not_found");
        assert_eq!(message, format!("path not found: {path}"));
        stack.head(&path).await.holds(404, "");
    }
}

#[tokio::test]
async fn a_directory_is_500() {
    let stack = Stack::start().await;
    stack
        .download(stack.disk().root())
        .await
        .error(500, "is_directory");
}

#[tokio::test]
async fn a_read_that_fails_is_500() {
    let stack = Stack::start().await;
    // Nothing is mapped at address 0, so the first read of this file fails.
    stack
        .download("/proc/self/mem")
        .await
        .error(500, "io_error");
}

#[tokio::test]
async fn a_file_whose_size_is_not_true_comes_whole_and_chunked() {
    let stack = Stack::start().await;
    for path in ["/proc/version", "/sys/devices/system/cpu/online"] {
        let reply = stack.download(path).header("range", "bytes=0-0").await;
        reply.holds(200, std::fs::read(path).unwrap());
        assert_eq!(reply.header("transfer-encoding"), Some("chunked"), "{path}");
    }
}

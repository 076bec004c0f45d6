//! A refusal reaches a caller that is still sending, whatever its client.

use serde_json::Value;
use towline_tests::{Folder, MB, Program, Stack, noise};

/// Far more than the sockets' buffers hold.
const LARGE: usize = 48 * MB;

/// Has `client` meet each refusal of a large upload. It is given a URL, a token and a file, and must
/// print the answer and then, on a line of its own, the status.
async fn sees_each_refusal(client: impl Fn(&str, &str, &str) -> Program) {
    let stack = Stack::with(&["--max-upload-size=48MB"], &["--max-upload-size=1MB"]).await;
    let local = Folder::empty();
    let (large, larger) = (
        local.sparse("large", LARGE),
        local.sparse("larger", LARGE + 2 * MB),
    );
    let (path, token) = (stack.path("a"), stack.api.token());
    for (status, path, token, file) in [
        (400, "relative", token, &large),
        (401, &path, "wrong", &large),
        (413, &path, token, &large),
        (413, &path, token, &larger),
    ] {
        let output = client(&stack.put(path, "").url(), token, file)
            .output()
            .await;
        let (body, seen) = output.rsplit_once('\n').unwrap();
        assert_eq!(seen, status.to_string(), "{output}");
        assert_eq!(serde_json::from_str::<Value>(body).unwrap()["code"], status);
    }
    assert!(stack.disk().files().is_empty());
}

#[tokio::test]
async fn a_refusal_that_crosses_its_body_in_the_tunnel_spoils_no_later_request() {
    let stack = Stack::start().await;
    for _ in 0..100 {
        let mut refused = stack.put("relative", "late").begin().await;
        refused.finish().await.error(400, "invalid_path");
    }
}

fn curl(url: &str, token: &str) -> Program {
    Program::system("curl").args(&[
        "-sS",
        "-w",
        "\n%{http_code}",
        "-H",
        &format!("X-Auth: {token}"),
        url,
    ])
}

fn python(library: &str, url: &str, token: &str, file: &str) -> Program {
    Program::system("python3").args(&[
        "-c",
        include_str!("../clients/upload.py"),
        library,
        url,
        token,
        file,
    ])
}

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_sees_each_refusal() {
    sees_each_refusal(|url, token, file| curl(url, token).args(&["-T", file])).await;
}

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_sees_each_refusal_of_a_form_sent_without_asking_first() {
    sees_each_refusal(|url, token, file| {
        let url = reqwest::Url::parse(url).unwrap();
        let (_, path) = url.query_pairs().next().unwrap();
        let route = url.as_str().split('?').next().unwrap();
        let form = [
            "-F",
            &format!("path={path}"),
            "-F",
            &format!("file=@{file}"),
        ];
        curl(route, token).args(&["-H", "Expect:"]).args(&form)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs python3"]
async fn urllib_sees_each_refusal() {
    sees_each_refusal(|url, token, file| python("urllib", url, token, file)).await;
}

#[tokio::test]
#[ignore = "needs python3 with requests"]
async fn requests_sees_each_refusal() {
    sees_each_refusal(|url, token, file| python("requests", url, token, file)).await;
}

#[tokio::test]
async fn a_client_that_sends_everything_before_it_reads_sees_each_refusal() {
    let stack = Stack::with(&["--max-upload-size=48MB"], &["--max-upload-size=1MB"]).await;
    let (path, larger) = (stack.path("a"), noise(LARGE + 2 * MB));
    let large = larger.slice(..LARGE);
    for (status, reason, upload) in [
        (400, "invalid_path", stack.upload("relative", &large)),
        (
            401,
            "missing_token",
            stack.anonymous().put(&path, large.clone()),
        ),
        (413, "too_large", stack.upload(&path, &large)),
        (413, "too_large", stack.put(&path, larger)),
    ] {
        upload.begin().await.finish().await.error(status, reason);
    }
}

#[tokio::test]
async fn with_expect_a_refusal_that_the_head_decides_comes_in_place_of_100() {
    let stack = Stack::with(&[], &["--max-upload-size=1MB"]).await;
    let path = stack.path("a");
    for (status, reason, upload, size) in [
        (401, "missing_token", stack.anonymous().put(&path, ""), MB),
        (
            404,
            "instance_not_found",
            stack.api.instance("absent").put(&path, ""),
            MB,
        ),
        (400, "invalid_path", stack.put("relative", ""), MB),
        (
            400,
            "invalid_mode",
            stack.upload(&path, "").query("mode", "9"),
            MB,
        ),
        (413, "too_large", stack.put(&path, ""), 2 * MB),
        (413, "too_large", stack.upload(&path, ""), 600 * MB),
    ] {
        let mut asking = upload.header("expect", "100-continue").announce(size).await;
        asking.reply().await.error(status, reason);
    }
}

#[tokio::test]
async fn with_expect_a_good_upload_is_told_to_continue() {
    let stack = Stack::start().await;
    for upload in stack.uploads(&stack.path("a"), noise(MB)) {
        let mut asking = upload.header("expect", "100-continue").begin().await;
        assert_eq!(asking.reply().await.status, 100);
        assert_eq!(asking.finish().await.ok()["size"], MB);
    }
}

#[tokio::test]
async fn a_refusal_that_leaves_a_small_body_unread_does_not_cost_the_next_request() {
    let stack = towline_tests::Stack::start().await;
    let path = stack.disk().write("a", "old");
    for _ in 0..60 {
        let upload = stack
            .put(&path, towline_tests::noise(20_000))
            .header("if-none-match", "*");
        upload.await.error(412, "precondition_failed");
    }
}

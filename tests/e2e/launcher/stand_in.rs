//! Answers that a real engine gives only in a race, from a stand-in for one.

use std::sync::Mutex;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;
use towline_tests::{Folder, Frontend};

fn http(status: u16, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {status} \r\napi-version: 1.41\r\ncontent-length: {length}\r\n\r\n{body}")
}

/// Why a launch fails on an engine that has nothing and refuses each pull, except where `odd` has
/// an answer for a request's first line.
async fn failure(odd: impl Fn(&str) -> Option<String> + Send + 'static) -> String {
    let folder = Folder::empty();
    let listener = UnixListener::bind(folder.path("engine.sock")).unwrap();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let (mut lines, mut head) = (BufReader::new(&mut socket).lines(), Vec::new());
            while let Ok(Some(line)) = lines.next_line().await
                && !line.is_empty()
            {
                head.push(line);
            }
            let request = head.first().map_or("", String::as_str);
            let usual = [
                ("/_ping", 200, "OK"),
                ("/info", 200, r#"{"Name": "host"}"#),
                ("/json?", 200, "[]"),
                ("/images/create", 200, r#"{"error": "denied"}"#),
            ];
            let usual = usual.into_iter().find(|it| request.contains(it.0));
            let (_, status, body) = usual.unwrap_or(("", 404, ""));
            let answer = odd(request).unwrap_or_else(|| http(status, body));
            let _ = socket.write_all(answer.as_bytes()).await;
        }
    });
    // The header of a program with no segments, and so with no loader.
    let executor = folder.write(
        "executor",
        [b"\x7fELF\x02\x01".as_slice(), &[0; 58]].concat(),
    );
    folder.chmod("executor", 0o755);
    let launcher = format!("--launcher=unix://{}", folder.path("engine.sock"));
    let executor = format!("--launcher-executor={executor}");
    let frontend = Frontend::alone(&[&launcher, &executor, "--launcher-interval=100ms"]).await;
    let fields = json!({"runtime_spec": {"rootfs": {"imageurl": "tool"}}});
    let instance = frontend.api().create_with(fields).await;
    let record = instance.settles().await;
    record["status_reason"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn podmans_500_for_a_container_that_was_just_removed_means_that_it_is_gone() {
    let removed = http(
        500,
        r#"{"message": "no container with ID 0a found in database: no such container"}"#,
    );
    let cause = failure(move |request| {
        request
            .contains("/containers/towline-")
            .then(|| removed.clone())
    });
    assert_eq!(cause.await, "cannot pull the image tool: denied");
}

#[tokio::test]
async fn a_start_is_tried_again_after_an_answer_that_breaks_off_anywhere() {
    for path in ["/images/tool/json", "/images/create"] {
        let mut torn = http(200, "{}");
        torn.pop();
        let answers = Mutex::new(vec![torn, String::new()]);
        let cause = failure(move |request| match request.contains(path) {
            true => answers.lock().unwrap().pop(),
            false => None,
        });
        assert_eq!(cause.await, "cannot pull the image tool: denied", "{path}");
    }
}

#[tokio::test]
async fn a_start_that_always_breaks_off_fails_if_the_engine_is_up() {
    let cause = failure(|request| request.contains("/images/create").then(String::new)).await;
    assert!(cause.contains("the engine did not answer"), "{cause}");
}

//! Input as a form, and the rules that it shares with JSON and the WebSocket.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Call, MB, Stack, data_url, multipart, noise};

use super::input::refusal;
use super::websocket::open;

fn form(stack: &Stack, fields: &[(&str, &[u8])]) -> Call {
    stack.call(Method::POST, "/input").form(multipart(fields))
}

/// The same `file` or `image` parts by JSON, by form and by WebSocket, and what each answered.
async fn each_way(stack: &Stack, field: &str, contents: &[&[u8]]) -> [Value; 3] {
    let items = contents.iter().map(|content| match field {
        "file" => json!({"name": "local.bin", "data": data_url("text/plain", content)}),
        _ => json!(data_url("image/png", content)),
    });
    let input =
        json!({"type": "INPUT", "prompt": "go", format!("{field}s"): items.collect::<Value>()});
    let parts = contents.iter().map(|&content| (field, content));
    let parts: Vec<_> = parts.chain([("prompt", &b"go"[..])]).collect();
    let mut socket = open(stack).await;
    socket.send(input.clone()).await;
    let parse = |body: &[u8]| serde_json::from_slice(body).unwrap();
    [
        socket.next().await,
        parse(&stack.input(input).await.body),
        parse(&form(stack, &parts).await.body),
    ]
}

#[tokio::test]
async fn a_legal_input_of_several_megabytes_is_saved_each_way() {
    let (stack, content) = (Stack::with_agent("true").await, noise(3 * MB));
    let answers = each_way(&stack, "file", &[&content]).await;
    for (answer, name) in answers
        .iter()
        .zip(["local.bin", "local-2.bin", "local-3.bin"])
    {
        assert_eq!(answer["files"][0]["name"], name, "{answer}");
        assert!(stack.disk().read(&format!(".co/uploads/{name}")) == content);
    }
}

#[tokio::test]
async fn the_limits_and_their_messages_are_the_same_each_way() {
    let flags = [
        "--agent=touch ran",
        "--max-file-size=1MB",
        "--max-image-size=1MB",
    ];
    let stack = Stack::with(&[], &flags).await;
    let (many, large) = ([&b"x"[..]; 12], [&b"x"[..], &noise(MB + MB / 2)]);
    for (field, contents, start, end) in [
        ("file", &many[..], "Too many files: 12", "(max: 10)"),
        ("image", &many, "Too many images: 12", "(max: 10)"),
        (
            "file",
            &large,
            "File too large: local.bin",
            "(1.5MB, max: 1MB)",
        ),
        ("image", &large, "Image too large: ", "(1.5MB, max: 1MB)"),
    ] {
        for error in each_way(&stack, field, contents).await {
            let message = error["message"].as_str().unwrap();
            assert!(
                message.starts_with(start) && message.ends_with(end),
                "{error}"
            );
            assert_eq!(error["code"], 400);
        }
    }
    assert!(stack.disk().files().is_empty());
}

#[tokio::test]
async fn fields_may_come_in_any_order() {
    let stack = Stack::with_agent("head -n 1").await;
    let mut fields = [
        ("prompt", "héllo".as_bytes()),
        ("file", b"x"),
        ("session_id", b"s"),
    ];
    for _ in 0..fields.len() {
        let answer = form(&stack, &fields).await.ok();
        let shown = json!([
            answer["result"],
            answer["session_id"],
            answer["files"][0]["size"]
        ]);
        assert_eq!(shown, json!(["héllo\n", "s", 1]));
        fields.rotate_left(1);
    }
}

#[tokio::test]
async fn a_form_that_is_refused_or_abandoned_leaves_nothing() {
    let (stack, content) = (Stack::with_agent("touch ran").await, noise(8 * MB));
    let message = refusal(form(&stack, &[("file", b"x")]).await, 400, "invalid_input");
    assert!(message.contains("prompt"), "{message}");
    drop(
        stack
            .half_of(form(&stack, &[("prompt", b"go"), ("file", &content)]))
            .await,
    );
    stack.executor.closes_its_files().await;
    assert!(stack.disk().files().is_empty());
}

#[tokio::test]
async fn a_broken_host_yaml_is_refused_each_way_with_its_field() {
    let stack = Stack::with_agent("true").await;
    for (field, value) in [
        ("max_files_per_request", "many"),
        ("max_file_size", "big"),
        ("max_file_size", "[1]"),
    ] {
        stack
            .disk()
            .write(".co/host.yaml", format!("{field}: {value}\n"));
        for error in each_way(&stack, "file", &[b"x"]).await {
            assert_eq!(error["reason"], "invalid_host_yaml");
            assert!(
                error["message"].as_str().unwrap().contains(field),
                "{error}"
            );
        }
    }
}

#[tokio::test]
async fn host_yaml_may_quote_its_numbers_and_its_errors_quote_no_line() {
    let stack = Stack::with_agent("true").await;
    let write = |text: &str| stack.disk().write(".co/host.yaml", text);
    write("\u{feff}max_files_per_request: \"3\"\r\nmax_file_size: '2'\r\n");
    let limits = json!({"max_file_size_mb": 2, "max_files_per_request": 3});
    assert_eq!(stack.info().await.ok()["accepted_inputs"]["files"], limits);
    let latin_1 = b"# caf\xe9\nmax_files_per_request: 3\nmax_file_size: 2 # M\xb5\n";
    stack.disk().write(".co/host.yaml", latin_1);
    assert_eq!(stack.info().await.ok()["accepted_inputs"]["files"], limits);
    write("invite_code: hidden\nport: 1: 2\n");
    let message = refusal(stack.info().await, 500, "invalid_host_yaml");
    assert!(
        message.contains("line 2") && !message.contains("hidden"),
        "{message}"
    );
}

#[tokio::test]
async fn a_field_that_only_json_has_is_refused() {
    let stack = Stack::with_agent("true").await;
    for name in ["from", "signature", "session"] {
        let refused = form(&stack, &[("prompt", b"go"), (name, b"x")]).await;
        assert!(refused.error(400, "invalid_input").contains("needs JSON"));
    }
}

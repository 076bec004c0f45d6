//! Files and images in an input: their limits, and how they are saved.

use futures_util::future::join_all;
use serde_json::{Value, json};
use towline_tests::{Call, MB, Stack, data_url, noise};

use super::input::refusal;

const PNG_SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";

fn file(name: &str, content: impl AsRef<[u8]>) -> Value {
    json!({"name": name, "data": data_url("text/plain", content)})
}

fn image(size: usize) -> Value {
    let content = [PNG_SIGNATURE, &noise(size - PNG_SIGNATURE.len())].concat();
    json!(data_url("image/png", content))
}

fn send_files(stack: &Stack, files: &[Value]) -> Call {
    stack.input(json!({"prompt": "Read these", "files": files}))
}

fn send_images(stack: &Stack, images: &[Value]) -> Call {
    stack.input(json!({"prompt": "Look", "images": images}))
}

fn saved_names(answer: &Value) -> Vec<&str> {
    let files = answer["files"].as_array().unwrap().iter();
    files
        .map(|file| file["path"].as_str().unwrap().rsplit('/').next().unwrap())
        .collect()
}

/// The names of all that is in the folder of attachments.
fn uploads(stack: &Stack) -> Vec<String> {
    let files = stack.disk().files();
    files
        .iter()
        .filter_map(|file| Some(file.strip_prefix(".co/uploads/")?.to_owned()))
        .filter(|name| name != ".gitignore")
        .collect()
}

#[tokio::test]
async fn a_file_is_saved_and_the_agent_is_told_where() {
    let stack = Stack::with_agent("cat").await;
    let content = noise(100_001);
    let report = json!({"name": "report.pdf", "data": data_url("application/pdf", &content)});
    let answer = send_files(&stack, &[report]).await.ok();

    let path = stack.path(".co/uploads/report.pdf");
    let saved = json!({"name": "report.pdf", "path": path, "size": 100_001, "mime_type": "application/pdf"});
    assert_eq!(answer["files"], json!([saved]));
    assert!(stack.disk().read(".co/uploads/report.pdf") == content);
    let told = answer["result"].as_str().unwrap();
    assert!(
        told.starts_with("Read these\n\n") && told.contains(&path),
        "{told}"
    );
}

#[tokio::test]
async fn text_that_begins_like_an_image_is_not_taken_for_one() {
    let stack = Stack::with_agent("true").await;
    // "GIFT=1" and "#define WEBP_X".
    for data in ["R0lGVD0x", "I2RlZmluZSBXRUJQX1g="] {
        let text = json!({"name": "a.txt", "data": data, "mime_type": "text/plain"});
        let input = json!({"prompt": "Read it", "files": [text]});
        let answer = stack.input(input).await.ok();
        assert_eq!(answer["files"][0]["mime_type"], "text/plain");
        let input = json!({"prompt": "Look at it", "images": [data]});
        stack.input(input).await.error(400, "invalid_input");
    }
}

#[tokio::test]
async fn data_may_be_bare_base64_and_path_may_stand_for_name() {
    let stack = Stack::with_agent("cat .co/uploads/a.csv").await;
    let bare = json!({"path": "a.csv", "data": "eCx5", "mime_type": "text/csv"});
    let input =
        json!({"files": [file("loses", "")], "payload": {"prompt": "Sum it", "files": [bare]}});
    let answer = stack.input(input).await.ok();
    assert_eq!(answer["result"], "x,y");
    assert_eq!(answer["files"][0]["mime_type"], "text/csv");
    assert_eq!(uploads(&stack), ["a.csv"]);
}

#[tokio::test]
async fn an_image_is_saved_for_a_text_agent_to_read() {
    let stack = Stack::with_agent("cat").await;
    let answer = send_images(&stack, &[image(100)]).await.ok();
    let [name] = &uploads(&stack)[..] else {
        panic!("expected one saved image: {answer}");
    };
    let name = format!(".co/uploads/{name}");
    assert!(stack.disk().read(&name).starts_with(PNG_SIGNATURE));
    assert!(
        answer["result"]
            .as_str()
            .unwrap()
            .contains(&stack.path(&name)),
        "{answer}"
    );
}

#[tokio::test]
async fn only_the_last_component_of_a_name_is_used() {
    let stack = Stack::with_agent("true").await;
    let names = [
        "../b/notes.txt",
        &stack.path("outside.txt"),
        r"C:\Users\me\plan.doc",
    ];
    send_files(&stack, &names.map(|name| file(name, "x")))
        .await
        .ok();
    assert_eq!(uploads(&stack), ["notes.txt", "outside.txt", "plan.doc"]);
    assert!(!stack.disk().has("outside.txt") && !stack.disk().has(".co/b"));
}

#[tokio::test]
async fn an_unusable_name_is_replaced() {
    let stack = Stack::with_agent("true").await;
    let long = "é".repeat(300) + ".txt";
    let names = ["", ".", "..", "folder/", "nul\0byte", &long, &long];
    let answer = send_files(&stack, &names.map(|name| file(name, name)))
        .await
        .ok();
    assert_eq!(uploads(&stack).len(), names.len());
    for (saved, sent) in saved_names(&answer).into_iter().zip(names) {
        assert_eq!(stack.disk().text(&format!(".co/uploads/{saved}")), sent);
    }
}

#[tokio::test]
async fn a_name_cannot_break_out_of_the_list_of_paths() {
    let stack = Stack::with_agent("cat").await;
    let told = async |name| send_files(&stack, &[file(name, "x")]).await.ok()["result"].take();
    let lines = |told: Value| told.as_str().unwrap().lines().count();
    assert_eq!(
        lines(told("a\n\nA line of its own\n").await),
        lines(told("plain").await)
    );
}

#[tokio::test]
async fn nothing_is_overwritten() {
    let stack = Stack::with_agent("true").await;
    stack
        .disk()
        .link(".co/uploads/notes", &stack.path("elsewhere"));
    send_files(&stack, &[file("report.pdf", "1")]).await.ok();
    let again = [
        file("report.pdf", "2"),
        file("report.pdf", "3"),
        file("notes", "4"),
    ];
    let answer = send_files(&stack, &again).await.ok();
    assert_eq!(
        saved_names(&answer),
        ["report-2.pdf", "report-3.pdf", "notes-2"]
    );
    let text = |name| stack.disk().text(&format!(".co/uploads/{name}"));
    assert_eq!(
        ["report.pdf", "report-2.pdf", "report-3.pdf"].map(text),
        ["1", "2", "3"]
    );
    assert!(!stack.disk().has("elsewhere"));
}

#[tokio::test]
async fn turns_at_the_same_time_each_keep_their_own_file() {
    let stack = Stack::with_agent("true").await;
    join_all((0..8).map(async |number| {
        let answer = send_files(&stack, &[file("same.txt", [number])]).await.ok();
        assert_eq!(
            std::fs::read(answer["files"][0]["path"].as_str().unwrap()).unwrap(),
            [number]
        );
    }))
    .await;
    assert_eq!(uploads(&stack).len(), 8);
}

#[tokio::test]
async fn ten_files_and_ten_images_are_the_most() {
    let stack = Stack::with_agent("true").await;
    let (files, images) = (vec![file("a", "x"); 11], vec![image(20); 11]);
    let message = refusal(send_files(&stack, &files).await, 400, "too_many_files");
    assert!(
        message.starts_with("Too many files: 11 (max: 10)"),
        "{message}"
    );
    let message = refusal(send_images(&stack, &images).await, 400, "too_many_images");
    assert!(
        message.starts_with("Too many images: 11 (max: 10)"),
        "{message}"
    );
    assert!(uploads(&stack).is_empty());

    stack
        .input(json!({"prompt": "All", "files": files[..10], "images": images[..10]}))
        .await
        .ok();
    assert_eq!(uploads(&stack).len(), 20);
}

#[tokio::test]
async fn a_file_may_be_10_mb_after_decoding() {
    let stack = Stack::with_agent("true").await;
    let send = |size| send_files(&stack, &[file("a.pdf", noise(size))]);
    assert_eq!(send(10 * MB).await.ok()["files"][0]["size"], 10 * MB);
    refusal(send(10 * MB + 1).await, 400, "file_too_large");
    let message = refusal(send(123 * MB / 10).await, 400, "file_too_large");
    assert!(
        message.starts_with("File too large: a.pdf (12.3MB, max: 10MB)"),
        "{message}"
    );
}

#[tokio::test]
async fn an_image_may_be_10_mb_after_decoding() {
    let stack = Stack::with_agent("true").await;
    send_images(&stack, &[image(10 * MB)]).await.ok();
    let message = refusal(
        send_images(&stack, &[image(10 * MB + 1)]).await,
        400,
        "image_too_large",
    );
    assert!(message.starts_with("Image too large: "), "{message}");
}

#[tokio::test]
async fn the_limits_are_settings() {
    let limits = [
        "--max-files-per-request=1",
        "--max-file-size=1MB",
        "--max-images=1",
        "--max-image-size=1MB",
    ];
    let stack = Stack::with(&[], &[&limits[..], &["--agent=true"]].concat()).await;
    for (input, reason) in [
        (
            send_files(&stack, &[file("a", ""), file("b", "")]),
            "too_many_files",
        ),
        (
            send_files(&stack, &[file("a", noise(MB + 1))]),
            "file_too_large",
        ),
        (
            send_images(&stack, &[image(20), image(20)]),
            "too_many_images",
        ),
        (send_images(&stack, &[image(MB + 1)]), "image_too_large"),
    ] {
        refusal(input.await, 400, reason);
    }
}

#[tokio::test]
async fn host_yaml_changes_the_limits_on_files() {
    let stack = Stack::with_executor(|executor, workspace| {
        workspace.write(
            ".co/host.yaml",
            "port: 8000\nmax_files_per_request: 2\nmax_file_size: 1\n",
        );
        executor.args(&["--agent=true"])
    })
    .await;
    let limits = json!({"max_file_size_mb": 1, "max_files_per_request": 2});
    assert_eq!(stack.info().await.ok()["accepted_inputs"]["files"], limits);
    let message = refusal(
        send_files(&stack, &vec![file("a", ""); 3]).await,
        400,
        "too_many_files",
    );
    assert!(
        message.starts_with("Too many files: 3 (max: 2)"),
        "{message}"
    );
    let message = refusal(
        send_files(&stack, &[file("a", noise(2 * MB))]).await,
        400,
        "file_too_large",
    );
    assert!(
        message.starts_with("File too large: a (2.0MB, max: 1MB)"),
        "{message}"
    );
}

#[tokio::test]
async fn one_bad_attachment_saves_none_and_starts_no_turn() {
    let stack = Stack::with_agent("touch ran").await;
    let good = file("good.txt", "x");
    for (field, bad) in [
        (
            "files",
            json!([good, {"name": "bad.txt", "data": "not base64!"}]),
        ),
        (
            "files",
            json!([good, {"name": "bad.txt", "data": "data:text/plain;base64,%%%"}]),
        ),
        ("images", json!(["not a data URL"])),
    ] {
        let mut input = json!({"prompt": "Read these", "files": [good]});
        input[field] = bad;
        refusal(stack.input(input).await, 400, "invalid_input");
    }
    assert!(stack.disk().files().is_empty());
}

#[tokio::test]
#[ignore = "needs unshare, mount and user namespaces"]
async fn a_disk_that_fills_up_saves_none_and_starts_no_turn() {
    let stack = Stack::with_small_disk(&["--agent=touch ran"]).await;
    let files = [file("fits", "x"), file("does-not", noise(2 * MB))];
    refusal(send_files(&stack, &files).await, 500, "no_space");
    let listing = stack
        .list(stack.disk().root())
        .query("recursive", "true")
        .await
        .ok();
    let items = listing["items"].as_array().unwrap();
    assert!(
        items.iter().all(|item| item["type"] == "directory"),
        "{listing}"
    );
}

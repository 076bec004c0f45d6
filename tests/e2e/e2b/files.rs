//! The limits of the file routes, and what no SDK would send.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use towline_tests::{Call, MB, Stack, noise, until};

use super::{Connected, Door, LISTEN, refusal};

async fn start(executor: &[&str]) -> (Stack, Connected) {
    let stack = Stack::with(&[LISTEN], executor).await;
    let sandbox = connect(&stack).await;
    (stack, sandbox)
}

async fn connect(stack: &Stack) -> Connected {
    let door = Door::of(&stack.frontend).await;
    door.connect(stack.api.token(), &stack.id).await
}

fn rpc(sandbox: &Connected, method: &str, request: &Value) -> Call {
    let route = format!("POST /filesystem.Filesystem/{method}");
    sandbox.call(&route).json(request.clone())
}

fn upload(sandbox: &Connected, path: &str, body: Vec<u8>) -> Call {
    sandbox.call("POST /files").query("path", path).body(body)
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn gzip_that_is_damaged_or_expands_past_the_limit_changes_nothing() {
    let (stack, sandbox) = start(&["--max-upload-size=1MB"]).await;
    let send = |body| upload(&sandbox, &stack.path("a"), body).header("content-encoding", "GZIP");
    send([gzip(b"two "), gzip(b"members")].concat()).await.ok();
    let whole = gzip(&noise(100_000));
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    let cut = |size: usize| whole[..size].to_vec();
    for body in [cut(0), cut(500), cut(whole.len() - 1), flipped, vec![7; 99]] {
        assert!(refusal(&send(body).await, 400).contains("gzip"));
    }
    refusal(&send(gzip(&vec![0; MB + 1])).await, 413);
    let brotli = upload(&sandbox, &stack.path("a"), whole).header("content-encoding", "br");
    refusal(&brotli.await, 400);
    assert_eq!(stack.disk().text("a"), "two members");
}

#[tokio::test]
async fn a_full_disk_is_507() {
    let frontend = towline_tests::Frontend::start(&[LISTEN]).await;
    let stack = Stack::on(frontend, |program, disk| program.on_small_disk(disk)).await;
    let sandbox = connect(&stack).await;
    let too_much = upload(&sandbox, &stack.path("a"), vec![7; MB + 1]);
    refusal(&too_much.await, 507);
}

#[tokio::test]
async fn a_listing_is_whole_however_short_a_page_is() {
    let (stack, sandbox) = start(&["--max-list-items=7"]).await;
    let names = Vec::from_iter((10..60).map(|number| format!("d/{number}")));
    let files = names.iter().map(|name| stack.disk().write(name, ""));
    let expected = Vec::from_iter([stack.path("d")].into_iter().chain(files));
    let request = json!({"path": stack.disk().root(), "depth": 2});
    let listing = rpc(&sandbox, "ListDir", &request).await.ok();
    let entries = listing["entries"].as_array().unwrap().iter();
    assert!(entries.map(|entry| &entry["path"]).eq(&expected));
}

#[tokio::test]
async fn polled_watchers_are_bounded() {
    let (stack, sandbox) = start(&[]).await;
    let path = json!({"path": stack.disk().root()});
    let create = || rpc(&sandbox, "CreateWatcher", &path);
    let first = create().await.ok();
    for _ in 1..32 {
        create().await.ok();
    }
    assert_eq!(create().await.json(429)["code"], "resource_exhausted");
    rpc(&sandbox, "RemoveWatcher", &first).await.ok();
    create().await.ok();
}

#[tokio::test]
async fn a_watcher_that_is_not_polled_expires() {
    let (stack, sandbox) = start(&["--watcher-ttl=100ms"]).await;
    let path = json!({"path": stack.disk().root()});
    let watcher = rpc(&sandbox, "CreateWatcher", &path).await.ok();
    let files = format!("/proc/{}/fd", stack.executor.process.id());
    until("the watcher is closed", async || {
        let open = std::fs::read_dir(&files).unwrap().flatten();
        let mut targets = open.filter_map(|file| file.path().read_link().ok());
        !targets.any(|target| target.ends_with("anon_inode:inotify"))
    })
    .await;
    let poll = rpc(&sandbox, "GetWatcherEvents", &watcher).await;
    assert_eq!(poll.json(404)["code"], "not_found");
}

#[tokio::test]
async fn a_watcher_that_lost_changes_says_so_once_and_goes_on() {
    let (stack, sandbox) = start(&[]).await;
    let names = ["a", "b"].map(|name| stack.disk().write(name, ""));
    let path = json!({"path": stack.disk().root()});
    let watcher = rpc(&sandbox, "CreateWatcher", &path).await.ok();
    let room = std::fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let room: usize = room.trim().parse().unwrap();
    let files = names.map(|path| std::fs::File::options().append(true).open(path).unwrap());
    // By turns, since the kernel joins repetitions.
    for mut file in files.iter().cycle().take(room + 10) {
        file.write_all(b"x").unwrap();
    }
    let poll = || rpc(&sandbox, "GetWatcherEvents", &watcher);
    let mut count = 0;
    while count < room {
        let more = poll().await.ok()["events"].as_array().unwrap().len();
        assert!(more > 0);
        count += more;
    }
    assert_eq!(poll().await.json(500)["code"], "data_loss");
    stack.disk().directory("later");
    let later = json!([{"name": "later", "type": "EVENT_TYPE_CREATE"}]);
    assert_eq!(poll().await.ok()["events"], later);
}

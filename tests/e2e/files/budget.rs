//! File work while stalled callers hold all that the memory budget has for transfers.

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::Response;
use serde_json::json;
use towline_tests::{MB, Stack, Workstation, noise};

use super::call;

/// The answers must be kept, unread.
async fn crowded() -> (Stack, Vec<Response>) {
    let stack = Stack::with(&[], &["--memory-budget", "4MB"]).await;
    let endless = stack.disk().sparse("stalled/endless", 64 * 1024 * MB);
    let mut stalled = Vec::new();
    for _ in 0..6 {
        stalled.push(stack.download(&endless).stream().await);
        let archive = call(&stack, "GET archive", &stack.path("stalled"));
        stalled.push(archive.stream().await);
    }
    assert!(stalled.iter().all(|answer| answer.status() == 200));
    (stack, stalled)
}

#[tokio::test]
async fn files_and_archives_move_whole_in_both_directions() {
    let (stack, _stalled) = crowded().await;
    let work = async |number: usize| {
        let (content, path) = (noise(3 * MB + number), stack.path(&format!("{number}/a")));
        for upload in stack.uploads(&path, content.clone()) {
            upload.await.ok();
            stack.download(&path).await.holds(200, &content);
        }
        let packed = call(&stack, "GET archive", &stack.path(&number.to_string()));
        let packed = packed.query("gzip", &(number > 0).to_string()).await;
        let copy = format!("copy-{number}");
        let unpack = call(&stack, "PUT archive", &stack.path(&copy));
        assert_eq!(unpack.body(packed.body).await.ok()["files"], 1);
        assert!(stack.disk().read(&format!("{copy}/a")) == content);
    };
    join_all((0..4).map(work)).await;
}

#[tokio::test]
async fn long_listings_are_whole_and_wait_for_no_caller() {
    let (stack, mut stalled) = crowded().await;
    let names = Vec::from_iter((0..6000).map(|number| format!("{number:0200}")));
    for name in &names {
        stack.disk().write(&format!("many/{name}"), "");
    }
    let list = || stack.list(&stack.path("many"));
    stalled.extend(join_all((0..4).map(|_| list().stream())).await);
    let listing = list().await.ok();
    let listed = listing["items"].as_array().unwrap().iter();
    assert!(listed.map(|item| &item["name"]).eq(names.iter()));
}

#[tokio::test]
async fn a_tree_that_moves_into_a_watched_directory_is_reported_whole() {
    let (stack, _stalled) = crowded().await;
    let names = Vec::from_iter((0..7000).map(|number| format!("tree/{number:0200}")));
    for name in &names {
        stack.disk().write(name, "");
    }
    let watch = call(&stack, "GET watch", &stack.disk().directory("d"));
    let mut events = watch.query("recursive", "true").events().await;
    std::fs::rename(stack.path("tree"), stack.path("d/tree")).unwrap();
    let mut created = Vec::new();
    for _ in 0..=names.len() {
        let event = events.next().await.unwrap();
        assert_eq!(event["type"], "created");
        created.push(event["path"].as_str().unwrap().to_owned());
    }
    created.sort();
    let expected = names.iter().map(|name| stack.path(&format!("d/{name}")));
    assert!(created.into_iter().skip(1).eq(expected));
}

#[tokio::test]
async fn watchers_that_fall_behind_hold_little_and_lose_nothing() {
    let mut stack = Stack::with(&[], &["--memory-budget", "4MB"]).await;
    let deep = vec!["x".repeat(250); 14].join("/");
    let directory = stack.disk().directory(&deep);
    let watch = || call(&stack, "GET watch", &directory).events();
    let mut watchers = join_all((0..24).map(|_| watch())).await;
    let before = stack.executor.process.peak_memory();
    stack.executor.process.signal(Signal::SIGSTOP);
    let create = |number| stack.disk().write(&format!("{deep}/{number}"), "");
    let paths = Vec::from_iter((0..600).map(create));
    stack.executor.process.signal(Signal::SIGCONT);
    for (number, events) in watchers.iter_mut().enumerate() {
        for path in paths.iter().take(if number == 0 { usize::MAX } else { 1 }) {
            let expected = json!({"type": "created", "path": path});
            assert!(events.next().await == Some(expected));
        }
    }
    let growth = stack.executor.process.peak_memory() - before;
    assert!(growth < 20 * MB, "{growth}");
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn sftp_moves_long_packets_in_both_directions() {
    let (stack, _stalled) = crowded().await;
    let (workstation, content) = (Workstation::of(&stack).await, noise(5 * MB + 1));
    workstation.folder.write("out", &content);
    workstation.run("scp out box:a; scp box:a back").await;
    assert!(stack.disk().read("a") == content && workstation.folder.read("back") == content);
}

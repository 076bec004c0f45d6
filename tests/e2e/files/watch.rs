//! Changes to files, as events.

use std::fs;

use reqwest::Method;
use serde_json::json;
use towline_tests::{Call, Events, Stack};

fn watch(stack: &Stack, name: &str) -> Call {
    stack
        .call(Method::GET, "/files/watch")
        .query("path", &stack.path(name))
}

async fn expect(events: &mut Events, kind: &str, path: &str) {
    assert_eq!(
        events.next().await,
        Some(json!({"type": kind, "path": path}))
    );
}

#[tokio::test]
async fn an_upload_is_one_event_and_its_temporary_file_none() {
    let stack = Stack::start().await;
    let (directory, path) = (stack.disk().directory("d"), stack.path("d/模\n型"));
    stack.disk().directory("d/below");
    let mut events = watch(&stack, "d").events().await;
    stack.disk().write("d/below/unseen", "");
    for kind in ["created", "modified"] {
        stack.put(&path, kind).query("mode", "600").await.ok();
        expect(&mut events, kind, &path).await;
    }
    fs::remove_file(&path).unwrap();
    expect(&mut events, "removed", &path).await;
    fs::remove_dir_all(&directory).unwrap();
    assert_eq!(
        events.rest().await.pop(),
        Some(json!({"type": "removed", "path": directory}))
    );
    watch(&stack, "d").await.error(404, "path_not_found");
}

#[tokio::test]
async fn a_recursive_watch_follows_a_tree_that_moves_in_and_out() {
    let stack = Stack::start().await;
    stack.disk().directory("d");
    stack.disk().write("tree/below/a", "");
    let mut events = watch(&stack, "d").query("recursive", "true").events().await;
    fs::rename(stack.path("tree"), stack.path("d/tree")).unwrap();
    for name in ["d/tree", "d/tree/below", "d/tree/below/a"] {
        expect(&mut events, "created", &stack.path(name)).await;
    }
    stack.disk().chmod("d/tree/below/a", 0o600);
    expect(&mut events, "modified", &stack.path("d/tree/below/a")).await;
    fs::rename(stack.path("d/tree"), stack.path("tree")).unwrap();
    stack.disk().write("tree/below/a", "unseen");
    expect(&mut events, "removed", &stack.path("d/tree")).await;
    expect(&mut events, "created", &stack.disk().directory("d/last")).await;
}

#[tokio::test]
async fn a_watched_file_is_followed_through_replacements() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", "");
    let mut events = watch(&stack, "a").events().await;
    for content in ["first", "second"] {
        stack.disk().write("neighbour", content);
        stack.put(&path, content).await.ok();
        expect(&mut events, "modified", &path).await;
    }
}

#[tokio::test]
async fn missed_changes_are_an_overflow() {
    use nix::sys::signal::Signal;

    let mut stack = Stack::start().await;
    let queue = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let names = ["d/a", "d/b"];
    for name in names {
        stack.disk().write(name, "");
    }
    let mut events = watch(&stack, "d").events().await;
    stack.executor.process.signal(Signal::SIGSTOP);
    // By turns, since the kernel folds an event into an equal one before it.
    for name in names
        .iter()
        .cycle()
        .take(2 * queue.trim().parse::<usize>().unwrap())
    {
        stack.disk().chmod(name, 0o600);
    }
    stack.executor.process.signal(Signal::SIGCONT);
    while events.next().await.unwrap()["type"] != "overflow" {}
    expect(&mut events, "created", &stack.disk().directory("d/after")).await;
}

#[tokio::test]
async fn a_link_is_watched_as_the_file_that_it_leads_to() {
    let stack = Stack::start().await;
    let link = stack
        .disk()
        .link("link", &stack.disk().write("elsewhere/real", "old"));
    let mut events = watch(&stack, "link").events().await;
    stack.put(&link, "new").await.ok();
    expect(&mut events, "modified", &link).await;
    fs::remove_file(&link).unwrap();
    expect(&mut events, "removed", &link).await;
    stack
        .disk()
        .link("link", &stack.disk().write("other/real", "old"));
    expect(&mut events, "created", &link).await;
    stack.put(&link, "new").await.ok();
    expect(&mut events, "modified", &link).await;
}

//! Listings: what an item says, their order, their depth and their pages.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use towline_tests::{Call, Stack, in_time};

fn everything(stack: &Stack) -> Call {
    stack.list(stack.disk().root()).query("recursive", "true")
}

/// The items' paths, relative to the workspace.
fn paths(stack: &Stack, listing: &Value) -> Vec<String> {
    let root = stack.path("");
    let items = listing["items"].as_array().unwrap().iter();
    items
        .map(|item| item["path"].as_str().unwrap().replacen(&root, "", 1))
        .collect()
}

#[tokio::test]
async fn an_item_describes_its_file_or_directory() {
    let stack = Stack::start().await;
    let file = stack.disk().write("notes.txt", "hello");
    let directory = stack.disk().directory("src");
    stack.disk().chmod("notes.txt", 0o4640);
    stack.disk().chmod("src", 0o755);
    for path in [&file, &directory] {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(1_773_075_871_250);
        File::open(path).unwrap().set_modified(time).unwrap();
    }
    let time = "2026-03-09T17:04:31+00:00";
    let file_item = json!({"name": "notes.txt", "path": file, "size": 5, "is_directory": false,
        "modified_time": time, "type": "file", "mode": "4640"});
    let directory_item = json!({"name": "src", "path": directory, "size": 0, "is_directory": true,
        "modified_time": time, "type": "directory", "mode": "0755"});

    let expected = json!({"code": 200, "truncated": false, "items": [file_item, directory_item]});
    assert_eq!(stack.list(stack.disk().root()).await.ok(), expected);
    assert_eq!(stack.list(&file).await.ok()["items"], json!([file_item]));
    assert_eq!(stack.list(&directory).await.ok()["items"], json!([]));
}

#[tokio::test]
async fn items_come_depth_first_with_names_in_byte_order() {
    let stack = Stack::start().await;
    for name in ["é", "b", "a.txt", "a/z", "a/y/x", "a-b", "Z", ".hidden"] {
        stack.disk().write(name, "");
    }
    let all = [
        ".hidden", "Z", "a", "a/y", "a/y/x", "a/z", "a-b", "a.txt", "b", "é",
    ];
    assert_eq!(paths(&stack, &everything(&stack).await.ok()), all);
}

#[tokio::test]
async fn recursive_is_true_or_false_in_any_spelling_and_nothing_else() {
    let stack = Stack::start().await;
    stack.disk().write("a/b", "");
    let list = |value| stack.list(stack.disk().root()).query("recursive", value);
    for value in ["true", "True", "TRUE", "1"] {
        assert_eq!(paths(&stack, &list(value).await.ok()), ["a", "a/b"]);
    }
    for value in ["false", "False", "0", ""] {
        assert_eq!(paths(&stack, &list(value).await.ok()), ["a"]);
    }
    for value in ["yes", "2", "t"] {
        list(value).await.error(400, "invalid_parameter");
        let mkdir = stack.mkdir(&stack.path("c")).query("recursive", value);
        mkdir.await.error(400, "invalid_parameter");
    }
}

#[tokio::test]
async fn the_depth_is_20_at_most() {
    let stack = Stack::start().await;
    stack.disk().directory(&["d"; 25].join("/"));
    assert_eq!(paths(&stack, &everything(&stack).await.ok()).len(), 20);
    let huge = "99999999999999999999999";
    for (max_depth, levels) in [
        ("1", 1),
        ("3", 3),
        ("20", 20),
        ("21", 20),
        ("0", 20),
        (huge, 20),
    ] {
        let listing = everything(&stack).query("max_depth", max_depth).await.ok();
        assert_eq!(paths(&stack, &listing).len(), levels, "{max_depth}");
        assert_eq!(listing["truncated"], false);
    }
}

#[tokio::test]
async fn max_depth_is_checked_even_where_it_has_no_effect() {
    let stack = Stack::start().await;
    stack.disk().write("a/b", "");
    let shallow = || stack.list(stack.disk().root());
    assert_eq!(
        paths(&stack, &shallow().query("max_depth", "5").await.ok()),
        ["a"]
    );
    for max_depth in ["-1", "1.5", "deep"] {
        for list in [shallow(), everything(&stack)] {
            list.query("max_depth", max_depth)
                .await
                .error(400, "invalid_parameter");
        }
    }
}

#[tokio::test]
async fn a_page_holds_10_000_items() {
    let stack = Stack::start().await;
    let first = stack.disk().write("00000", "");
    for number in 1..10_000 {
        fs::hard_link(&first, stack.path(&format!("{number:05}"))).unwrap();
    }
    let full = everything(&stack).await.ok();
    assert_eq!(
        (paths(&stack, &full).len(), &full["truncated"]),
        (10_000, &json!(false))
    );

    stack.disk().write("one-more", "");
    let page = everything(&stack).await.ok();
    assert_eq!(
        (paths(&stack, &page).len(), &page["truncated"]),
        (10_000, &json!(true))
    );
    let rest = everything(&stack)
        .query("after", page["next"].as_str().unwrap())
        .await
        .ok();
    assert_eq!(paths(&stack, &rest), ["one-more"]);
    assert_eq!(
        (&rest["truncated"], rest.get("next")),
        (&json!(false), None)
    );
}

#[tokio::test]
async fn paging_goes_on_when_the_last_item_has_been_removed() {
    let stack = Stack::with(&[], &["--max-list-items=3", "--max-list-depth=3"]).await;
    for name in ["a/b/c", "a/b/d/too-deep", "a/e", "f"] {
        stack.disk().write(name, "");
    }
    let page = everything(&stack).await.ok();
    assert_eq!(paths(&stack, &page), ["a", "a/b", "a/b/c"]);
    fs::remove_file(stack.path("a/b/c")).unwrap();
    let rest = everything(&stack)
        .query("after", page["next"].as_str().unwrap())
        .await
        .ok();
    assert_eq!(paths(&stack, &rest), ["a/b/d", "a/e", "f"]);
    assert_eq!(rest["truncated"], false);
}

#[tokio::test]
async fn a_listing_past_its_time_is_504() {
    let stack = Stack::with(&[], &["--list-timeout=1us"]).await;
    for number in 0..1000 {
        stack.disk().directory(&number.to_string());
    }
    // A walk that is over before the executor looks at the clock is answered.
    let reply = in_time("a listing is late", async {
        loop {
            match everything(&stack).await {
                reply if reply.status == 200 => {}
                reply => break reply,
            }
        }
    });
    reply.await.error(504, "list_timeout");
}

#[tokio::test]
async fn a_missing_path_is_404() {
    let stack = Stack::start().await;
    stack
        .list(&stack.path("absent"))
        .await
        .error(404, "path_not_found");
}

#[tokio::test]
async fn a_link_is_described_by_its_target_and_not_descended() {
    let stack = Stack::start().await;
    stack.disk().write("real/file", "hello");
    let to_directory = stack.disk().link("to-directory", "real");
    stack.disk().link("to-file", "real/file");
    stack.disk().link("to-nothing", "absent");

    let listing = everything(&stack).await.ok();
    assert_eq!(
        paths(&stack, &listing),
        ["real", "real/file", "to-directory", "to-file", "to-nothing"]
    );
    let items = listing["items"].as_array().unwrap();
    let kinds: Vec<_> = items
        .iter()
        .map(|item| json!([item["type"], item["link_target"]]))
        .collect();
    let expected = json!([
        ["directory", null],
        ["file", null],
        ["directory", "real"],
        ["file", "real/file"],
        ["file", "absent"]
    ]);
    assert_eq!(json!(kinds), expected);
    assert_eq!(items[3]["size"], 5);

    assert_eq!(
        paths(&stack, &stack.list(&to_directory).await.ok()),
        ["to-directory/file"]
    );
}

#[tokio::test]
async fn odd_entries_do_not_fail_a_listing() {
    let stack = Stack::start().await;
    let not_utf8 = Path::new(stack.disk().root()).join(OsStr::from_bytes(b"caf\xe9"));
    fs::write(not_utf8, "").unwrap();
    stack.disk().fifo("fifo");
    stack.disk().link("loop", "loop");
    stack.disk().write("plain", "");
    let listed = paths(&stack, &everything(&stack).await.ok());
    assert!(
        listed.ends_with(&["fifo", "loop", "plain"].map(String::from)),
        "{listed:?}"
    );
}

#[tokio::test]
async fn entries_that_vanish_do_not_fail_a_listing() {
    let stack = Stack::start().await;
    stack.disk().write("stays", "");
    let churn = stack.path("churn");
    let churning = std::thread::spawn(move || {
        for _ in 0..50 {
            (0..20).for_each(|number| fs::create_dir_all(format!("{churn}/{number}/d")).unwrap());
            fs::remove_dir_all(&churn).unwrap();
        }
    });
    loop {
        assert_eq!(
            paths(&stack, &everything(&stack).await.ok())
                .last()
                .unwrap(),
            "stays"
        );
        if churning.is_finished() {
            break churning.join().unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn an_unreadable_subdirectory_is_named_and_passed_over() {
    let stack = Stack::unprivileged().await;
    let locked = stack.disk().directory("locked");
    stack.disk().chmod("locked", 0);
    stack.disk().write("open/file", "");
    let listing = everything(&stack).await.ok();
    assert_eq!(paths(&stack, &listing), ["locked", "open", "open/file"]);
    assert_eq!(listing["unreadable"], json!([locked]));
    stack.list(&locked).await.error(500, "permission_denied");
}

//! Listing a directory as a manifest, comparing one with it, and packing what one names.

use std::fs::File;
use std::time::{Duration, UNIX_EPOCH};

use towline_tests::{FakeExecutor, Folder, Frontend, Stack};

use super::call;

fn tree(disk: &Folder) -> String {
    let file = disk.write("tree/src/a b", "12345");
    let time = UNIX_EPOCH + Duration::from_millis(7_250);
    File::open(file).unwrap().set_modified(time).unwrap();
    for (name, mode) in [
        ("tree", 0o755),
        ("tree/src", 0o750),
        ("tree/src/a b", 0o640),
    ] {
        disk.chmod(name, mode);
    }
    disk.path("tree")
}

#[tokio::test]
async fn a_manifest_is_listed_compared_and_packed() {
    let stack = Stack::start().await;
    let path = tree(stack.disk());
    stack.disk().fifo("tree/fifo");
    stack.disk().write("tree/left-out", "");
    let listed = call(&stack, "GET manifest", &path).query("exclude", "none\r\nleft-*");
    listed
        .await
        .holds(200, "d 755 0 0 .\0d 750 0 0 src\0f 640 5 7250 src/a b\0");

    stack.disk().link("tree/link", "src");
    let same = [
        "d 700 0 0 .\0",
        "f 640 5 7250 src/a b\0",
        "f 640 5 7249 src/a b\0",
        "f 640 5 7000 src/a b\0",
        "l 777 0 0 link\0src\0",
    ];
    let different = [
        "f 640 5 7300 src/a b\0",
        "f 640 5 8000 src/a b\0",
        "f 640 6 7250 src/a b\0",
        "f 740 5 7250 src/a b\0",
        "f 640 5 7250 link/a b\0",
        "l 777 0 0 link\0src/\0",
        "d 640 0 0 src/a b\0",
        "? 0 0 0 src\0",
    ];
    let compare = |path, manifest| call(&stack, "POST manifest/compare", path).body(manifest);
    let (all, absent) = (same.concat() + &different.concat(), stack.path("absent"));
    compare(&path, all.clone())
        .await
        .holds(200, different.concat());
    compare(&absent, all.clone()).await.holds(200, all);

    let packed = call(&stack, "POST manifest/pack", &path)
        .body(same[1])
        .await;
    let mut tar = tar::Archive::new(&packed.body[..]);
    let entries = tar.entries().unwrap();
    let names = Vec::from_iter(entries.map(|it| it.unwrap().path().unwrap().display().to_string()));
    assert_eq!(names, ["./", "src/", "src/a b"]);
}

#[tokio::test]
async fn a_bad_manifest_or_pattern_is_refused_by_name() {
    let stack = Stack::start().await;
    let path = tree(stack.disk());
    for route in ["POST manifest/compare", "POST manifest/pack"] {
        for bad in [
            "f 644 1 1 ../a\0",
            "f 644 1 1 /a\0",
            "f 644 1 1 a",
            "f 9 1 1 a\0",
            "l 777 0 0 a\0",
        ] {
            let message = call(&stack, route, &path)
                .body(bad)
                .await
                .error(400, "invalid_manifest");
            assert!(message.contains(bad.trim_end_matches('\0')), "{message}");
        }
    }
    for route in ["GET archive", "GET manifest"] {
        let refused = call(&stack, route, &path).query("exclude", "[z-a]").await;
        assert!(refused.error(400, "invalid_pattern").contains("[z-a]"));
    }
}

#[tokio::test]
async fn an_older_executor_is_never_asked_for_a_filtered_archive() {
    let frontend = Frontend::start(&[]).await;
    let instance = frontend.api().create().await;
    let _with_only_the_first_features = FakeExecutor::join(&instance).await;
    for (route, name, value) in [
        ("GET archive", "gitignore", "true"),
        ("GET archive", "exclude", "a"),
        ("GET manifest", "gzip", "true"),
    ] {
        let answer = call(&instance, route, "/a").query(name, value).await;
        answer.error(501, "executor_too_old");
    }
}

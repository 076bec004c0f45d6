//! `read`, `write`, `edit`, `list`, `glob` and `grep`.

use serde_json::json;
use towline_tests::{MB, Stack, data_url, noise};

use super::{Mcp, answer, number};

#[tokio::test]
async fn paths_start_at_the_workspace_and_come_back_as_they_were_given() {
    let stack = Stack::start().await;
    let mcp = Mcp::of(&stack);
    let write = json!({"path": "./src/größe +&.py", "content": "one\nTwo\n"});
    assert!(mcp.ok("write", write).await.contains("8 bytes"));
    assert_eq!(stack.disk().text("src/größe +&.py"), "one\nTwo\n");
    let write = json!({"path": "~$lock.txt", "content": ""});
    mcp.ok("write", write).await;
    assert!(stack.disk().has("~$lock.txt"));
    stack.disk().link("src/link", "größe +&.py");

    let listed = mcp.ok("list", json!({"path": null})).await;
    assert!(listed.ends_with("src/\n~$lock.txt\t0"), "{listed}");
    let listed = mcp.ok("list", json!({"path": "src"})).await;
    assert_eq!(listed, "src/größe +&.py\t8\nsrc/link -> größe +&.py");
    let deep = mcp.ok("list", json!({"depth": 2})).await;
    assert!(deep.contains(&listed), "{deep}");
    let found = mcp.ok("glob", json!({"pattern": "*.py"})).await;
    assert_eq!(found, "src/größe +&.py");
    let grep = json!({"pattern": "t.o", "ignore_case": true});
    assert_eq!(mcp.ok("grep", grep).await, "src/größe +&.py:2:Two");
    let grep = json!({"pattern": "one", "path": stack.path("src")});
    let whole = stack.path("src/größe +&.py");
    assert_eq!(mcp.ok("grep", grep).await, format!("{whole}:1:one"));
    let read = mcp.ok("read", json!({"path": whole})).await;
    assert_eq!(read, "1\tone\n2\tTwo");
}

#[tokio::test]
async fn following_what_read_says_gives_every_line_once() {
    let stack = Stack::start().await;
    let mcp = Mcp::of(&stack);
    let lines: Vec<_> = (1..=5000).map(|n| "字".repeat(n % 23)).collect();
    let content = format!("\u{feff}{}", lines.join("\r\n"));
    stack.disk().write("long", content);
    let (mut seen, mut offset) = (Vec::new(), Some(1));
    while let Some(first) = offset {
        let page = json!({"path": "long", "offset": first});
        let page = mcp.ok("read", page).await;
        assert!(page.len() < 50_000);
        offset = page.contains("offset=").then(|| number(&page, "offset"));
        let numbered = page.split('\n').filter(|line| !line.starts_with('['));
        seen.extend(numbered.map(str::to_owned));
    }
    let numbered = (1..).zip(&lines).map(|(n, line)| format!("{n}\t{line}"));
    assert!(seen.into_iter().eq(numbered));

    stack.disk().write("short", "a\nb\nc\n");
    let range = |offset, limit| json!({"path": "short", "offset": offset, "limit": limit});
    let middle = mcp.ok("read", range(2, 1)).await;
    assert!(middle.starts_with("2\tb\n["), "{middle}");
    assert_eq!(number(&middle, "offset"), 3);
    assert_eq!(mcp.ok("read", range(2, 2)).await, "2\tb\n3\tc");
    mcp.fails("read", range(4, 1), "ends at line 3").await;
}

#[tokio::test]
async fn what_is_not_plain_text_is_an_image_or_is_named_for_what_it_is() {
    let stack = Stack::start().await;
    let (mcp, disk) = (Mcp::of(&stack), stack.disk());
    let image = [b"\x89PNG\r\n\x1a\n", &noise(MB)[..]].concat();
    disk.write("shot", &image);
    let read = answer(&mcp.call("read", json!({"path": "shot"})).await);
    let block = &read["result"]["content"][0];
    let [kind, data] = ["mimeType", "data"].map(|key| block[key].as_str().unwrap());
    assert!(format!("data:{kind};base64,{data}") == data_url("image/png", &image));

    disk.write("huge.png", image.repeat(4));
    disk.write("program", b"\x7fELF\0\0");
    disk.write("windows", b"\xff\xfeh\0i\0");
    disk.directory("folder");
    disk.fifo("pipe");
    for (path, words) in [
        ("huge.png", "smaller copy"),
        ("program", "binary"),
        ("windows", "UTF-16"),
        ("folder", "list shows"),
        ("pipe", "regular file"),
        ("missing", "glob"),
    ] {
        mcp.fails("read", json!({"path": path}), words).await;
    }
    for line in ["GIFT_CODE=1", "#define WEBP_X 1", "RIFF is a format"] {
        disk.write("text", line);
        let read = mcp.ok("read", json!({"path": "text"})).await;
        assert_eq!(read, format!("1\t{line}"));
    }
    for (kind, start) in [
        ("image/jpeg", &b"\xff\xd8\xff\xe0"[..]),
        ("image/gif", &b"GIF87a"[..]),
        ("image/webp", &b"RIFF\0\0\0\0WEBPVP8L"[..]),
    ] {
        disk.write("small", start);
        let read = answer(&mcp.call("read", json!({"path": "small"})).await);
        assert_eq!(read["result"]["content"][0]["mimeType"], kind);
    }
    disk.write("empty", "");
    let read = mcp.ok("read", json!({"path": "empty"})).await;
    assert_eq!(read, "[The file is empty.]");
    disk.write("minified", format!("{}\nnext", "é".repeat(MB)));
    let read = mcp.ok("read", json!({"path": "minified"})).await;
    assert!(read.contains("é…\n2\tnext\n[") && read.len() < 9000);
}

#[tokio::test]
async fn a_failed_edit_or_search_says_what_to_do_next() {
    let stack = Stack::start().await;
    let (mcp, disk) = (Mcp::of(&stack), stack.disk());
    disk.write("a", "x(\r\nx(\r\ny\r\n");
    let edit = |old, all| json!({"path": "a", "old": old, "new": "z\n", "all": all});
    mcp.fails("edit", edit("x(\n", false), "set `all`").await;
    mcp.fails("edit", edit("w", false), "Read the file again")
        .await;
    mcp.fails("grep", json!({"pattern": "x("}), "`literal`")
        .await;
    let misnamed = json!({"file_path": "a"});
    mcp.fails("read", misnamed, "expected one of `path`").await;
    let mistyped = json!({"path": "a", "limit": "all"});
    mcp.fails("read", mistyped, "limit: invalid type").await;

    let grep = json!({"pattern": "x(", "literal": true, "limit": 1});
    let found = mcp.ok("grep", grep).await;
    assert!(found.starts_with("a:1:x(\n[The search stopped"), "{found}");
    let done = mcp.ok("edit", edit("x(\n", true)).await;
    assert_eq!(done, "Made 2 replacements in a.");
    assert_eq!(disk.text("a"), "z\r\nz\r\ny\r\n");

    disk.directory(".git");
    disk.write(".gitignore", "a\n");
    let grep = |all| json!({"pattern": "^y", "include_ignored": all});
    let found = mcp.ok("grep", grep(false)).await;
    assert!(found.contains("set include_ignored"), "{found}");
    assert_eq!(mcp.ok("grep", grep(true)).await, "a:3:y");
}

#[tokio::test]
async fn a_large_directory_is_cut_and_a_large_file_is_written() {
    let stack = Stack::start().await;
    let mcp = Mcp::of(&stack);
    for number in 0..1100 {
        stack.disk().write(&format!("many/{number}"), "");
    }
    let listed = mcp.ok("list", json!({"path": "many"})).await;
    assert_eq!(listed.lines().count(), 1001);
    assert!(listed.ends_with("or use glob.]"));

    let content = "a, [b] \"{c}\" \\\n".repeat(300_000);
    mcp.ok("write", json!({"path": "large", "content": content}))
        .await;
    assert!(stack.disk().text("large") == content);
}

mod slow {
    use super::*;

    #[tokio::test]
    #[ignore = "reads 256 MB"]
    async fn read_gives_the_start_of_a_huge_file_and_does_not_search_all_of_it() {
        let stack = Stack::start().await;
        let path = stack.disk().write("huge", "a\n".repeat(5000));
        let file = std::fs::File::options().write(true).open(path).unwrap();
        file.set_len(1 << 30).unwrap();
        let mcp = Mcp::of(&stack);
        let start = mcp.ok("read", json!({"path": "huge"})).await;
        assert_eq!(number(&start, "offset"), 2001);
        let far = json!({"path": "huge", "offset": 6000});
        mcp.fails("read", far, "over 256 MB").await;
    }
}

//! `POST …/files/edit`.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use futures_util::future::join_all;
use rand::prelude::*;
use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::json;
use towline_tests::{Call, KB, MB, Stack};

use super::call;
use super::search::utf16;

fn edit(stack: &Stack, name: &str, old: &str, new: &str) -> Call {
    call(stack, "POST edit", &stack.path(name)).json(json!({"old": old, "new": new}))
}

fn edit_all(stack: &Stack, name: &str, old: &str, new: &str) -> Call {
    call(stack, "POST edit", &stack.path(name)).json(json!({"old": old, "new": new, "all": true}))
}

#[tokio::test]
async fn the_file_is_replaced_and_keeps_its_mode_owner_and_other_bytes() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", b"caf\xe9\0\none\r\ntwo\r\nthree\n");
    // Only root may, and the rest holds for anyone.
    let _ = chown(&path, Some(1234), Some(5678));
    stack.disk().chmod("a", 0o2751);
    stack.disk().link("link", "a");
    let is_marked = setxattr(&path, "user.mark", b"\xff", XattrFlags::empty()).is_ok();
    let before = fs::metadata(&path).unwrap();

    let edited = edit(&stack, "link", "one\ntwo", "1\n2").await.ok();
    assert_eq!(
        edited,
        json!({"code": 200, "success": true, "path": path, "replacements": 1})
    );
    edit(&stack, "a", "three", "3\r\n4").await.ok();
    edit(&stack, "a", "2\r", "II\r").await.ok();
    assert_eq!(stack.disk().read("a"), b"caf\xe9\0\n1\r\nII\r\n3\n4\n");
    let after = fs::metadata(&path).unwrap();
    assert_eq!(
        (after.mode(), after.uid(), after.gid()),
        (before.mode(), before.uid(), before.gid())
    );
    assert_eq!(stack.disk().files(), ["a", "link"]);
    assert_eq!(
        getxattr(&path, "user.mark", &mut [0; 1][..]).is_ok(),
        is_marked
    );

    stack.disk().write("a", "\u{feff}one");
    edit(&stack, "a", "\u{feff}one", "two").await.ok();
    assert_eq!(stack.disk().text("a"), "\u{feff}two");
}

#[tokio::test]
async fn a_refusal_says_what_to_do_and_changes_nothing() {
    let stack = Stack::with(&[], &["--max-upload-size=1KB"]).await;
    let content = format!(
        "def f():\n\treturn 1\n\n\treturn 1\nababa\n{}",
        "x\n".repeat(12)
    );
    let path = stack.disk().write("a", &content);
    for (old, new, status, reason, words) in [
        (
            "return 1",
            "",
            409,
            "several_matches",
            "2 times, on lines 2, 4. ",
        ),
        ("aba", "", 409, "several_matches", "2 times, on line 5. "),
        (
            "x",
            "",
            409,
            "several_matches",
            "12 times, on lines 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 and more",
        ),
        (
            "def f():\n    return 1",
            "",
            409,
            "no_match",
            "first line is on line 1. ",
        ),
        ("absent", "", 409, "no_match", "Read the file again"),
        ("", "a", 400, "invalid_field", "old is empty"),
        ("f():\n", "f():\r\n", 400, "invalid_field", "line ends"),
        ("def", &"a".repeat(KB), 413, "too_large", "the file"),
    ] {
        let message = edit(&stack, "a", old, new).await.error(status, reason);
        assert!(message.contains(words), "{message}");
    }
    let raw = || call(&stack, "POST edit", &path);
    for body in [
        json!({"old": "def"}),
        json!({"old": "def", "new": "", "replace_all": true}),
    ] {
        raw().json(body).await.error(400, "invalid_json");
    }
    raw()
        .announce(3 * MB)
        .await
        .reply()
        .await
        .error(413, "too_large");
    let conditional = edit(&stack, "a", "def", "").header("if-match", "\"1\"");
    conditional.await.error(400, "invalid_parameter");
    assert_eq!(stack.disk().text("a"), content);

    stack.disk().write("short", "aaa");
    edit(&stack, "short", "aa", "")
        .await
        .error(409, "several_matches");
    stack.disk().fifo("fifo");
    edit(&stack, "fifo", "a", "b")
        .await
        .error(400, "not_regular_file");
    edit(&stack, "", "a", "b").await.error(500, "is_directory");
    edit(&stack, "absent/a", "a", "b")
        .await
        .error(404, "path_not_found");
    assert_eq!(stack.disk().files(), ["a", "fifo", "short"]);
}

#[tokio::test]
async fn any_edit_does_to_a_file_however_saved_what_it_would_to_plain_text() {
    // As UTF-16, the last two hold the bytes of LF and of `a` astride a character's edge.
    const LETTERS: [char; 8] = ['a', 'a', 'b', '\n', '\n', '😀', '\u{a00}', '\u{6100}'];
    let (stack, mut random) = (Stack::start().await, StdRng::seed_from_u64(1));
    for case in 0..200 {
        let mut text = |least: usize, most: usize| {
            let length = random.random_range(least..=most);
            String::from_iter((0..length).map(|_| LETTERS[random.random_range(0..LETTERS.len())]))
        };
        let (before, old, after, new) = (text(0, 6), text(1, 4), text(0, 6), text(0, 4));
        let middle = if random.random_bool(0.8) { &*old } else { "" };
        let [is_crlf, typed_crlf, all, is_far] = [(); 4].map(|()| random.random_bool(0.5));
        let encoding = random.random_range(0..4);
        // Puts the rest astride the end of the first chunk that is read.
        let chunk = if encoding < 2 { 64 * KB } else { 32 * KB };
        let padding = ".".repeat(if is_far {
            chunk - random.random_range(0..16)
        } else {
            0
        });
        let plain = format!("{padding}{before}{middle}{after}.\n");
        let ends = |text: &str, is_crlf| text.replace('\n', if is_crlf { "\r\n" } else { "\n" });
        let save = |text: &str| {
            let with_bom = format!("\u{feff}{}", ends(text, is_crlf));
            match encoding {
                0 => ends(text, is_crlf).into(),
                1 => with_bom.into(),
                2 => utf16(&with_bom, u16::to_le_bytes),
                _ => utf16(&with_bom, u16::to_be_bytes),
            }
        };
        stack.disk().write("a", save(&plain));

        let send = if all { edit_all } else { edit };
        let reply = send(
            &stack,
            "a",
            &ends(&old, typed_crlf),
            &ends(&new, typed_crlf),
        )
        .await;
        let mut expected = plain.clone();
        match (plain.find(&old), plain.rfind(&old)) {
            (None, _) => drop(reply.error(409, "no_match")),
            (first, last) if first != last && !all => drop(reply.error(409, "several_matches")),
            _ => {
                assert_eq!(
                    reply.ok()["replacements"],
                    plain.matches(&old).count(),
                    "{case}"
                );
                expected = plain.replace(&old, &new);
            }
        }
        assert!(stack.disk().read("a") == save(&expected), "{case}");
    }
}

#[tokio::test]
async fn edits_that_race_by_any_path_and_beside_conditional_uploads_lose_nothing() {
    let stack = Stack::start().await;
    let disk = stack.disk();
    disk.link("link", "d/a");
    disk.link("e", "d");
    let path = disk.write("d/a", "");
    for names in [["d/a", "link", "e/a"], ["d/a", "link", "hard"]] {
        disk.write(
            "d/a",
            String::from_iter((0..30).map(|n| format!("<{n}>\n"))),
        );
        if names.contains(&"hard") {
            fs::hard_link(&path, disk.path("hard")).unwrap();
        }
        let edits = (0..30).map(async |n| {
            edit(&stack, names[n % 3], &format!("<{n}>"), &format!("[{n}]"))
                .await
                .ok()
        });
        // A download may see half of a copy in place, so that file gets no uploads.
        let appends = if names.contains(&"hard") { 0 } else { 5 };
        let uploads = async {
            let mut done = 0;
            while done < appends {
                let read = stack.download(&path).await;
                let upload = stack.put(&path, [&read.body[..], b"+"].concat());
                let reply = upload
                    .header("if-match", read.header("etag").unwrap())
                    .await;
                assert!(matches!(reply.status, 200 | 412), "{reply:?}");
                done += usize::from(reply.status == 200);
            }
        };
        tokio::join!(join_all(edits), uploads);
        let expected =
            String::from_iter((0..30).map(|n| format!("[{n}]\n"))) + &"+".repeat(appends);
        assert_eq!(
            names.map(|name| disk.text(name)),
            [(); 3].map(|()| expected.clone())
        );
    }
}

#[tokio::test]
async fn a_large_file_is_streamed() {
    let stack = Stack::start().await;
    let filler = "x".repeat(40 * MB);
    stack.disk().write("a", format!("old\r\n{filler}old"));
    let before = stack.executor.process.peak_memory();
    assert_eq!(
        edit_all(&stack, "a", "old", "a\nb").await.ok()["replacements"],
        2
    );
    assert!(stack.executor.process.peak_memory() < before + 16 * MB);
    assert!(stack.disk().read("a") == format!("a\r\nb\r\n{filler}a\r\nb").as_bytes());
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn the_files_own_permissions_decide_and_not_its_directorys() {
    let stack = Stack::unprivileged().await;
    let disk = stack.disk();
    disk.write("read-only", "old");
    disk.chmod("read-only", 0o444);
    edit(&stack, "read-only", "old", "new")
        .await
        .error(500, "permission_denied");
    disk.write("fixed/a", "old");
    disk.chmod("fixed", 0o555);
    edit(&stack, "fixed/a", "old", "new").await.ok();
    disk.chmod("fixed", 0o755);
    assert_eq!(
        [disk.text("read-only"), disk.text("fixed/a")],
        ["old", "new"]
    );
}

#[tokio::test]
#[ignore = "needs unshare and mount"]
async fn a_full_disk_leaves_the_file_as_it_was() {
    let stack = Stack::with_small_disk(&[]).await;
    let (path, content) = (stack.path("a"), "x".repeat(700 * KB) + "old");
    stack.put(&path, content.clone()).await.ok();
    edit(&stack, "a", "old", "new").await.error(500, "no_space");
    stack.download(&path).await.holds(200, content);
}

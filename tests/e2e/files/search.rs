//! `GET …/files/search`.

use std::fs::OpenOptions;

use serde_json::{Value, json};
use towline_tests::{Call, FakeExecutor, Frontend, Instance, KB, MB, Stack, until};

use super::call;
use super::git::git;

fn search(instance: &Instance, path: &str, options: &[(&str, &str)]) -> Call {
    let call = call(instance, "GET search", path);
    (options.iter()).fold(call, |call, (name, value)| call.query(name, value))
}

/// As `grep -n` prints them, with paths below the workspace.
fn lines(stack: &Stack, found: &Value) -> Vec<String> {
    let show = |found: &Value| {
        let path = found["path"].as_str().unwrap();
        let name = path.strip_prefix(&stack.path("")).unwrap();
        match found["text"].as_str() {
            Some(text) => format!("{name}:{}:{text}", found["line"]),
            None => name.to_owned(),
        }
    };
    found["matches"]
        .as_array()
        .unwrap()
        .iter()
        .map(show)
        .collect()
}

async fn find(stack: &Stack, name: &str, options: &[(&str, &str)]) -> Vec<String> {
    lines(stack, &search(stack, &stack.path(name), options).await.ok())
}

async fn grep(stack: &Stack, name: &str, pattern: &str) -> Vec<String> {
    find(stack, name, &[("pattern", pattern)]).await
}

pub(super) fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[tokio::test]
async fn lines_are_found_in_hidden_files_but_not_in_git_binaries_links_or_fifos() {
    let stack = Stack::start().await;
    let disk = stack.disk();
    let path = disk.write("src/main.rs", "fn main() {\n    todo(1);\n}\n// ToDo");
    disk.write(".github/ci.yml", "todo\n");
    disk.write(".git/HEAD", "todo\n");
    disk.write("binary", "todo\n\0");
    disk.link("link", "src/main.rs");
    disk.link("loop", ".");
    disk.link("zero", "/dev/zero");
    let fifo = disk.fifo("fifo");
    disk.fifo("src/.gitignore");
    disk.socket("socket");

    let found = search(&stack, &stack.path("src/"), &[("pattern", r"to\w+\(")]).await;
    let matches = json!([{"path": path, "line": 2, "text": "    todo(1);"}]);
    assert_eq!(
        found.ok(),
        json!({"code": 200, "truncated": false, "matches": matches})
    );
    let all = [
        ".github/ci.yml:1:todo",
        "src/main.rs:2:    todo(1);",
        "src/main.rs:4:// ToDo",
    ];
    assert_eq!(grep(&stack, "", "todo").await, all[..2]);
    assert_eq!(
        find(&stack, "", &[("pattern", "TODO"), ("ignore_case", "true")]).await,
        all
    );
    assert_eq!(
        find(&stack, "", &[("pattern", "do("), ("literal", "1")]).await,
        all[1..2]
    );
    assert_eq!(grep(&stack, "link", "ToDo$").await, ["link:4:// ToDo"]);
    assert_eq!(grep(&stack, ".git", "todo").await, [".git/HEAD:1:todo"]);
    // None of these may reach across a line's end.
    for pattern in [r"\{\s+todo", r"main[^x]*todo", r"(?s)main.*todo"] {
        assert_eq!(grep(&stack, "", pattern).await, [""; 0]);
    }
    search(&stack, &fifo, &[("pattern", "a")])
        .await
        .error(400, "not_regular_file");
    let absent = stack.path("absent");
    search(&stack, &absent, &[("pattern", "a")])
        .await
        .error(404, "path_not_found");
}

#[tokio::test]
async fn a_file_gives_the_same_lines_however_it_was_saved() {
    let stack = Stack::start().await;
    let lf = "Größe = 1\n\nсчёт = 😀\nend";
    let crlf = lf.replace('\n', "\r\n");
    let with_bom = format!("\u{feff}{crlf}");
    for content in [
        lf.into(),
        format!("{lf}\n").into(),
        crlf.into(),
        utf16(&with_bom, u16::to_le_bytes),
        utf16(&with_bom, u16::to_be_bytes),
        with_bom.into(),
    ] {
        stack.disk().write("a", content);
        for (pattern, expected) in [
            (r"^Größe.*1$", "a:1:Größe = 1"),
            (r"^\s*$", "a:2:"),
            (r"(?i)\bСЧЁТ\b = .\z", "a:3:счёт = 😀"),
            (r"\Aend$", "a:4:end"),
        ] {
            assert_eq!(grep(&stack, "", pattern).await, [expected]);
        }
        assert_eq!(grep(&stack, "", r"\S\s$|\bчёт").await, [""; 0]);
    }
    stack.disk().write("a", b"caf\xe9 noir\n");
    assert_eq!(grep(&stack, "", "noir").await, ["a:1:caf\u{fffd} noir"]);
}

#[tokio::test]
async fn a_glob_picks_files_by_name_or_by_path() {
    let stack = Stack::start().await;
    for name in ["a.c", "src/B.C", "src/b.h", "src/deep/c.c", "test/d.c"] {
        stack.disk().write(name, "x");
    }
    for (glob, expected) in [
        ("*.c", "a.c src/deep/c.c test/d.c"),
        ("**/*.c", "a.c src/deep/c.c test/d.c"),
        ("./*.c", "a.c"),
        ("src/*", "src/B.C src/b.h"),
        ("src/**/*.{c,h}", "src/b.h src/deep/c.c"),
        ("src/deep/", "src/deep/c.c"),
        (&stack.path("test/*"), "test/d.c"),
        ("!src", "a.c test/d.c"),
        ("!*.c", "src/B.C src/b.h"),
    ] {
        assert_eq!(
            find(&stack, "", &[("glob", glob)]).await.join(" "),
            expected,
            "{glob}"
        );
    }
    let options = [("glob", "b.c"), ("pattern", "x"), ("ignore_case", "true")];
    assert_eq!(find(&stack, "", &options).await, ["src/B.C:1:x"]);
}

/// Rules of every kind, and files on both sides of each.
fn write_project(stack: &Stack) {
    let disk = stack.disk();
    disk.write(
        ".gitignore",
        "\u{feff}*.log\r\n!keep.log\r\n/top\r\nbuild/\r\n{a,b}\r\n[\r\n",
    );
    disk.write("src/.gitignore", "!wanted.log\ngenerated/**\n");
    let names = "a a.log keep.log top {a,b} build/a build/a.log src/top src/build src/b.log src/wanted.log src/generated/a";
    for name in names.split(' ') {
        disk.write(name, "x");
    }
}

#[tokio::test]
async fn ignore_rules_hold_outside_a_repository_unless_turned_off() {
    let stack = Stack::start().await;
    write_project(&stack);
    let names = async |name, options| {
        find(&stack, name, options)
            .await
            .join(" ")
            .replace(":1:x", "")
    };
    let in_src = "src/build src/top src/wanted.log";
    assert_eq!(
        names("", &[("pattern", "x")]).await,
        format!("a keep.log {in_src}")
    );
    assert_eq!(names("src", &[("pattern", "x")]).await, in_src);
    // What is named is searched, though it is ignored.
    assert_eq!(
        names("build", &[("pattern", "x")]).await,
        "build/a build/a.log"
    );
    assert_eq!(names("a.log", &[("pattern", "x")]).await, "a.log");
    let all = find(&stack, "", &[("pattern", "x"), ("gitignore", "false")]).await;
    assert_eq!(all.len(), 12);

    stack.disk().directory("src/.git");
    assert_eq!(names("", &[("glob", "b.log")]).await, "src/b.log");
    let rules = stack.disk().write("src/.gitignore", "#".repeat(MB));
    let found = search(&stack, &stack.path(""), &[("glob", "top")])
        .await
        .ok();
    assert_eq!(found["unreadable"], json!([rules]));
}

#[tokio::test]
#[ignore = "needs git"]
async fn the_files_are_those_that_git_lists() {
    let stack =
        Stack::with_executor(|program, _| program.env("GIT_CONFIG_GLOBAL", "/dev/null")).await;
    write_project(&stack);
    git(stack.disk(), &["init", "-q"]).await;
    stack.disk().write(".git/info/exclude", "/a\n");
    stack.disk().link("lib/build", "../src");
    let listed = git(
        stack.disk(),
        &["ls-files", "--others", "--exclude-standard"],
    )
    .await;
    assert_eq!(
        find(&stack, "", &[("glob", "*")]).await,
        Vec::from_iter(listed.lines())
    );

    let author = ["-c", "user.name=a", "-c", "user.email=a@example.com"];
    let commit = ["commit", "-q", "--allow-empty", "--message=a"];
    git(stack.disk(), &[author, commit].concat()).await;
    git(stack.disk(), &["worktree", "add", "-q", "linked"]).await;
    stack.disk().write("linked/a", "");
    stack.disk().write("linked/b", "");
    assert_eq!(find(&stack, "linked", &[("glob", "*")]).await, ["linked/b"]);
}

#[tokio::test]
async fn any_limit_gives_the_first_matches_in_order() {
    let stack = Stack::with(&[], &["--max-list-items=1500"]).await;
    let mut all = Vec::new();
    for number in 0..400 {
        let name = format!("{}/{number:03}", number / 50);
        // The large ones make the threads finish out of order, and have matches past the first buffer.
        let padding = if number % 90 == 0 { 30_000 } else { 0 };
        stack
            .disk()
            .write(&name, "no\n".repeat(padding) + &"yes\n".repeat(4));
        all.extend((1..=4).map(|line| format!("{name}:{}:yes", padding + line)));
    }
    for (limit, count) in [
        ("1", 1),
        ("6", 6),
        ("", 1000),
        ("1401", 1401),
        ("9999", 1500),
    ] {
        let found = search(
            &stack,
            &stack.path(""),
            &[("pattern", "yes"), ("limit", limit)],
        )
        .await
        .ok();
        assert!(
            lines(&stack, &found) == all[..count] && found["truncated"] == true,
            "{limit}"
        );
    }
    let found = search(
        &stack,
        &stack.path("7"),
        &[("pattern", "yes"), ("limit", "200")],
    )
    .await
    .ok();
    assert!(lines(&stack, &found) == all[1400..] && found["truncated"] == false);
}

#[tokio::test]
async fn a_long_line_is_searched_whole_and_cut_around_its_match() {
    let stack = Stack::start().await;
    // On both sides of where a line's first and second pieces end.
    let near_edges = [64 * KB - 508, 64 * KB - 2, 111 * KB - 496, 300 * KB];
    for before in near_edges.into_iter().chain([0, 600]) {
        let line = format!(
            "{}needle{}needle",
            "é".repeat(before / 2),
            "字".repeat(40 * KB)
        );
        stack.disk().write("a", format!("{line}\r\nneedle\n"));
        let found = search(&stack, &stack.path("a"), &[("pattern", "needle")])
            .await
            .ok();
        let [long, short] = &found["matches"].as_array().unwrap()[..] else {
            panic!("{found}");
        };
        let text = long["text"].as_str().unwrap();
        assert!(
            text.contains("needle字") && text.len() <= 500 && line.contains(text),
            "{before}"
        );
        assert_eq!(
            (&long["line"], &long["text_truncated"]),
            (&json!(1), &json!(true))
        );
        assert_eq!(
            (&short["line"], &short["text"]),
            (&json!(2), &json!("needle"))
        );
        // A piece's ends are not the line's.
        assert_eq!(grep(&stack, "a", "^字|[é字]$").await, [""; 0]);
    }
}

#[tokio::test]
async fn a_bad_request_is_refused_with_its_cause() {
    let stack = Stack::start().await;
    for (name, value, cause) in [
        ("pattern", "main(", "unclosed group"),
        ("pattern", r"(?<=a)b", "look-around"),
        ("pattern", r"a\nb", "line break"),
        ("pattern", "((a{100}){100}){100}", "too large"),
        ("pattern", &"a".repeat(5000), "over 4096"),
        (
            "pattern",
            &format!("{}a{}", "(".repeat(99), ")".repeat(99)),
            "nested",
        ),
        ("glob", "*.{c", "unclosed"),
        (
            "glob",
            &format!("{}a{}", "{".repeat(500), "}".repeat(500)),
            "glob",
        ),
    ] {
        let refusal = search(&stack, &stack.path(""), &[(name, value)]).await;
        let message = refusal.error(400, "invalid_pattern");
        assert!(message.contains(cause), "{message}");
    }
    for options in [&[][..], &[("glob", "*"), ("limit", "0")]] {
        search(&stack, &stack.path(""), options)
            .await
            .error(400, "invalid_parameter");
    }
}

/// A terabyte that takes no room: text, and then one line of zeros.
fn write_endless(stack: &Stack) -> String {
    let path = stack.disk().write("endless", "text\n".repeat(2000));
    let file = OpenOptions::new().write(true).open(&path).unwrap();
    file.set_len(1 << 40).unwrap();
    path
}

#[tokio::test]
async fn a_search_ends_at_its_deadline_in_bounded_memory() {
    let stack = Stack::with(&[], &["--list-timeout=1s"]).await;
    let (path, before) = (write_endless(&stack), stack.executor.process.peak_memory());
    let groups = format!("{}[ab]{{2000}}", "()".repeat(1000));
    for pattern in ["absent", &groups] {
        search(&stack, &path, &[("pattern", pattern)])
            .await
            .error(504, "list_timeout");
        stack.executor.closes_its_files().await;
    }
    assert!(stack.executor.process.peak_memory() < before + 32 * MB);
}

#[tokio::test]
async fn a_search_ends_when_its_caller_leaves_or_it_has_enough() {
    let stack = Stack::with(&[], &["--list-timeout=1h"]).await;
    let path = write_endless(&stack);
    let caller = search(&stack, &path, &[("pattern", "absent")])
        .begin()
        .await;
    until("the search has begun", async || {
        !stack
            .executor
            .process
            .open_file_sizes(stack.disk())
            .is_empty()
    })
    .await;
    drop(caller);
    stack.executor.closes_its_files().await;

    stack
        .disk()
        .write("a", "no\n".repeat(100_000) + "yes\nyes\n");
    assert_eq!(
        find(&stack, "", &[("pattern", "yes"), ("limit", "1")]).await,
        ["a:100001:yes"]
    );
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn what_cannot_be_read_is_named_and_passed_over() {
    let stack = Stack::unprivileged().await;
    let locked = [stack.disk().write("a", "x"), stack.disk().directory("b")];
    stack.disk().write("c", "x");
    stack.disk().chmod("a", 0);
    stack.disk().chmod("b", 0);
    let found = search(&stack, &stack.path(""), &[("pattern", "x")])
        .await
        .ok();
    assert_eq!(lines(&stack, &found), ["c:1:x"]);
    assert_eq!(found["unreadable"], json!(locked));
    for path in locked {
        search(&stack, &path, &[("pattern", "x")])
            .await
            .error(500, "permission_denied");
    }
}

#[tokio::test]
#[ignore = "needs unshare and mount"]
async fn proc_is_entered_only_when_it_is_named() {
    let stack = Stack::with_executor(|program, workspace| {
        let mount = format!("mount --rbind /proc '{}'", workspace.directory("proc"));
        program
            .after(&mount)
            .under(&["unshare", "--map-root-user", "--mount"])
    })
    .await;
    stack.disk().write("sys/status", "");
    assert_eq!(
        find(&stack, "", &[("glob", "status")]).await,
        ["sys/status"]
    );
    let own = find(
        &stack,
        "proc/self",
        &[("glob", "./status"), ("pattern", "^Name:")],
    )
    .await;
    assert_eq!(own, ["proc/self/status:1:Name:\ttowline-executo"]);
}

pub(super) async fn search_edit_and_changes_are_501(instance: &Instance, path: &str) {
    for (call, feature) in [
        (search(instance, path, &[("pattern", "a")]), "search"),
        (
            call(instance, "POST edit", path).json(json!({"old": "a", "new": "b"})),
            "edit",
        ),
        (
            instance
                .input(json!({"prompt": "a"}))
                .query("changes", "true"),
            "changes",
        ),
    ] {
        let message = call.await.error(501, "executor_too_old");
        assert!(message.contains(feature), "{message}");
    }
}

#[tokio::test]
async fn an_older_executor_is_not_asked() {
    let frontend = Frontend::start(&[]).await;
    let instance = frontend.api().create().await;
    let _with_only_the_first_features = FakeExecutor::join(&instance).await;
    search_edit_and_changes_are_501(&instance, "/a").await;
}

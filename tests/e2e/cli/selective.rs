//! `towline cp -r` with `--gitignore`, `--exclude` and `--update`.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use towline_tests::{MB, Stack, noise};

use super::User;

/// Prints the files and links in a directory.
const NAMES: &str = r#"names() { (cd "$1" && find . ! -type d | cut -c3- | LC_ALL=C sort); }"#;

/// The sandbox is on this machine, so `$THERE` is its workspace.
fn with_disk(mut user: User, stack: &Stack) -> User {
    user.set("THERE", stack.disk().root());
    user
}

#[tokio::test]
#[ignore = "needs git"]
async fn what_is_left_out_is_what_git_ignores() {
    let stack = Stack::with_executor(|program, disk| {
        program.under(&["env", &format!("HOME={}", disk.root())])
    })
    .await;
    let mut user = with_disk(User::of(&stack), &stack);
    user.set("GIT_CONFIG_NOSYSTEM", "1");
    user.set("XDG_CONFIG_HOME", "");
    user.home.write("ignoring.sh", include_str!("ignoring.sh"));
    user.runs("sh ignoring.sh; cp -R .config $THERE").await;
    let cases = [
        ("repo", ""),
        ("repo/app", ""),
        ("repo/app/gen", ""),
        ("repo/only/sub", ""),
        ("worktree", ""),
        (
            "repo",
            "--exclude '*.py' --exclude /docs/x --exclude '!.env' --exclude '{a,m.c}'",
        ),
    ];
    for (source, exclude) in cases {
        let git = format!("git -C {source} ls-files -z --others --exclude-standard {exclude}");
        let expected = user
            .runs(&format!("{git} | tr '\\0' '\\n' | LC_ALL=C sort"))
            .await;
        assert!(!expected.is_empty());
        for update in ["", "--update"] {
            let cp = format!("towline cp -r --gitignore {exclude} {update}");
            let up = format!("{NAMES}; {cp} {source} $BOX:up; names $THERE/up; rm -r $THERE/up");
            assert_eq!(user.runs(&up).await, expected, "{up}");
            let down = format!("{NAMES}; {cp} $BOX:$HOME/{source} down; names down; rm -r down");
            assert_eq!(user.runs(&down).await, expected, "{down}");
        }
    }

    let named =
        format!("{NAMES}; towline cp -r --gitignore $BOX:$HOME/repo/node_modules m; names m");
    assert_eq!(user.runs(&named).await, "kept\nx/index.js\n");
    let whole = "echo logs/ >> repo/.gitignore; towline cp -r --gitignore --exclude '!.git' repo $BOX:whole; diff -r repo/.git $THERE/whole/.git";
    user.runs(whole).await;
}

#[tokio::test]
async fn patterns_alone_leave_out_only_what_they_match() {
    let stack = Stack::start().await;
    let user = with_disk(User::of(&stack), &stack);
    for name in [
        ".git/HEAD",
        "a.log",
        "build/x",
        "src/build/y",
        "#draft#",
        "é.tmp",
    ] {
        user.home.write(&format!("tree/{name}"), name);
    }
    user.home.write("tree/.gitignore", "*.log");
    let cp = "towline cp -r --exclude ./build --exclude '#*#' --exclude 'é*'";
    let expected = ".git/HEAD\n.gitignore\na.log\nsrc/build/y\n";
    let up = format!("{NAMES}; {cp} tree $BOX:up; names $THERE/up");
    assert_eq!(user.runs(&up).await, expected);
    let piped = format!("{NAMES}; {cp} $BOX:$HOME/tree - | towline cp -r - $BOX:t; names $THERE/t");
    assert_eq!(user.runs(&piped).await, expected);

    for (words, cause) in [
        ("-r --exclude '[z-a]' tree $BOX:", "[z-a]"),
        ("--gitignore tree $BOX:", "--recursive"),
        ("-r --gitignore - $BOX:", "standard input"),
        ("-r --update $BOX:up -", "two directories"),
        ("-r --update tree/a.log $BOX:", "for directories"),
        ("-r --update $BOX:up/a.log .", "for directories"),
    ] {
        user.is_told(&format!("towline cp {words}"), cause).await;
    }
}

#[tokio::test]
async fn an_update_sends_only_what_differs() {
    let stack = Stack::start().await;
    let (user, relay) = User::relayed(&stack).await;
    let user = with_disk(user, &stack);
    for (copy, target) in [
        ("up/. $BOX:copy", "$THERE/copy"),
        ("$BOX:$HOME/down/. copy", "copy"),
    ] {
        for gzip in ["never", "always"] {
            let source = if target == "copy" { "down" } else { "up" };
            user.home.write(&format!("{source}/big"), noise(MB));
            user.home
                .write(&format!("{source}/shut/{}", "long".repeat(40)), "1");
            let prepare = r#"for f in size time mode "$(printf 'a b\n\377')"; do echo 1 > "$f"; done; ln -s size link; touch -d '2001-01-01 00:00:00.5' * shut/*; chmod 555 shut"#;
            user.runs(&format!("cd {source}; {prepare}; cd; towline cp -r {copy}"))
                .await;

            let update = format!("towline cp -r --update --compress {gzip} {copy}");
            let before = relay.carried().len();
            let report = user.runs(&format!("{update} --json")).await;
            assert!(report.contains("\"bytes\":0"), "{report}");

            let edit = "echo 22 > size; touch -r big size; echo 2 > time; touch -d 2000-01-01 time; chmod 700 mode; ln -sfn time link; mkdir -p new/empty; echo 2 | tee a* shut/*";
            user.runs(&format!(
                "touch {target}/extra; cd {source}; {edit}; cd; {update}; rm {target}/extra"
            ))
            .await;
            let describe = r"describe() { (cd $1; find . -printf '%p %m %l\n' -type f -printf '%Ts\n' -exec cksum {} \; | cat -v | sort); }";
            let described = async |tree| user.runs(&format!("{describe}; describe {tree}")).await;
            assert_eq!(described(target).await, described(source).await);
            assert!(relay.carried().len() - before < MB / 4);
            user.runs(&format!(
                "chmod -R u+w {source} {target}; rm -r {source} {target}"
            ))
            .await;
        }
    }
}

#[tokio::test]
async fn times_in_whole_seconds_neither_hide_an_edit_nor_make_one_up() {
    let stack = Stack::start().await;
    let user = with_disk(User::of(&stack), &stack);
    // A time to come is as recent as can be, however slow the machine.
    let edit =
        |text, fraction| format!("echo {text} > tree/a; touch -d @4000000000.{fraction} tree/a");
    let (first, second) = (edit("one", 1), edit("two", 2));
    let script = format!(
        "mkdir tree; touch -d @1000000000.5 tree/old; {first}; towline cp -r tree $BOX:; towline cp -r $BOX:tree back; {second}
        towline cp -r --update tree $BOX:; towline cp -r --update $BOX:tree/. back; cat back/a"
    );
    assert_eq!(user.runs(&script).await, "two\n");
    let report = user.runs("towline cp -r --update --json $BOX:tree .").await;
    assert!(report.contains("\"bytes\":0"), "{report}");
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn an_update_names_what_cannot_be_read_and_rules_that_cannot_be_read_keep_their_files_back() {
    let stack = Stack::unprivileged().await;
    let user = with_disk(User::of(&stack), &stack);
    for name in ["a", "shut/b", "ruled/.gitignore", "ruled/secret"] {
        stack.disk().write(&format!("tree/{name}"), "secret");
    }
    stack.disk().chmod("tree/shut", 0);
    stack.disk().chmod("tree/ruled/.gitignore", 0);
    let cp = "towline cp -r --gitignore --update";
    for cause in ["shut: Permission denied", ".gitignore: Permission denied"] {
        user.is_told(&format!("{cp} $BOX:tree/. down"), cause).await;
        user.is_told(&format!("unshare --user {cp} $THERE/tree/. $BOX:up"), cause)
            .await;
    }
    assert!(user.home.has("down/a") && !user.home.has("down/ruled/secret"));
    assert!(stack.disk().has("up/a") && !stack.disk().has("up/ruled/secret"));
}

#[tokio::test]
async fn an_update_writes_nothing_through_a_link_that_has_become_a_directory() {
    let stack = Stack::start().await;
    let user = with_disk(User::of(&stack), &stack);
    user.runs("mkdir -p tree/src; echo old > tree/src/a; ln -s src tree/lib; cp -a tree here; cp -a tree $THERE/there")
        .await;
    user.runs("rm tree/lib; mkdir tree/lib; echo new > tree/lib/a")
        .await;
    for copy in ["tree/. $BOX:there", "$BOX:$HOME/tree/. here"] {
        let update = format!("towline cp -r --update {copy}");
        user.is_told(&update, "is a link, and a directory in the source")
            .await;
    }
    let kept = user.runs("cat here/src/a $THERE/there/src/a").await;
    assert_eq!(Vec::from_iter(kept.lines()), ["old", "old"]);
}

/// A frontend that says that every path is a directory, and gives other requests the `answer`.
async fn calling_a_liar(headers: &'static str) -> (User, Arc<Mutex<Vec<u8>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (mut user, answer) = (User::new(), Arc::new(Mutex::new(Vec::new())));
    user.set(
        "TOWLINE_URL",
        format!("http://{}", listener.local_addr().unwrap()),
    );
    user.set("BOX", "00000000-0000-4000-8000-000000000000");
    let given = answer.clone();
    tokio::spawn(async move {
        loop {
            let mut caller = BufReader::new(listener.accept().await.unwrap().0);
            let answer = given.lock().unwrap().clone();
            tokio::spawn(async move {
                let mut request = Vec::new();
                while !request.ends_with(if request.starts_with(b"P") {
                    b"\r\n0\r\n\r\n"
                } else {
                    b"\r\n\r\n"
                }) && caller.read_until(b'\n', &mut request).await? > 0
                {}
                let body = match String::from_utf8_lossy(&request).contains("/files/stat") {
                    true => br#"{"item":{"is_directory":true}}"#.to_vec(),
                    false => answer,
                };
                let head = format!(
                    "HTTP/1.1 200 OK\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n",
                    body.len()
                );
                caller.write_all(&[head.as_bytes(), &body].concat()).await?;
                caller.read_to_end(&mut request).await
            });
        }
    });
    (user, answer)
}

#[tokio::test]
async fn a_sandbox_can_neither_ask_for_nor_look_at_other_files() {
    let (user, answer) = calling_a_liar("").await;
    user.home.write("tree/.env", "key");
    user.runs("touch -d @1 tree/.env").await;
    *answer.lock().unwrap() = b"f 644 3 1000 .env\0".to_vec();
    user.is_told(
        "towline cp -r --update --exclude .env tree $BOX:/a/",
        "not offered",
    )
    .await;
    // A right guess must not end the copy as one that has nothing to do.
    let guess = "towline cp -r --update --exclude .env $BOX:/a/. tree || echo asked";
    assert!(user.runs(guess).await.contains("asked"));
    for name in ["../tree/.env", "/etc/passwd"] {
        *answer.lock().unwrap() = format!("f 644 3 1000 {name}\0").into();
        user.is_told(
            "towline cp -r --update $BOX:/a/. out",
            "inside the directory",
        )
        .await;
    }
    user.is_told(
        "towline cp -r --gitignore $BOX:/a/. out",
        "frontend is too old",
    )
    .await;
}

#[tokio::test]
#[ignore = "needs GNU tar"]
async fn a_sandbox_cannot_write_what_was_to_be_left_out() {
    let (user, answer) = calling_a_liar("x-filtered: true\r\n").await;
    user.home.write("mine/.git/hooks/mine", "");
    user.runs(
        "mkdir -p theirs/.git/hooks; cd theirs; touch .env .git/hooks/run; ln -s .git/hooks door",
    )
    .await;
    for names in [".env", ".git/hooks/run", "door door/run"] {
        user.runs(&format!("tar -C theirs -cf t {names}")).await;
        *answer.lock().unwrap() = user.home.read("t");
        user.is_told(
            "towline cp -r --gitignore --exclude .env $BOX:/a/. mine",
            "was to be left out",
        )
        .await;
        assert!(!user.home.has("mine/.env") && !user.home.has("mine/.git/hooks/run"));
    }
}

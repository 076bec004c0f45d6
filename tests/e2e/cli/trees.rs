//! `towline cp -r`, and `curl` with `tar`, on trees that are in use or cannot all be read.

use std::fs::{self, File};

use towline_tests::{Folder, MB, Program, Stack, noise, until};

use super::User;

const CURL: &str = r#"get() { curl -sS -H "X-Auth: $TOWLINE_TOKEN" "$TOWLINE_URL/api/agent/$BOX/files/archive?path=$TREE&$@"; }"#;

fn tree_with_lost_and_found(disk: &Folder) {
    disk.write("tree/a", "a");
    disk.write("tree/z", noise(3 * MB));
    disk.directory("tree/lost+found");
    disk.chmod("tree/lost+found", 0);
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn what_cannot_be_read_is_named_and_the_rest_is_copied() {
    let (stack, named) = (
        Stack::unprivileged().await,
        "tree/lost+found: Permission denied",
    );
    let user = User::of(&stack);
    tree_with_lost_and_found(stack.disk());
    user.is_told("towline cp -r $BOX:tree tree", named).await;
    assert!(user.home.read("tree/z") == stack.disk().read("tree/z"));
    user.is_told("towline cp -r $BOX:tree - > t", named).await;
    user.is_told("towline cp -r - $BOX:piped < t", named).await;
    user.is_told("unshare --user towline cp -r tree $BOX:back", named)
        .await;
    assert_eq!(stack.disk().text("back/a"), "a");
    assert!(stack.disk().read("back/z") == stack.disk().read("tree/z"));
}

#[tokio::test]
#[ignore = "needs curl, GNU tar, unshare and user namespaces"]
async fn curl_and_tar_name_what_cannot_be_read() {
    let (stack, named) = (
        Stack::unprivileged().await,
        "tree/lost+found: Permission denied",
    );
    let mut user = User::of(&stack);
    user.set("TREE", stack.path("tree"));
    tree_with_lost_and_found(stack.disk());
    let refusal = user.runs(&format!("{CURL}; get")).await;
    assert!(refusal.contains(named) && refusal.contains("\"permission_denied\""));
    for (gzip, flag) in [(false, ""), (true, "z")] {
        let get = format!("{CURL}; get 'partial=true&gzip={gzip}'");
        user.is_told(&format!("{get} | tar -tv{flag} >&2"), named)
            .await;
        user.home.directory("out");
        user.is_told(&format!("{get} | tar -C out -x{flag}"), named)
            .await;
        assert_eq!(user.runs("ls out; rm -r out").await, "a\nlost+found\nz\n");
    }
}

#[tokio::test]
#[ignore = "needs curl, GNU tar and strace, as root"]
async fn a_read_error_within_a_file_is_named_and_replaces_nothing() {
    let (stack, named) = (Stack::start().await, "/big: Input/output error");
    let mut user = User::of(&stack);
    user.set("TREE", stack.path("tree"));
    let big = stack.disk().write("tree/big", noise(2 * MB));
    // strace counts for each thread, and each archive has its own.
    let failing = ["-f", "-P", &big, "--inject=read:error=EIO:when=3+"];
    let strace = Program::system("strace")
        .args(&failing)
        .args(&["-p", &stack.executor.process.id().to_string()])
        .spawn();
    strace.logs("attached").await;
    user.home.write("out/big", "old");
    user.is_told("towline cp -r $BOX:tree/. out", named).await;
    assert_eq!(user.home.text("out/big"), "old");
    let curl = format!("{CURL}; get > t || echo $?");
    assert_eq!(user.runs(&curl).await, "18\n");
    user.is_told("tar -xf t", named).await;

    stack.disk().write("out/big", "old");
    let (failing, tree) = (failing.join(" "), stack.path("tree"));
    let upload = format!("strace -o /dev/null {failing} towline cp -r {tree}/. $BOX:out");
    user.is_told(&upload, named).await;
    assert_eq!(stack.disk().text("out/big"), "old");
}

#[tokio::test]
async fn a_tree_in_use_is_copied_with_warnings() {
    const SIZE: usize = 64 * MB;
    for (is_upload, size, word) in [(true, MB, "shrank"), (false, SIZE + 1, "changed")] {
        let stack = Stack::start().await;
        let (user, relay) = User::relayed(&stack).await;
        let (command, from, to) = match is_upload {
            true => (
                "towline cp -r --compress=never tree $BOX:",
                &user.home,
                stack.disk(),
            ),
            false => (
                "towline cp -r --compress=never $BOX:tree .",
                stack.disk(),
                &user.home,
            ),
        };
        from.sparse("tree/a", SIZE);
        from.sparse("tree/b", SIZE);
        let listed = fs::read_dir(from.path("tree")).unwrap();
        let listed: Vec<_> = listed.map(|entry| entry.unwrap().path()).collect();
        relay.throttle(std::time::Duration::from_millis(10));
        let mut copy = user.starts(command);
        until("it is under way", async || relay.carried().len() > MB / 4).await;
        let first = File::options().write(true).open(&listed[0]).unwrap();
        first.set_len(size as u64).unwrap();
        fs::remove_file(&listed[1]).unwrap();
        relay.throttle(std::time::Duration::ZERO);

        assert_eq!(copy.exit_code().await, Some(0));
        let name = |index: usize| format!("tree/{}", listed[index].file_name().unwrap().display());
        let said = copy.log();
        assert!(said.contains(&format!("{} {word}", name(0))), "{said}");
        assert!(said.contains(&format!("{} vanished", name(1))), "{said}");
        assert_eq!(to.files(), [name(0)]);
        assert_eq!(to.read(&name(0)).len(), size.min(SIZE));
    }
}

//! `towline cp`.

use std::time::Duration;

use nix::sys::signal::{SIGCONT, SIGSTOP};
use towline_tests::{Folder, KB, MB, Process, Relay, Stack, noise, until};

use super::User;

const LARGE: usize = 12 * MB;

/// A user whose connection to the frontend is slow enough to be caught half way.
async fn far_from(stack: &Stack) -> (User, Relay) {
    let (user, relay) = User::relayed(stack).await;
    relay.throttle(Duration::from_millis(1));
    (user, relay)
}

/// Returns once the relay has carried `more` bytes of the command's.
async fn under_way(user: &User, relay: &Relay, command: &str, more: usize) -> Process {
    let before = relay.carried().len();
    let process = user.starts(command);
    until("it is under way", async || {
        relay.carried().len() > before + more
    })
    .await;
    process
}

#[tokio::test]
async fn files_go_both_ways_by_the_habits_of_scp() {
    let stack = Stack::start().await;
    let user = User::of(&stack);
    user.home.write("a b+é.sh", "one");
    user.home.chmod("a b+é.sh", 0o755);
    user.home.write("c:d", "");
    let mut copy = user.starts("towline cp 'a b+é.sh' ./c:d $BOX:docs/");
    assert_eq!(
        (copy.exit_code().await, copy.stdout(), copy.log()),
        (Some(0), String::new(), String::new())
    );
    assert_eq!(stack.disk().text("docs/c:d"), "");
    let modes = "mkdir in; towline cp \"$BOX:docs/a b+é.sh\" in; touch old; chmod 640 old; ln -s old link; towline cp \"$BOX:docs/a b+é.sh\" link; stat -c %a in/* old; cat old";
    assert_eq!(user.runs(modes).await, "755\n640\none");
    assert_eq!(
        user.runs(
            "echo piped | towline cp - $BOX:p; towline cp $BOX:p -; towline cp $BOX:p /dev/null"
        )
        .await,
        "piped\n"
    );

    user.is_told("towline cp in $BOX:", "add -r").await;
    user.is_told("towline cp $BOX:docs .", "add -r").await;
    user.is_told("towline cp \"$BOX:docs/*\" .", "Wildcards")
        .await;
    user.is_told("towline cp old dev", "NAME:PATH").await;
    user.is_told("towline cp old link $BOX:p", "must be a directory")
        .await;
    user.is_told("towline cp absent old $BOX:", "cannot copy absent")
        .await;
    assert_eq!(stack.disk().text("old"), "one");
    user.is_told("towline cp - $BOX:p < in", "cannot read")
        .await;
    assert_eq!(stack.disk().text("p"), "piped\n");
}

#[tokio::test]
async fn a_tree_goes_both_ways_under_the_name_that_scp_would_give_it() {
    let stack = Stack::start().await;
    let user = User::of(&stack);
    user.runs("mkdir -p src/empty src/深; echo x > src/深/f; ln -s 深/f src/link; towline cp -r src $BOX:new; towline cp -r src $BOX:new; towline cp -r src/. $BOX:flat/").await;
    for name in ["new/link", "new/src/link", "flat/link"] {
        assert_eq!(stack.disk().text(name), "x\n");
    }
    let back = "towline cp -r $BOX:flat back; diff -r src back; towline cp -r $BOX:flat - | towline cp -r - $BOX:twin; towline cp -r $BOX:twin back; readlink back/twin/link";
    assert_eq!(user.runs(back).await, "深/f\n");
    user.is_told("towline cp -r --max-size 100 $BOX:flat small", "limit")
        .await;
}

#[tokio::test]
async fn a_local_folder_called_tilde_is_not_the_home() {
    let stack = Stack::start().await;
    let user = User::of(&stack);
    user.home.write("secret", "");
    user.home.write("project/~/junk", "");
    user.runs("cd project; towline cp -r * $BOX:up/").await;
    assert_eq!(stack.disk().files(), ["up/~/junk"]);
}

#[tokio::test]
async fn a_tilde_is_the_sandboxs_home() {
    let home = Folder::empty();
    let variable = format!("HOME={}", home.root());
    let stack = Stack::with_executor(|program, _| program.under(&["env", &variable])).await;
    let user = User::of(&stack);
    user.runs("echo x > x; towline cp x $BOX:~/d/y; towline cp x $BOX:~; towline cp x $BOX:./~; towline cp x $BOX:~x.tmp").await;
    assert_eq!(home.files(), ["d/y", "x"]);
    assert_eq!(stack.disk().files(), ["~", "~x.tmp"]);
    assert_eq!(user.runs("towline ls -R $BOX:~").await, "d/\nd/y\nx\n");
    let back = "mkdir out; towline cp -r $BOX:~ out; ls out";
    assert_eq!(user.runs(back).await, "d\nx\n");
    user.is_told("towline rm -r $BOX:~/", "nothing was removed")
        .await;
}

#[tokio::test]
async fn a_local_tilde_that_the_shell_left_alone_is_expanded() {
    let stack = Stack::with_agent("cat").await;
    let user = User::of(&stack);
    user.runs("echo x > x; mkdir cwd; cd cwd; towline cp '~/x' $BOX:; towline cp $BOX:x '~/new/'; towline cp $BOX:x '~$x.docx'; towline ask $BOX hello --file=~/x").await;
    assert_eq!(user.home.files(), ["cwd/~$x.docx", "new/x", "x"]);
    let mut refused = user.starts("towline cp $BOX:x '~someone/x'");
    assert_eq!(refused.exit_code().await, Some(2));
    assert!(refused.log().contains("is not expanded"));
}

#[tokio::test]
async fn a_copy_in_place_reaches_the_files_other_names() {
    let stack = Stack::start().await;
    let (user, path) = (User::of(&stack), stack.disk().write("a", "old"));
    std::fs::hard_link(path, stack.path("twin")).unwrap();
    for (source, size) in [("new", KB), ("- < new", KB), ("new", LARGE)] {
        user.home.write("new", noise(size));
        user.runs(&format!("towline cp --in-place {source} $BOX:a"))
            .await;
        assert!(stack.disk().read("twin") == user.home.read("new"));
    }
    for refused in ["$BOX:a .", "-r . $BOX:d", "-r - $BOX:d"] {
        user.is_told(&format!("towline cp --in-place {refused}"), "--in-place is")
            .await;
    }
}

#[tokio::test]
async fn a_large_file_resumes_after_a_cut_and_after_a_kill_in_both_directions() {
    let (stack, content) = (Stack::start().await, noise(LARGE));
    let (user, relay) = far_from(&stack).await;
    user.home.write("big", &content);
    for (command, disk, name) in [
        ("towline cp big $BOX:big", stack.disk(), "big"),
        ("towline cp $BOX:big out/back", &user.home, "out/back"),
    ] {
        let before = relay.carried().len();
        let mut copy = under_way(&user, &relay, command, 4 * MB).await;
        relay.cut();
        until("it goes on", async || {
            relay.carried().len() > before + 7 * MB
        })
        .await;
        copy.kill().await;
        relay.cut();
        assert!(!disk.has(name));
        let before = relay.carried().len();
        user.runs(command).await;
        assert!(disk.read(name) == content);
        assert!(
            relay.carried().len() - before < LARGE,
            "{command} began again"
        );
    }
    assert_eq!(
        user.runs("ls -A out; ls -A .local/state/towline/copies")
            .await,
        "back\n"
    );
}

#[tokio::test]
async fn two_versions_of_a_file_are_never_mixed() {
    let (stack, new) = (Stack::start().await, noise(LARGE));
    let (user, relay) = far_from(&stack).await;
    stack.disk().write("big", noise(LARGE));
    under_way(&user, &relay, "towline cp $BOX:big .", 2 * MB)
        .await
        .kill()
        .await;
    stack.disk().write("big", &new);
    user.runs("towline cp $BOX:big .").await;
    assert!(user.home.read("big") == new);

    user.home.sparse("growing", 32 * MB);
    let mut copy = under_way(&user, &relay, "towline cp growing $BOX:", MB).await;
    user.runs("echo more >> growing").await;
    relay.throttle(Duration::ZERO);
    assert_eq!(copy.exit_code().await, Some(1));
    assert!(copy.log().contains("changed while") && !stack.disk().has("growing"));
}

#[tokio::test]
async fn an_interrupted_tree_is_finished_in_the_same_place() {
    let stack = Stack::start().await;
    let (user, relay) = far_from(&stack).await;
    stack.disk().write("src/big", noise(LARGE));
    // Plain, so that enough crosses the relay to be cut.
    let command = "towline cp -r --compress=never $BOX:src new";
    let mut copy = user.starts(command);
    until("it has begun", async || user.home.has("new")).await;
    copy.kill().await;
    let mut copy = under_way(&user, &relay, command, 2 * MB).await;
    relay.cut();
    relay.throttle(Duration::ZERO);
    assert_eq!(copy.exit_code().await, Some(0));
    assert_eq!(user.runs("ls -A new").await, "big\n");
}

#[tokio::test]
async fn a_cut_between_two_sources_is_outlasted() {
    let stack = Stack::start().await;
    let (user, relay) = far_from(&stack).await;
    // Just more than a pipe holds, so the command waits with all of the first file in hand.
    stack.disk().write("first", "x".repeat(64 * KB) + "-end");
    stack.disk().write("second", "-whole");
    let mut copy = user.starts("sh -c 'towline cp $BOX:first $BOX:second - | (until [ -e go ]; do sleep 0.05; done; tail -c 10)'");
    until("the first has passed", async || {
        String::from_utf8_lossy(&relay.carried()).contains("x-end")
    })
    .await;
    relay.refuse();
    relay.cut();
    let dials = relay.dials();
    user.home.write("go", "");
    until("it tries again", async || relay.dials() > dials + 1).await;
    relay.forward_to(stack.frontend.address());
    copy.exit_code().await;
    assert_eq!(
        (copy.stdout(), copy.log()),
        ("-end-whole".to_owned(), String::new())
    );
}

#[tokio::test]
async fn a_cut_that_lasts_is_given_up_and_a_closed_pipe_is_quiet() {
    let stack = Stack::start().await;
    let (user, relay) = far_from(&stack).await;
    stack.disk().write("big", noise(LARGE));
    for command in ["cp $BOX:big -", "exec $BOX -- cat big"] {
        assert_eq!(user.runs(&format!("(towline {command} 2>>said || echo $? >said.code) | head -c1 >/dev/null; cat said said.code")).await, "141\n");
    }
    let mut copy = under_way(
        &user,
        &relay,
        "towline cp --retry-for 200ms $BOX:big $BOX:other .",
        2 * MB,
    )
    .await;
    relay.refuse();
    relay.cut();
    assert_eq!(copy.exit_code().await, Some(1));
    assert!(copy.log().contains("gave up after") && !user.home.has("big"));
    assert!(copy.log().contains("were not tried"));
}

#[tokio::test]
async fn a_token_that_may_only_write_copies_to_the_same_places() {
    let stack = Stack::start().await;
    let mut user = User::of(&stack);
    user.set(
        "TOWLINE_TOKEN",
        stack.frontend.token(&["--scope=files:write"]).await,
    );
    stack.disk().write("project/README", "theirs");
    stack.disk().write("secret", "old");
    stack.disk().chmod("secret", 0o600);
    user.runs("mkdir src; echo ours > src/README; chmod 755 src/README; for to in project new; do towline cp -r src $BOX:$to; done; for to in secret script; do towline cp src/README $BOX:$to; done").await;
    let disk = stack.disk();
    let texts = [
        "project/README",
        "project/src/README",
        "new/README",
        "secret",
    ]
    .map(|name| disk.text(name));
    assert_eq!(texts, ["theirs", "ours\n", "ours\n", "ours\n"]);
    assert_eq!([disk.mode("secret"), disk.mode("script")], ["0600", "0755"]);
}

#[tokio::test]
async fn a_tree_that_was_refused_does_not_claim_its_target() {
    let stack = Stack::start().await;
    let mut user = User::of(&stack);
    user.set(
        "READER",
        stack.frontend.token(&["--scope=files:read"]).await,
    );
    user.home.write("src/README", "ours");
    user.is_told(
        "TOWLINE_TOKEN=$READER towline cp -r src $BOX:project",
        "files:write",
    )
    .await;
    stack.disk().write("project/README", "theirs");
    user.runs("towline cp -r src $BOX:project").await;
    assert_eq!(stack.disk().text("project/README"), "theirs");
    assert_eq!(stack.disk().text("project/src/README"), "ours");
}

#[tokio::test]
async fn an_upload_that_an_earlier_run_finished_is_sent_again() {
    let (stack, content) = (Stack::start().await, noise(LARGE));
    let (user, relay) = far_from(&stack).await;
    user.home.write("big", &content);
    let mut copy = under_way(&user, &relay, "towline cp big $BOX:", MB).await;
    copy.signal(SIGSTOP);
    user.runs("cp -r .local/state/towline/copies kept").await;
    copy.signal(SIGCONT);
    relay.throttle(Duration::ZERO);
    assert_eq!(copy.exit_code().await, Some(0));
    // As if it had been killed between the commit and its answer.
    user.runs("cp kept/* .local/state/towline/copies; towline rm $BOX:big; towline cp big $BOX:")
        .await;
    assert!(stack.disk().read("big") == content);
}

#[tokio::test]
async fn a_slow_pipe_is_sent_as_it_comes() {
    let stack = Stack::start().await;
    let (user, relay) = far_from(&stack).await;
    let mut copy = user.starts(
        "sh -c '(echo trickle; until [ -e go ]; do sleep 0.05; done) | towline cp - $BOX:log'",
    );
    until("the first line is sent", async || {
        String::from_utf8_lossy(&relay.carried()).contains("trickle")
    })
    .await;
    user.home.write("go", "");
    assert_eq!(copy.exit_code().await, Some(0));
    assert_eq!(stack.disk().text("log"), "trickle\n");
}

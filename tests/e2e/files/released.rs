//! The same rules with the released executor behind today's frontend.

use reqwest::Method;
use towline_tests::{Build, Executor, Stack};

use super::git::{converse, git, untracked};
use super::resumable::create;
use super::{conditions, headers, options, search};

async fn released() -> Stack {
    Stack::with_executor(|program, _| program.of(Build::Released).args(&["--agent=cat"])).await
}

#[tokio::test]
#[ignore = "needs tests/released.sh and curl"]
async fn headers_are_honoured_or_refused() {
    let stack = released().await;
    headers::curl_cannot_write_part_of_a_file(&stack).await;
    headers::writes_refuse_what_they_cannot_honour(&stack).await;
    headers::curl_posts_a_raw_body(&stack).await;
    conditions::downloads_honour_each_condition(&stack).await;
    conditions::curl_fetches_only_what_changed(&stack).await;
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn what_it_does_not_know_is_refused_and_extras_pass() {
    let stack = released().await;
    options::newer_options_are_501(&stack, &stack.path("a")).await;
    search::search_edit_and_changes_are_501(&stack, &stack.path("a")).await;
    for call in stack
        .uploads("~/a", "x")
        .into_iter()
        .chain([stack.mkdir("~")])
    {
        call.await.error(400, "invalid_path");
    }
    assert!(stack.disk().files().is_empty() && !stack.disk().has("~"));
    options::harmless_extras_pass(&stack).await;
}

#[tokio::test]
#[ignore = "needs tests/released.sh and git"]
async fn the_folders_that_it_made_are_hidden_from_git_at_an_upgrade() {
    let mut stack = released().await;
    git(stack.disk(), &["init", "-q"]).await;
    converse(&stack, "a").await;
    create(&stack, 1, &[("path", &stack.path("b"))]).await;
    assert_eq!(untracked(stack.disk()).await.lines().count(), 4);

    stack.executor.process.stop().await;
    stack.becomes("disconnected").await;
    let today = Executor::program(&stack.join).args(&["--workspace", stack.disk().root()]);
    stack.executor.process = today.spawn();
    stack.becomes("running").await;
    assert_eq!(untracked(stack.disk()).await, "");
    git(stack.disk(), &["clean", "-fd"]).await;
    stack.call(Method::GET, "/sessions/s").await.ok();
    assert_eq!(stack.disk().text(".co/uploads/a"), "x");
}

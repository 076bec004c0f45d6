//! `towline ask`.

use serde_json::Value;
use towline_tests::{Stack, until};

use super::User;
use crate::agent::turns::say;

#[tokio::test]
async fn the_answer_is_printed_once_with_files_attached() {
    let stack = Stack::with_agent("head -n1; cat .co/uploads/отчёт.txt").await;
    let user = User::of(&stack);
    user.home.write("отчёт.txt", "red\x1b[31m");
    assert_eq!(
        user.runs("towline ask $BOX Read -f отчёт.txt").await,
        "Read\nred\\u{1b}[31m\n"
    );
    let events = user
        .runs("echo Again | towline ask $BOX --json --session 'a/b c'")
        .await;
    let last: Value = serde_json::from_str(events.lines().last().unwrap()).unwrap();
    assert_eq!([&last["type"], &last["session_id"]], ["OUTPUT", "a/b c"]);
    user.is_told("towline ask $BOX Read -f absent", "cannot read absent")
        .await;
    user.is_told("towline ask $BOX Read -f .", "directory")
        .await;
}

#[tokio::test]
async fn the_changes_follow_the_answer() {
    let stack = Stack::with_agent(r#"rm a; touch "$(printf 'b\033')"; echo done"#).await;
    let (user, path) = (User::of(&stack), stack.disk().write("a", ""));
    assert_eq!(
        user.runs("towline ask $BOX Go --changes").await,
        format!(
            "done\nremoved   {path}\ncreated   {}\\u{{1b}}\n",
            stack.path("b")
        )
    );
}

#[tokio::test]
async fn tool_calls_are_shown_and_a_question_is_answered_by_number() {
    let agent = r#"read -r turn
        printf '%s\n' '{"type":"tool_call","name":"grep\u001b[2J","args":{"for":"x"}}' '{"type":"ask_user","question":"Which?","options":["left","right"]}'
        read -r answer; printf '%s' "$answer" > answer
        echo '{"type":"result","result":"done"}'"#;
    let stack = Stack::with(&[], &["--agent", agent, "--agent-protocol", "jsonl"]).await;
    let user = User::of(&stack);
    for (typed, answer) in [
        ("2\r\n", r#""right""#),
        ("LEFT\n", r#""left""#),
        ("", "null"),
    ] {
        user.home.write("typed", typed);
        let mut ask = user.starts("towline ask $BOX Go < typed");
        assert_eq!(
            (ask.exit_code().await, ask.stdout()),
            (Some(0), "done\n".to_owned())
        );
        assert!(
            ask.log()
                .starts_with("> grep\\u{1b}[2J {\"for\":\"x\"}\nWhich?\n  1. left\n"),
            "{}",
            ask.log()
        );
        assert!(stack.disk().text("answer").contains(answer));
    }
}

#[tokio::test]
async fn a_question_shows_all_that_it_would_allow_once() {
    let call = r#""name":"Run","command":"rm x","description":"Tidy","args":{"command":"rm x","cwd":"/etc"}"#;
    let agent = format!(
        r#"echo '{{"type":"tool_call",{call}}}'
        echo '{{"type":"ask_user","question":"Allow?",{call}}}'
        read -r turn; read -r answer
        printf '%s\n' '{{"type":"tool_result","status":"error","exit_code":1,"result":"a\nb"}}'
        echo '{{"type":"result","result":"done"}}'"#
    );
    let stack = Stack::with(&[], &["--agent", &agent, "--agent-protocol", "jsonl"]).await;
    let user = User::of(&stack);
    assert_eq!(
        user.runs("echo no | towline ask $BOX Go 2>&1").await,
        "$ rm x\nAllow?\nTidy\ncwd: /etc\n  error, exit code 1:\n  a\n  b\ndone\n"
    );
}

#[tokio::test]
async fn a_turn_is_followed_through_a_cut_and_its_failure_is_told() {
    let stack = Stack::with_agent(
        "echo before; until [ -e go ]; do sleep 0.05; done; echo after; echo broken >&2; exit 3",
    )
    .await;
    let (user, relay) = User::relayed(&stack).await;
    let mut ask = user.starts("towline ask $BOX Go");
    ask.prints("before").await;
    relay.cut();
    stack.disk().write("go", "");
    assert_eq!(
        (ask.exit_code().await, ask.stdout()),
        (Some(1), "before\nafter\n".to_owned())
    );
    assert!(ask.log().contains("broken"));
}

#[tokio::test]
async fn a_later_turn_is_not_taken_for_the_one_that_was_cut() {
    for (agent, second) in [
        ("cat; echo; until [ -e go ]; do sleep 0.05; done", "Second"),
        ("until [ -e go ]; do sleep 0.05; done; cat", "Second"),
        ("until [ -e go ]; do sleep 0.05; done; echo Second", "First"),
    ] {
        let stack = Stack::with_agent(agent).await;
        let (user, relay) = User::relayed(&stack).await;
        let mut ask = user.starts("towline ask $BOX --session s First");
        match agent.starts_with("cat") {
            true => ask.prints("First").await,
            false => {
                until("the stream has begun", async || {
                    String::from_utf8_lossy(&relay.carried())
                        .contains("content-type: text/event-stream")
                })
                .await
            }
        }
        relay.refuse();
        relay.cut();
        stack.disk().write("go", "");
        until("the next turn has run", async || {
            say(&stack, "s", second).await.status == 200
        })
        .await;
        relay.forward_to(stack.frontend.address());
        assert_eq!(ask.exit_code().await, Some(1));
        assert!(ask.log().contains("has had another") && !ask.stdout().contains("Second"));
    }
}

#[tokio::test]
async fn a_quiet_turn_is_followed_through_cuts_that_lie_far_apart() {
    let agent = "echo begun; until [ -e go ]; do sleep 0.05; done";
    let stack = Stack::with(&[], &["--agent", agent, "--ping-interval=50ms"]).await;
    let (user, relay) = User::relayed(&stack).await;
    let mut ask = user.starts("towline ask --retry-for 200ms $BOX Go");
    ask.prints("begun").await;
    for _ in 0..2 {
        relay.cut();
        let before = relay.carried().len();
        until("ten pings have passed", async || {
            assert!(ask.is_running(), "{}", ask.log());
            String::from_utf8_lossy(&relay.carried()[before..])
                .matches("\n:")
                .count()
                > 10
        })
        .await;
    }
    stack.disk().write("go", "");
    assert_eq!(ask.exit_code().await, Some(0));
}

#[tokio::test]
async fn the_newest_sessions_are_listed_and_the_history_can_be_left_out() {
    let stack = Stack::with_agent("sleep 0.02; cat").await;
    let user = User::of(&stack);
    for (flags, has_history) in [("-s a", true), ("-s b --omit-history", false)] {
        let command = format!("printf 'one\\ntwo' | towline ask $BOX --json {flags}");
        let events = user.runs(&command).await;
        let output: Value = events.lines().last().unwrap().parse().unwrap();
        assert_eq!(output["session"].get("messages").is_some(), has_history);
    }
    assert_eq!(
        user.runs("towline ask $BOX --list-sessions").await,
        "SESSION  STATUS  PROMPT\nb        done    one\na        done    one\n"
    );
    let newest = user.runs("towline ask $BOX --json --list-sessions 1").await;
    assert_eq!(newest.parse::<Value>().unwrap()["session_id"], "b");
}

//! A session's file: what a turn adds to it, and what opens after a crash or an upgrade.

use std::os::unix::fs::MetadataExt;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::Method;
use serde_json::json;
use towline_tests::{Folder, KB, MB, Stack, until};

use super::history::{briefly, contents, message, with_history};
use super::input::WAITING_AGENT;
use super::turns::{cancel, in_session, release, restart, say, start};

fn fingerprint(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, text.as_bytes()))
}

/// That of the session `s`.
fn file() -> String {
    format!(".co/towline/sessions/{}.session", fingerprint("s"))
}

fn inode(stack: &Stack) -> u64 {
    std::fs::metadata(stack.path(&file())).unwrap().ino()
}

#[tokio::test]
async fn a_turn_adds_only_itself_even_if_its_caller_sends_the_history_back() {
    let stack = Stack::with_agent("cat").await;
    let history = vec![message("user", &"x".repeat(10 * KB)); 100];
    with_history(&stack, &history).await.ok();
    let (before, first_inode) = (stack.disk().read(&file()), inode(&stack));
    for _ in 0..10 {
        let output = say(&stack, "s", "go").await.ok();
        let history = output["session"]["messages"].as_array().unwrap();
        briefly(with_history(&stack, history)).await.ok();
    }
    let after = stack.disk().read(&file());
    assert!(after.starts_with(&before) && inode(&stack) == first_inode);
    assert!(after.len() - before.len() < 20 * 2 * KB, "{}", after.len());
    assert_eq!(contents(&say(&stack, "s", "go").await.ok()).len(), 144);
    assert_eq!(stack.disk().mode(&file()), "0600");
}

#[tokio::test]
async fn what_a_session_has_outgrown_is_cleared_away_and_its_keys_last() {
    let agent = "--agent=read -r word; [ $word != fail ] && printf $word";
    let mut stack = Stack::with(&[], &[agent]).await;
    let keyed = |stack: &Stack, prompt| say(stack, "s", prompt).header("idempotency-key", "k");
    keyed(&stack, "first").await.ok();
    let failing = format!("fail\n{}", "x".repeat(200 * KB));
    for _ in 0..15 {
        say(&stack, "s", &failing).await.error(502, "agent_failed");
        assert!(stack.disk().read(&file()).len() < MB);
    }
    restart(&mut stack, &[agent]).await;
    assert_eq!(in_session(&stack, "s", "").await.ok()["prompt"], failing);
    let output = keyed(&stack, "second").await.ok();
    assert_eq!(output["result"], "first");
    assert_eq!(contents(&output), ["first", "first"]);
}

#[tokio::test]
async fn a_key_expires_after_17_later_turns_with_keys() {
    let stack = Stack::with_agent("cat").await;
    let result = async |key: usize, prompt| {
        let input = say(&stack, "s", prompt).header("idempotency-key", &key.to_string());
        input.await.ok()["result"].take()
    };
    for key in 0..18 {
        assert_eq!(result(key, "first").await, "first");
    }
    assert_eq!(result(1, "second").await, "first");
    assert_eq!(result(0, "second").await, "second");
}

#[tokio::test]
async fn a_turn_whose_end_was_torn_reads_interrupted_and_the_session_goes_on() {
    let mut stack = Stack::with_agent("cat").await;
    for prompt in ["one", "two"] {
        say(&stack, "s", prompt).await.ok();
    }
    let whole = stack.disk().read(&file());
    stack.disk().write(&file(), &whole[..whole.len() - 20]);
    restart(&mut stack, &["--agent=cat"]).await;
    let record = in_session(&stack, "s", "").await.ok();
    let shown = [&record["status"], &record["prompt"]];
    assert_eq!(shown, ["interrupted", "two"]);
    say(&stack, "s", "three").await.ok();
    restart(&mut stack, &["--agent=cat"]).await;
    let output = say(&stack, "s", "four").await.ok();
    assert_eq!(contents(&output).concat(), "oneonethreethreefourfour");
}

#[tokio::test]
async fn a_file_that_is_removed_during_a_turn_is_written_again_whole() {
    let mut stack = Stack::with_agent("cat").await;
    say(&stack, "s", "one").await.ok();
    restart(&mut stack, &["--agent", WAITING_AGENT]).await;
    start(&stack, "s").await;
    std::fs::remove_dir_all(stack.path(".co")).unwrap();
    release(&stack).await;
    until("the file is back", async || stack.disk().has(&file())).await;
    restart(&mut stack, &["--agent=cat"]).await;
    let output = say(&stack, "s", "two").await.ok();
    assert_eq!(contents(&output).concat(), "oneonegodonetwotwo");
}

#[tokio::test]
async fn a_turn_whose_file_is_written_over_is_answered_with_its_own_messages() {
    let agent = "--agent=read -r word; [ $word != restore ] || cp -a snapshot/. .co/towline/sessions; printf done";
    let stack = Stack::with(&[], &[agent]).await;
    say(&stack, "s", "one").await.ok();
    let snapshot = format!("snapshot/{}.session", fingerprint("s"));
    stack.disk().write(&snapshot, stack.disk().read(&file()));
    say(&stack, "s", &"x".repeat(100 * KB)).await.ok();
    let output = say(&stack, "s", "restore").await.ok();
    let warning = output["warning"].as_str().unwrap();
    assert!(warning.contains("save the session"), "{warning}");
    assert_eq!(contents(&output), ["restore", "done"]);
    let output = say(&stack, "s", "two").await.ok();
    assert_eq!(contents(&output), ["one", "done", "two", "done"]);
}

#[tokio::test]
async fn the_files_that_ended_turns_hold_open_count_against_their_bound() {
    let stack = Stack::with_agent("printf done").await;
    let history = [message("user", &"x".repeat(12 * MB))];
    for id in ["a", "b", "c"] {
        let session = json!({"session_id": id, "messages": history});
        let input = stack.input(json!({"prompt": "p", "session": session}));
        briefly(input).await.ok();
    }
    let first_event = async |id| {
        let replay = briefly(in_session(&stack, id, "/events"));
        replay.events().await.next().await.unwrap()["type"].take()
    };
    let is_forgotten = async || first_event("a").await == "dropped";
    until("the oldest turn is forgotten", is_forgotten).await;
    assert_eq!(first_event("b").await, "assistant");
}

#[tokio::test]
#[ignore = "needs unshare, mount and user namespaces"]
async fn a_turn_that_the_disk_has_no_room_for_is_answered_and_gives_the_room_back() {
    let agent = "--agent=read -r size; head -c $size /dev/zero | tr '\\0' x";
    let stack = Stack::with_small_disk(&[agent]).await;
    say(&stack, "s", "1").await.ok();
    let output = say(&stack, "s", "600000").await.ok();
    let warning = output["warning"].as_str().unwrap();
    assert!(warning.contains("save the session"), "{warning}");
    assert!(contents(&output) == ["1", "x", "600000", &"x".repeat(600_000)]);
    let room = vec![0; 900 * KB];
    stack.put(&stack.path("room"), room).await.ok();
    let events = in_session(&stack, "s", "/events")
        .events()
        .await
        .rest()
        .await;
    let said = events.iter().filter_map(|event| event["content"].as_str());
    assert_eq!(said.map(str::len).sum::<usize>(), 600_000);
    let output = say(&stack, "s", "2").await.ok();
    assert_eq!(contents(&output), ["1", "x", "2", "xx"]);
}

#[tokio::test]
#[ignore = "needs unshare, mount and user namespaces"]
async fn events_that_the_data_folder_has_no_room_for_go_to_the_temporary_one() {
    let temporary = Folder::empty();
    let agent = "--agent=cat /dev/zero >filler; yes | head -c 600000; sleep 60";
    let stack = Stack::with_executor(|program, workspace| {
        let program = program.args(&[agent]).env("TMPDIR", temporary.root());
        program.on_small_disk(workspace)
    })
    .await;
    start(&stack, "s").await;
    let sizes = || stack.executor.process.open_file_sizes(&temporary);
    let has_batch = async || sizes().iter().any(|&size| size > 512 * KB as u64);
    until("a batch of events is in a file", has_batch).await;
    cancel(&stack, "s").await.ok();
}

#[tokio::test]
#[ignore = "needs unshare, mount and user namespaces"]
async fn the_oldest_events_go_early_when_neither_a_disk_nor_the_budget_has_room() {
    let event = json!({"type": "note", "content": "x".repeat(4 * KB)});
    let agent = format!("--agent=cat /dev/zero >filler; yes '{event}' | head -n 1000; sleep 60");
    let flags = [&agent, "--agent-protocol=jsonl", "--memory-budget=4MB"];
    let stack = Stack::with_only_a_small_disk(&flags).await;
    start(&stack, "s").await;
    let replay = || in_session(&stack, "s", "/events").events();
    let has_dropped = async || replay().await.next().await.unwrap()["type"] == "dropped";
    until("the oldest events are dropped", has_dropped).await;
    let mut events = replay().await;
    while events.next().await.unwrap()["id"] != "1000" {}
    cancel(&stack, "s").await.ok();
}

#[tokio::test]
async fn format_1_opens_whole_and_becomes_format_2_at_its_next_turn() {
    let mut stack = Stack::with_agent("cat").await;
    let attachment = json!({"name": "n", "path": "/n", "size": 1, "mime_type": "text/plain"});
    let turn = |key: &str, first: u64, result: &str| {
        json!({
            "status": "done", "prompt": "a \"é\"\n}\\", "files": [attachment], "created": 1.5,
            "key": fingerprint(key), "first_event": first, "last_event": first + 1,
            "duration_ms": 5, "result": result, "failure": null, "warning": "w",
        })
    };
    let (old, new) = (turn("old", 1, "older"), turn("new", 3, "newer"));
    let messages = json!([
        {"role": "user", "content": [{"type": "text", "text": "],[\"\\"}], "extra": {"n": 1.5}},
        {"role": "assistant", "content": "字".repeat(MB)},
    ]);
    let keys = [&old["key"], &new["key"]];
    let head = json!({"format": 1, "session_id": "s", "keys": keys, "latest": new});
    let past = json!({"messages": messages, "keyed_turns": [old], "agent_session": "its name"});
    let stored = format!("{head}\n{past}\n");
    stack.disk().write(&file(), &stored);

    let listing = stack.call(Method::GET, "/sessions").await.ok();
    let record = in_session(&stack, "s", "").await.ok();
    for field in [
        "status",
        "prompt",
        "files",
        "created",
        "duration_ms",
        "result",
        "warning",
    ] {
        assert_eq!(record[field], new[field]);
        assert_eq!(listing["sessions"][0][field], new[field]);
    }
    let replay = async |stack: &Stack| {
        for (key, result) in [("old", "older"), ("new", "newer")] {
            let output = say(stack, "s", "again").header("idempotency-key", key);
            let output = output.await.ok();
            assert_eq!(output["result"], result);
            assert_eq!(output["files"][0], attachment);
            let history = output["session"]["messages"].as_array().unwrap();
            assert!(history[..2] == messages.as_array().unwrap()[..]);
        }
    };
    replay(&stack).await;
    assert!(stack.disk().text(&file()) == stored);

    let events = say(&stack, "s", "next").events().await.rest().await;
    assert_eq!(events[0]["id"], "5");
    let migrated = stack.disk().text(&file());
    assert!(migrated.starts_with(r#"{"format":2,"#) && migrated.contains("its name"));
    restart(&mut stack, &["--agent=cat"]).await;
    replay(&stack).await;
}

#[tokio::test]
async fn a_newer_format_or_a_damaged_file_is_refused_and_left_alone() {
    let stack = Stack::with_agent("cat").await;
    for (stored, cause) in [
        ("{\"format\":3}\n", "format 3, from a newer executor"),
        (
            "{\"format\":2,\"session_id\":\"s\",\"salt\":1}\n",
            "damaged",
        ),
        (
            "{\"format\":1,\"session_id\":\"s\",\"latest\":{\"pro",
            "damaged",
        ),
        ("", "damaged"),
    ] {
        stack.disk().write(&file(), stored);
        for call in [say(&stack, "s", "go"), in_session(&stack, "s", "")] {
            let message = call.await.json(500)["message"].to_string();
            assert!(message.contains(cause), "{message}");
        }
        let listing = stack.call(Method::GET, "/sessions").await.ok();
        assert_eq!(listing["sessions"], json!([]));
        assert_eq!(stack.disk().text(&file()), stored);
    }
}

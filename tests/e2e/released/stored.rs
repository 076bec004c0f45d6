//! What the released executor and command left on disk, opened by today's.

use std::time::Duration;

use serde_json::{Value, json};
use towline_tests::Build::{Released, Today};
use towline_tests::{Executor, Folder, Frontend, MB, Relay, Stack, data_url, noise, until};

use super::{shell, stack};
use crate::agent::turns::{in_session, restart, say, start};
use crate::files::manage::sha256;
use crate::files::resumable::{create, offset, patch};

/// Expects `today` to say all that `released` does. Its objects may have more fields.
#[track_caller]
pub(super) fn assert_keeps(today: &Value, released: &Value) {
    fn keeps(today: &Value, released: &Value) -> bool {
        match (today, released) {
            (Value::Object(today), Value::Object(released)) => released
                .iter()
                .all(|(name, old)| today.get(name).is_some_and(|new| keeps(new, old))),
            (Value::Array(today), Value::Array(released)) => {
                let mut pairs = today.iter().zip(released);
                today.len() == released.len() && pairs.all(|(new, old)| keeps(new, old))
            }
            _ => today == released,
        }
    }
    assert!(keeps(today, released), "{released:#}\nbecame {today:#}");
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn released_sessions_open_whole() {
    let agent =
        "--agent=read -r word; case $word in fail) exit 1;; go) exec cat begun;; esac; echo $word!";
    let frontend = Frontend::start(&[]).await;
    let mut stack = Stack::on(frontend, |program, _| program.of(Released).args(&[agent])).await;
    let file = json!({"name": "é.txt", "data": data_url("text/plain", b"attached")});
    let first = json!({"prompt": "one", "session_id": "talk", "files": [file]});
    let keyed = |stack: &Stack| stack.input(first.clone()).header("idempotency-key", "k");
    let first_answer = keyed(&stack).await.ok();
    let mut history = say(&stack, "talk", "二").await.ok()["session"]["messages"].take();
    say(&stack, "failed", "fail")
        .await
        .error(502, "agent_failed");
    let mut records = Vec::new();
    for session in ["talk", "failed"] {
        records.push((session, in_session(&stack, session, "").await.ok()));
    }
    // The agent waits at this pipe until the test lets go of it.
    let pipe = stack.disk().fifo("begun");
    let _writer = std::fs::File::options()
        .read(true)
        .write(true)
        .open(pipe)
        .unwrap();
    start(&stack, "cut").await;

    restart(&mut stack, &["--agent=cat"]).await;
    for (session, record) in records {
        assert_keeps(&in_session(&stack, session, "").await.ok(), &record);
    }
    assert_eq!(
        in_session(&stack, "cut", "").await.ok()["status"],
        "interrupted"
    );
    assert_eq!(keyed(&stack).await.ok()["result"], first_answer["result"]);
    let attachment = first_answer["files"][0]["path"].as_str().unwrap();
    stack.download(attachment).await.holds(200, "attached");
    let turn = ["user", "assistant"].map(|role| json!({"role": role, "content": "three"}));
    history.as_array_mut().unwrap().extend(turn);
    let answer = say(&stack, "talk", "three").await.ok();
    assert_keeps(&answer["session"]["messages"], &history);
    restart(&mut stack, &["--agent=cat"]).await;
    let replayed = keyed(&stack).await.ok();
    assert_eq!(replayed["result"], first_answer["result"]);
    assert_keeps(&replayed["session"]["messages"], &history);
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn the_released_executor_refuses_todays_sessions_and_leaves_them_whole() {
    let mut stack = stack(Today, Today).await;
    say(&stack, "s", "one").await.ok();
    stack.executor.process.stop().await;
    stack.becomes("disconnected").await;
    let released = Executor::program(&stack.join).of(Released);
    let flags = ["--agent=cat", "--workspace", stack.disk().root()];
    stack.executor.process = released.args(&flags).spawn();
    stack.becomes("running").await;
    for call in [say(&stack, "s", "lost"), in_session(&stack, "s", "")] {
        let message = call.await.json(500)["message"].to_string();
        assert!(message.contains("format 2, from a newer"), "{message}");
    }
    say(&stack, "other", "go").await.ok();

    restart(&mut stack, &["--agent=cat"]).await;
    let answer = say(&stack, "s", "two").await.ok();
    assert_eq!(answer["session"]["messages"][1]["content"], "ONE");
}

#[tokio::test]
#[ignore = "needs tests/released.sh and Python with httpx"]
async fn todays_clients_leave_out_histories_and_page_with_released_daemons() {
    let package = r#"
import os, towline
box = towline.Client().instance(os.environ["BOX"])
files = [{"name": "a", "data": bytes(9 << 20)}]
reply = box.input("three", files=files, session_id="p", history=False)
print(reply.files[0].size, reply.messages, box.sessions.wait("p", history=False).messages)
print(len(list(box.sessions.newest(page_size=1))))"#;
    let script = r#"
        towline ask $BOX one -f big | sed -n 1p
        towline ask $BOX two --json --omit-history | grep -c messages || true
        towline ask $BOX --json --list-sessions 1 | wc -l
        python3 -B -c "$PACKAGE""#;
    for (frontend, executor) in [(Today, Released), (Released, Released), (Released, Today)] {
        let (stack, home) = (stack(frontend, executor).await, Folder::empty());
        home.write("big", noise(9 * MB));
        let clients = shell(Today, &home, script)
            .env("TOWLINE_URL", stack.api.url())
            .env("TOWLINE_TOKEN", stack.api.token())
            .env("BOX", &stack.id)
            .env("PACKAGE", package)
            .env("PYTHONPATH", Today.source().join("sdk/python/src"));
        assert_eq!(clients.output().await, "ONE\n0\n1\n9437184 [] []\n3\n");
    }
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn an_upload_that_the_released_executor_began_is_finished_with_its_mode_and_digest() {
    let (mut stack, content) = (stack(Today, Released).await, noise(MB));
    let mut uploads = Vec::new();
    for (name, digest) in [("whole", sha256(&content)), ("wrong", sha256(b"other"))] {
        let path = stack.path(name);
        let metadata = [("path", &*path), ("mode", "640"), ("sha256", &*digest)];
        let upload = create(&stack, MB, &metadata).await;
        assert_eq!(
            patch(&stack, &upload, 0, content.slice(..1000))
                .await
                .status,
            204
        );
        uploads.push(upload);
    }

    restart(&mut stack, &[]).await;
    assert_eq!(offset(&stack, &uploads[0]).await, 1000);
    let finish = |upload| patch(&stack, upload, 1000, content.slice(1000..));
    assert_eq!(finish(&uploads[0]).await.status, 204);
    assert!(stack.disk().read("whole") == content);
    assert_eq!(stack.disk().mode("whole"), "0640");
    finish(&uploads[1]).await.error(400, "digest_mismatch");
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn todays_command_finishes_the_released_ones_copies_with_its_login() {
    const SIZE: usize = 12 * MB;
    let (stack, home, content) = (stack(Today, Today).await, Folder::empty(), noise(SIZE));
    let relay = Relay::start().await;
    relay.forward_to(stack.frontend.address());
    let (url, token) = (format!("http://{}", relay.address()), stack.api.token());
    let login = format!("echo {token} | towline login {url}");
    shell(Released, &home, &login).output().await;

    home.write("big", &content);
    for (copy, disk, name) in [
        ("exec towline cp big $BOX:big", stack.disk(), "big"),
        ("exec towline cp $BOX:big out/back", &home, "out/back"),
    ] {
        let command = |build| shell(build, &home, copy).env("BOX", &stack.id);
        relay.throttle(Duration::from_millis(2));
        let before = relay.carried().len();
        let mut begun = command(Released).spawn();
        until("half is copied", async || {
            relay.carried().len() > before + SIZE / 2
        })
        .await;
        begun.kill().await;
        relay.cut();
        assert!(!disk.has(name));

        relay.throttle(Duration::ZERO);
        let before = relay.carried().len();
        command(Today).output().await;
        assert!(disk.read(name) == content);
        assert!(relay.carried().len() - before < SIZE, "{copy} began again");
    }
    assert_eq!(shell(Today, &home, "ls -A out").output().await, "back\n");
}

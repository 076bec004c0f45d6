//! `ps`, `logs` and `top`.

use serde_json::{Value, json};
use towline_tests::{Executor, Stack};

use super::User;
use crate::process::background::{returncode, start};
use crate::process::exec::AWAIT_GO;

/// Returns its ID.
async fn run_to_its_end(stack: &Stack, command: Value) -> String {
    let process = start(stack, json!({"command": command})).await;
    returncode(stack, &process).await;
    process.rsplit('/').next().unwrap().to_owned()
}

fn objects(lines: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    lines.lines().map(parse).collect()
}

#[tokio::test]
async fn processes_and_their_output_are_shown_as_text() {
    let stack = Stack::start().await;
    let user = User::of(&stack);
    assert_eq!(user.runs("towline ps $BOX; towline logs $BOX").await, "");
    let text = "one\ntwo\n\x1b[2Jthree";
    let first = run_to_its_end(&stack, json!(["printf", text])).await;
    let second = run_to_its_end(&stack, json!("echo out; echo err >&2; exit 3")).await;

    let table = user.runs("towline ps $BOX").await;
    let last = format!("{second}  exited (3)  echo out; echo err >&2; exit 3\n");
    assert!(table.ends_with(&last) && !table.contains('\x1b'), "{table}");
    let listed = objects(&user.runs("towline ps $BOX --json").await);
    assert_eq!(listed[0]["command"][1], text);

    let (first, second) = (&first[..8], &second[..8]);
    let logs = async |rest: &str| user.runs(&format!("towline logs $BOX {rest}")).await;
    assert_eq!(logs(first).await, "one\ntwo\n\\u{1b}[2Jthree");
    assert_eq!(logs(&format!("{first} --raw")).await, text);
    assert_eq!(
        logs("--tail 1 2>errors").await,
        format!("{first} | \\u{{1b}}[2Jthree\n{second} | out\n")
    );
    assert_eq!(user.home.text("errors"), format!("{second} | err\n"));
    let pieces = objects(&logs(&format!("{second} --json")).await);
    let piece = json!([pieces[1]["stream"], pieces[1]["text"]]);
    assert_eq!(piece, json!(["stderr", "err\n"]));
    user.is_told("towline logs $BOX xyz", "towline ps").await;

    let limited = start(&stack, json!({"command": "cat", "timeout": 0.1})).await;
    returncode(&stack, &limited).await;
    let table = user.runs("towline ps $BOX").await;
    assert!(table.ends_with("killed (timeout)  cat\n"), "{table}");
}

#[tokio::test]
async fn following_outlasts_a_cut_finds_new_processes_and_ends_with_the_last() {
    let stack = Stack::start().await;
    let (user, relay) = User::relayed(&stack).await;
    let command = format!("echo begun; printf half; {AWAIT_GO}; echo ' and half'");
    start(&stack, json!({"command": command})).await;
    let mut logs = user.starts("towline logs -f $BOX");
    logs.prints("begun").await;
    relay.cut();
    run_to_its_end(&stack, json!("echo later")).await;
    logs.prints("later").await;
    stack.disk().write("go", "");
    assert_eq!(logs.exit_code().await, Some(0));
    let printed = logs.stdout();
    let lines: Vec<_> = printed.lines().map(|line| &line[11..]).collect();
    assert_eq!(lines, ["begun", "later", "half and half"]);
}

#[tokio::test]
#[ignore = "needs unshare, mount and user namespaces"]
async fn top_puts_a_full_and_a_stuck_sandbox_first() {
    let stack = Stack::with_small_disk(&[]).await;
    let user = User::of(&stack);
    user.runs("towline create unused -l team=a").await;
    let stuck = stack.api.create_with(json!({"name": "stuck"})).await;
    let mut executor = Executor::join(&stuck, &[]).await;
    executor.process.signal(nix::sys::signal::SIGSTOP);
    user.runs("towline exec $BOX 'head -c 1000000 /dev/zero >big'")
        .await;

    let table = user.runs("towline top").await;
    let [_, full, stuck, unused] = table.lines().collect::<Vec<_>>()[..] else {
        panic!("{table}");
    };
    assert!(full.contains("96% of 1.00 MiB"), "{table}");
    assert!(full.contains("disk full"), "{table}");
    assert!(stuck.ends_with("no answer in 5s"), "{table}");
    assert!(unused.starts_with("unused "), "{table}");

    let rows = objects(
        &user
            .runs("towline top --json $BOX; towline top --json -l team")
            .await,
    );
    let sizes = Vec::from_iter(rows.iter().map(|row| row["stats"]["disk_total"].as_u64()));
    assert_eq!(sizes, [Some(1024 * 1024), None]);
}

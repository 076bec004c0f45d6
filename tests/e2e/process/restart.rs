//! An executor among programs that send signals: what its command line shows, and what its init does.
//!
//! Each signal here goes to one process, by its ID.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use towline_tests::{Dev, Executor, Folder, Process, Stack, until};

use super::exec::{AWAIT_GO, exec};
use crate::operations::containers::output;

const AGENT: &str = "echo python3 agent.py";

fn command_line(process: &Process) -> String {
    std::fs::read_to_string(format!("/proc/{}/cmdline", process.id())).unwrap()
}

/// With the executor as PID 1 of a namespace.
pub(super) async fn contained() -> Stack {
    let unshare = "unshare --map-root-user --pid --fork --mount-proc --kill-child";
    let unshare: Vec<_> = unshare.split(' ').collect();
    Stack::with_executor(|program, _| {
        program
            .args(&["--agent", AGENT, "--shutdown-grace=1h"])
            .under(&unshare)
            // Under `nohup`, the executor would inherit an ignored SIGHUP.
            .under(&["env", "--default-signal"])
    })
    .await
}

/// The only child of `parent`, by its ID outside the namespace.
fn child_of(parent: Pid) -> Pid {
    let is_child = |pid: &i32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{parent}\n"))
    };
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Pid::from_raw(pids.find(is_child).unwrap())
}

pub(super) fn init(stack: &Stack) -> Pid {
    child_of(Pid::from_raw(stack.executor.process.id() as i32))
}

async fn has_joined(stack: &Stack, times: usize) {
    until("the executor joins again", async || {
        stack.executor.process.log().matches("tunnel up").count() == times
    })
    .await;
}

/// Has a program inside send `signal` to the executor, once the request that started it is over.
async fn signal_from_inside(stack: &Stack, signal: &str) {
    let sender = format!("({AWAIT_GO}; rm go; kill -{signal} $PPID) >/dev/null 2>&1 &");
    output(stack, &sender).await;
    stack.disk().write("go", "");
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn the_agent_is_on_no_command_line_of_towlines() {
    let (stack, home) = (Stack::with_agent(AGENT).await, Folder::empty());
    let dev = Dev::start(&home, &[&format!("--agent={AGENT}")]).await;
    for (process, instance, name) in [
        (
            &stack.executor.process,
            &stack.instance,
            "towline-executo\n",
        ),
        (&dev.process, &dev.instance, "towline\n"),
    ] {
        let line = command_line(process);
        assert!(
            line.contains("towline") && !line.contains("python"),
            "{line}"
        );
        let comm = std::fs::read_to_string(format!("/proc/{}/comm", process.id()));
        assert_eq!(comm.unwrap(), name);
        let answer = instance.input(json!({"prompt": "go"})).await.ok();
        assert_eq!(answer["result"], "python3 agent.py\n");
    }
    let lines = output(
        &*contained().await,
        "cat /proc/1/cmdline /proc/$PPID/cmdline",
    )
    .await;
    assert_eq!(lines.matches("--shutdown-grace").count(), 2);
    assert!(!lines.contains("python"), "{lines}");
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn an_executor_that_a_signal_from_inside_ends_is_started_again() {
    let mut stack = contained().await;
    let job = output(&stack, "sleep 600 >/dev/null 2>&1 & echo $!").await;
    for (round, signal) in ["TERM", "KILL", "INT", "HUP", "40"].into_iter().enumerate() {
        signal_from_inside(&stack, signal).await;
        has_joined(&stack, round + 2).await;
        stack.answers().await;
    }
    output(&stack, &format!("kill -0 {job}")).await;
    let answer = stack.input(json!({"prompt": "go"})).await.ok();
    assert_eq!(answer["result"], "python3 agent.py\n");

    stack.delete().await.ok();
    assert_eq!(stack.executor.process.exit_code().await, Some(0));
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn a_second_signal_from_inside_is_no_more_final() {
    let stack = contained().await;
    let twice = format!("kill $PPID; {AWAIT_GO}; kill $PPID; sleep 600");
    let _held = exec(&stack, json!({"command": twice})).in_background();
    stack.executor.process.logs("stopping").await;
    stack.disk().write("go", "");
    has_joined(&stack, 2).await;
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn only_a_signal_from_outside_stops_the_container() {
    let mut stack = contained().await;
    let executor = output(&stack, "kill -TERM 1; echo $PPID").await;
    stack.executor.process.logs("ignoring SIGTERM").await;
    assert_eq!(output(&stack, "echo $PPID").await, executor);

    kill(init(&stack), Signal::SIGTERM).unwrap();
    assert_eq!(stack.executor.process.exit_code().await, Some(0));
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn an_executor_that_was_replaced_stays_down() {
    let mut stack = contained().await;
    let _successor = Executor::spawn(Executor::program(&stack.join));
    assert_eq!(stack.executor.process.exit_code().await, Some(3));
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn so_does_one_that_was_replaced_while_a_signal_was_stopping_it() {
    let mut stack = contained().await;
    let _held = exec(&stack, json!({"command": "kill $PPID; sleep 600"})).in_background();
    stack.executor.process.logs("stopping").await;
    let _successor = Executor::spawn(Executor::program(&stack.join));
    assert_eq!(stack.executor.process.exit_code().await, Some(3));
}

#[tokio::test]
async fn a_supervised_executor_tells_a_signal_from_a_deletion() {
    let mut stack = Stack::with(&[], &["--supervised"]).await;
    stack.executor.process.signal(Signal::SIGTERM);
    assert_eq!(stack.executor.process.exit_code().await, Some(75));
    let mut second = Executor::join(&stack, &["--supervised"]).await;
    stack.delete().await.ok();
    assert_eq!(second.process.exit_code().await, Some(0));
}

//! Shells and commands.

use towline_tests::{MB, Stack, Workstation, noise, until};

use super::start;
use crate::process::exec::AWAIT_GO;

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_command_gives_its_output_its_errors_and_its_status() {
    let (stack, workstation) = start().await;
    let script = "ssh -q -o SetEnv=GREETING=grüß box 'echo $GREETING; pwd; echo no >&2; exit 7'";
    let mut ssh = workstation.script(&format!("exec {script}")).spawn();
    assert_eq!(ssh.exit_code().await, Some(7));
    assert_eq!(ssh.stdout(), format!("grüß\n{}\n", stack.disk().root()));
    assert_eq!(ssh.log(), "no\n");

    let line = stack.frontend.ssh_server().logs(r#"ssh="command""#).await;
    assert!(line.contains("returncode=7") && line.contains(&stack.id));
    let log = stack.frontend.ssh_server().log();
    assert!(!log.contains("GREETING") && !log.contains(stack.api.token()));
    assert!(
        !workstation
            .run("ssh box env")
            .await
            .contains(stack.api.token())
    );
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn input_ends_and_all_output_comes_before_the_exit() {
    let (_stack, workstation) = start().await;
    workstation.folder.write("sent", noise(12 * MB));
    workstation.run("ssh box cat < sent | cmp - sent").await;
    assert_eq!(
        workstation.run("ssh box head -c 3 < /dev/zero").await,
        "\0\0\0"
    );
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn unread_output_hangs_up_a_terminal_and_never_ends_another_sessions() {
    let (_stack, workstation) = start().await;
    let script = r#"
        mkfifo open; exec <> open; set +o pipefail
        ssh -tt box yes | head -c 1
        master -vv -E log
        ssh box 'echo a; until [ -e go ]; do sleep 0.05; done; echo b' <> open > other & other=$!
        await '[ -s other ]'
        ssh box 'touch began; until [ -e go ]; do sleep 0.05; done' <> open & silent=$!
        await 'ssh box test -e began'; kill $silent; await 'grep -q "send eow" log'
        ssh box 'until [ -e go ]; do echo; sleep 0.05; done' <> open | true &
        await '[ "$(grep -c "send eow" log)" -ge 2 ]'; ssh box touch go; wait $other; cat other"#;
    assert_eq!(workstation.run(script).await, "ya\nb\n");
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn death_by_a_signal_and_a_missing_program_are_told_apart() {
    let (_stack, workstation) = start().await;
    workstation
        .is_refused("ssh -v box 'kill -TERM $$'", "exit-signal")
        .await;
    let output = workstation
        .run("ssh box no-such-program 2>&1 || echo $?")
        .await;
    assert!(output.ends_with("not found\n127\n"), "{output}");
}

#[tokio::test]
#[ignore = "needs OpenSSH and tmux"]
async fn a_full_screen_program_follows_the_size_and_modes_of_the_terminal() {
    let (stack, workstation) = start().await;
    let inner = format!("tmux -S {} -f /dev/null", stack.path("tmux"));
    workstation
        .run(&format!(
            r##"
        outer() {{ tmux -S "$WORKSTATION/tmux" -f /dev/null "$@"; }}
        trap 'outer capture-pane -p >&2; outer kill-server; {inner} kill-server || true' EXIT
        shows() {{ await "outer capture-pane -p | grep -- '$1' > /dev/null"; }}
        type() {{ outer send-keys "$1" Enter; }}

        outer new-session -d -x 100 -y 30 'stty erase ^H; ssh box; echo ssh=$?; read line'
        shows '[$#%]$'
        type 'stty -a'; shows 'rows 30; columns 100'; shows 'erase = ^H'
        type 'TERM=screen {inner} new-session sh'; shows '^\[0\] 0:'
        outer resize-window -x 120 -y 40
        await '[ "$({inner} display -p "#{{window_width}}x#{{window_height}}")" = 120x39 ]'
        type 'stty size'; shows '39 120'
        type 'sh -c "echo run\"\"ning; exec sleep 600"'; shows running
        outer send-keys C-c
        type 'echo status=$?'; shows status=130
        type exit; shows exited
        type 'exit 3'; shows ssh=3
        "##
        ))
        .await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_client_that_vanishes_hangs_up_on_its_terminal() {
    let (stack, workstation) = start().await;
    let command = r#"trap "touch hung-up; exit" HUP; echo ready; sleep 600 & wait"#;
    let script = format!("exec ssh -tt box '{command}'");
    let mut ssh = workstation.script(&script).spawn();
    ssh.prints("ready").await;
    ssh.kill().await;
    until("the shell gets SIGHUP", async || {
        stack.disk().has("hung-up")
    })
    .await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_cut_tunnel_that_heals_goes_unnoticed() {
    let (stack, relay) = Stack::relayed(&[], &[]).await;
    let workstation = Workstation::of(&stack).await;
    let command = "echo ready; seq 200000; until [ -e go ]; do sleep 0.05; done; echo end; exit 4";
    let mut ssh = workstation
        .script(&format!("exec ssh box '{command}'"))
        .spawn();
    ssh.prints("ready").await;
    relay.cut();
    stack.disk().write("go", "");
    assert_eq!(ssh.exit_code().await, Some(4));
    let numbers: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    assert!(ssh.stdout() == format!("ready\n{numbers}end\n"));
    assert!(relay.dials() > 1);
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_lost_sandbox_is_never_exit_0() {
    let (stack, relay) = Stack::relayed(&["--tunnel-wait", "1s"], &[]).await;
    let workstation = Workstation::of(&stack).await;
    let shell = "exec ssh box 'echo ready; cat' < <(exec tail -f /dev/null --pid $$)";
    let sftp =
        "exec sftp -o BatchMode=no -b - box < <(echo pwd; await '[ -e cut ]'; echo 'put key')";
    let [mut shell, mut sftp] = [shell, sftp].map(|script| workstation.script(script).spawn());
    shell.prints("ready").await;
    sftp.prints("working directory").await;
    relay.refuse();
    relay.cut();
    assert_eq!(shell.exit_code().await, Some(255));
    workstation.folder.write("cut", "");
    assert_ne!(sftp.exit_code().await, Some(0));
    assert!(shell.log().contains("connection to the sandbox was lost"));
    workstation.is_refused("ssh box true", "no tunnel").await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn nor_is_one_that_is_lost_while_children_are_still_writing() {
    let (stack, relay) = Stack::relayed(&["--tunnel-wait", "1s"], &[]).await;
    let workstation = Workstation::of(&stack).await;
    let mut ssh = workstation
        .script(&format!("exec ssh -v box '({AWAIT_GO}) &'"))
        .spawn();
    ssh.logs("exit-status").await;
    relay.refuse();
    relay.cut();
    assert_eq!(ssh.exit_code().await, Some(255));
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_stopping_frontend_says_so_and_is_never_exit_0() {
    let mut stack = Stack::with(&["--shutdown-grace", "200ms"], &[]).await;
    let workstation = Workstation::of(&stack).await;
    let mut ssh = workstation
        .script("exec ssh box 'echo ready; sleep 60'")
        .spawn();
    ssh.prints("ready").await;
    stack.frontend.stop().await;
    assert_eq!(ssh.exit_code().await, Some(255));
    assert!(ssh.log().contains("the frontend is stopping"));
}

//! Commands, terminals, SSH and the agent as the default user, or as a named one.

use serde_json::json;
use towline_tests::{Stack, Workstation};

use super::{ANN, BOB, Machine, Switching, TEAM, owner};
use crate::process::exec::exec;
use crate::process::{by_socket, prints_on_each_route};

/// The real, effective, saved and file-system IDs, the groups, and the variables that name the user.
const WHO: &str = r#"echo $(grep -E '^(Uid|Gid|Groups):' /proc/self/status) $USER $LOGNAME $HOME"#;

fn who(machine: &Machine, name: &str, id: u32, groups: &str) -> String {
    let (ids, home) = (format!("{id} {id} {id} {id}"), machine.path(name));
    format!("Uid: {ids} Gid: {ids} Groups: {groups} {name} {name} {home}\n")
}

#[tokio::test]
#[ignore = "needs root, unshare and mount"]
async fn commands_and_the_agent_are_the_default_users_unless_another_is_named() {
    let stack = Switching::start(&["--agent", WHO]).await;
    let ann = who(&stack.machine, "ann", ANN, &ANN.to_string());
    prints_on_each_route(&stack, json!({"command": WHO}), &ann).await;
    let answer = stack.input(json!({"prompt": "go"})).await.ok();
    assert_eq!(answer["result"].as_str().unwrap().trim(), ann.trim());

    let bob = who(&stack.machine, "bob", BOB, &format!("{BOB} {TEAM}"));
    let spec = json!({"command": WHO, "user": "bob", "cwd": "~"});
    prints_on_each_route(&stack, spec, &bob).await;
    let spec = json!({"command": "echo $(id -u) $HOME", "user": "root"});
    let root = format!("0 {}\n", stack.machine.path("root"));
    prints_on_each_route(&stack, spec, &root).await;
    let spec = json!({"command": "echo $(id -u) ${USER-none} $HOME", "user": "1777", "cwd": "/"});
    prints_on_each_route(
        &stack,
        spec,
        &format!("1777 none {}\n", stack.disk().root()),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs root, unshare and mount"]
async fn a_user_owns_its_pipes_and_its_terminal_and_has_only_its_own_rights() {
    let stack = Switching::start(&[]).await;
    let command = "cat /dev/stdin >/dev/stdout; echo b >/dev/stderr; touch made";
    let answer = exec(&stack, json!({"command": command, "stdin": "a"}))
        .await
        .ok();
    assert_eq!([&answer["stdout"], &answer["stderr"]], ["a", "b\n"]);
    assert_eq!(owner(&stack.path("made")), (ANN, ANN));
    let spec =
        json!({"command": "stat -c %u $(tty) >$(tty)", "pty": {}, "user": "bob", "cwd": "~"});
    assert_eq!(
        by_socket(&stack, spec, "").await.stdout,
        format!("{BOB}\r\n")
    );

    let closed = exec(&stack, json!({"command": "true", "cwd": "~bob"})).await;
    assert!(
        closed
            .error(400, "invalid_cwd")
            .contains("Permission denied")
    );
    let unknown = exec(&stack, json!({"command": "true", "user": "eve"})).await;
    unknown.error(400, "unknown_user");
    let reach =
        "kill -0 $PPID || echo no signal; test -r /proc/$PPID/environ || echo no environment";
    prints_on_each_route(
        &stack,
        json!({"command": reach}),
        "no signal\nno environment\n",
    )
    .await;

    std::fs::remove_dir_all(stack.disk().root()).unwrap();
    let again = exec(&stack, json!({"command": "touch made"})).await.ok();
    assert_eq!(again["returncode"], 0);
}

#[tokio::test]
#[ignore = "needs root, unshare and mount"]
async fn a_users_login_shell_keeps_the_path_and_no_descriptor_of_the_executors() {
    let stack = Switching::start(&[]).await;
    for pty in [json!(null), json!({})] {
        let spec = json!({"pty": pty, "env": {"PATH": "/image/bin:/usr/bin:/bin"}});
        let input = "echo $PATH >seen; test -e /proc/self/fd/9 || echo closed >>seen; exit\n";
        by_socket(&stack, spec, input).await;
        let seen = stack.disk().text("seen");
        assert!(seen.contains("/image/bin:/usr/bin:/bin"), "{seen}");
        assert!(seen.ends_with("\nclosed\n"), "{seen}");
    }
}

#[tokio::test]
#[ignore = "needs root, unshare, mount and OpenSSH"]
async fn ssh_is_the_default_users_and_so_is_a_forwarded_agent() {
    let stack = Switching::start(&[]).await;
    let workstation = Workstation::of(&stack).await;
    let script = r#"
        ssh-add -q key
        ssh -A box ssh-add -L | cmp - key.pub
        ssh -tt box 'echo -n $(id -u) $(stat -c %u $SSH_TTY)' < /dev/null"#;
    let printed = workstation
        .run(&[crate::ssh::agent::AGENT, script].concat())
        .await;
    assert_eq!(printed, format!("{ANN} {ANN}"));
}

#[tokio::test]
async fn an_executor_that_does_not_switch_runs_a_command_only_as_its_own_user() {
    let stack = Stack::start().await;
    let own = rustix::process::geteuid().as_raw();
    let run = |user: u32| {
        exec(
            &stack,
            json!({"command": "id -u", "user": user.to_string()}),
        )
    };
    assert_eq!(run(own).await.ok()["stdout"], format!("{own}\n"));
    run(own + 1).await.error(400, "cannot_switch_user");
}

//! The one environment of commands, shells and the agent.

use std::collections::BTreeMap;

use serde_json::json;
use towline_tests::{Folder, Program, Stack};

use super::exec::exec;
use super::{by_socket, on_each_route, prints_on_each_route};

/// As an image that has tools of its own sets it.
pub(super) const IMAGE_PATH: &str = "/opt/venv/bin:/usr/local/bin:/usr/bin:/bin";

/// It replaces `PATH` as Debian's does, and then adds to both ends as its `profile.d` may.
const PROFILE: &str = "PATH=/usr/local/sbin:/usr/bin:/bin; PATH=/first:$PATH:/last; export PATH\n";

/// The files of a machine whose one user is `tester`.
pub(super) struct Machine {
    pub(super) home: Folder,
    etc: Folder,
}

impl Machine {
    pub(super) fn with_shell(shell: &str) -> Self {
        let (home, etc) = (Folder::empty(), Folder::empty());
        etc.write(
            "passwd",
            format!("tester:x:1000:1000::{}:{shell}\n", home.root()),
        );
        etc.write("group", "tester:x:1000:\n");
        etc.write("profile", PROFILE);
        Self { home, etc }
    }

    /// Runs `program` there, with none of the variables that describe a user.
    pub(super) fn runs(&self, program: Program) -> Program {
        let mounts = format!(
            "for name in passwd group profile; do mount --bind '{}'/$name /etc/$name || exit; done",
            self.etc.root()
        );
        program
            .under(&[
                "env",
                "-uHOME",
                "-uUSER",
                "-uLOGNAME",
                "-uSHELL",
                &format!("PATH={IMAGE_PATH}"),
            ])
            .under(&["unshare", "--map-user=1000", "--map-group=1000"])
            .after(&mounts)
            .under(&["unshare", "--map-root-user", "--mount"])
    }
}

/// What `env` printed.
pub(super) fn variables(output: &str) -> BTreeMap<&str, &str> {
    let pairs = output.lines().filter_map(|line| line.split_once('='));
    pairs.collect()
}

#[tokio::test]
#[ignore = "needs bash, unshare, mount and user namespaces"]
async fn every_route_has_the_user_and_the_images_variables_but_not_the_executors_session() {
    let machine = Machine::with_shell("/bin/bash");
    let stack = Stack::with_executor(|program, _| {
        let program = program.args(&["--agent=env"]).env("IMAGE", "kept");
        machine.runs(
            program
                .env("SSH_CONNECTION", "stale")
                .env("SSH_TTY", "stale"),
        )
    })
    .await;
    let answer = stack.input(json!({"prompt": "go"})).await.ok();
    let agents = variables(answer["result"].as_str().unwrap());
    for (name, value) in [
        ("HOME", Some(machine.home.root())),
        ("USER", Some("tester")),
        ("LOGNAME", Some("tester")),
        ("SHELL", Some("/bin/bash")),
        ("PATH", Some(IMAGE_PATH)),
        ("IMAGE", Some("kept")),
        ("SSH_CONNECTION", None),
        ("SSH_TTY", None),
    ] {
        assert_eq!(agents.get(name).copied(), value, "{name}");
    }
    for outcome in on_each_route(&stack, json!({"command": "env"})).await {
        assert_eq!(variables(&outcome.stdout), agents);
    }
    let terminal = by_socket(&stack, json!({"command": "env", "pty": {}}), "").await;
    let mut expected = agents.clone();
    expected.insert("TERM", "xterm-256color");
    assert_eq!(variables(&terminal.stdout), expected);
}

#[tokio::test]
#[ignore = "needs bash, unshare, mount and user namespaces"]
async fn a_tilde_in_cwd_is_a_home_directory() {
    let machine = Machine::with_shell("/bin/sh");
    let stack = Stack::with_executor(|program, _| machine.runs(program)).await;
    for (cwd, directory) in [
        ("~", machine.home.root().to_owned()),
        ("~/a b", machine.home.directory("a b")),
        ("~tester/a b/", machine.home.path("a b")),
        ("./~", stack.disk().directory("~")),
    ] {
        let spec = json!({"command": "pwd -P", "cwd": cwd});
        prints_on_each_route(&stack, spec, &(directory + "\n")).await;
    }
    let unknown = exec(&stack, json!({"command": "true", "cwd": "~ann"})).await;
    assert!(unknown.error(400, "invalid_cwd").contains("ann"));
}

#[tokio::test]
#[ignore = "needs bash, unshare, mount and user namespaces"]
async fn a_login_shell_reads_its_profiles_and_keeps_the_images_path() {
    for shell in ["/bin/bash", "/bin/sh"] {
        let machine = Machine::with_shell(shell);
        let profile = "PATH=/mine:$PATH; greet() { echo hello; }";
        machine.home.write(".profile", profile);
        let stack = Stack::with_executor(|program, _| machine.runs(program)).await;
        for pty in [json!(null), json!({})] {
            let input = "{ env; echo GREETING=$(greet); echo NAME=$0; } >seen; exit\n";
            by_socket(&stack, json!({"pty": pty}), input).await;
            let seen = stack.disk().text("seen");
            let seen = variables(&seen);
            let path = format!("/mine:/first:{IMAGE_PATH}:/usr/local/sbin:/last");
            assert_eq!(seen["PATH"], path, "{shell} {pty}");
            assert_eq!(
                [seen["GREETING"], seen["NAME"]],
                ["hello", &shell.replace("/bin/", "-")]
            );
            let is_ours = |name: &&&str| name.starts_with("TOWLINE") || **name == "ENV";
            assert_eq!(seen.keys().find(is_ours), None);
        }
    }
}

#[tokio::test]
#[ignore = "needs bash, unshare, mount and user namespaces"]
async fn a_login_describes_the_account_whatever_the_executor_inherited() {
    let machine = Machine::with_shell("/usr/sbin/nologin");
    let stale = ["env", "SHELL=/usr/sbin/nologin", "USER=other"];
    let stack = Stack::with_executor(|program, _| machine.runs(program.under(&stale))).await;
    let spec = json!({"command": "echo $SHELL $USER $LOGNAME", "login": true});
    let outcome = by_socket(&stack, spec, "").await;
    assert_eq!(outcome.stdout, "/bin/sh tester tester\n");
}

#[tokio::test]
#[ignore = "needs bash, unshare, mount and user namespaces"]
async fn a_login_shell_still_reads_the_images_own_env_file() {
    let machine = Machine::with_shell("/bin/sh");
    let file = machine.home.write("rc", "mark=read");
    let stack = Stack::with_executor(|program, _| machine.runs(program.env("ENV", &file))).await;
    by_socket(&stack, json!({"pty": {}}), "echo $mark $ENV >seen; exit\n").await;
    assert_eq!(stack.disk().text("seen"), format!("read {file}\n"));
}

//! `ssh -A`, with OpenSSH's client and agent.

use std::path::Path;

use nix::sys::signal::Signal;
use towline_tests::{Folder, Stack, Workstation, until};

use super::parity::as_tester;
use super::start;

/// Starts an agent, which `ssh` then forwards with `-A`.
pub(crate) const AGENT: &str = r#"
    ssh-agent -D -a agent > /dev/null & await '[ -S agent ]'
    export SSH_AUTH_SOCK=$PWD/agent
    sed -i "s|^IdentityAgent none|IdentityAgent $PWD/agent|" config
"#;

async fn is_removed(socket: &str) {
    let folder = Path::new(socket).parent().unwrap();
    until("the socket's removal", async || !folder.exists()).await;
}

#[tokio::test]
#[ignore = "needs OpenSSH's server, unshare and git"]
async fn git_pushes_from_the_sandbox_with_a_key_that_only_the_laptops_agent_has() {
    let (stack, mut workstation) = start().await;
    workstation.use_password(&stack.frontend.token(&["--scope", "exec"]).await);
    let (home, accounts) = (Folder::empty(), Folder::empty());
    let adjust = |sshd| as_tester(sshd, &home, &accounts);
    let (forge, _sshd) = Workstation::of_sshd("tester", adjust).await;
    forge.run("git init -q --bare -b main project.git").await;
    let (root, address) = (forge.folder.root(), &forge.address);
    let push = format!(
        "export GIT_SSH_COMMAND='ssh -F none -o IdentityFile=none -o BatchMode=yes \
            -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null'
        git init -q -b main
        git -c user.name=Test -c user.email=test@example.com commit -q --allow-empty -m Pushed
        git push -q ssh://tester@{address}{root}/project.git main"
    );
    stack.disk().write("push", push);
    let script = format!(
        "{AGENT} ssh-add -q {root}/key; rm {root}/key
        ssh box sh push 2> log && exit 1; grep -q 'Permission denied' log
        ssh -A box sh push"
    );
    workstation.run(&script).await;
    let subject = forge.run("git -C project.git log -1 --format=%s").await;
    assert_eq!(subject, "Pushed\n");
    stack.frontend.ssh_server().logs(r#"ssh="agent""#).await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_connection_has_one_private_socket_which_ends_with_it() {
    let (_stack, workstation) = start().await;
    let script = r#"
        ssh-add -q key; master -A
        [ -z "$(ssh box 'echo $SSH_AUTH_SOCK')" ]
        socket=$(ssh -A box 'echo $SSH_AUTH_SOCK')
        [ "$(ssh -A -tt box 'echo -n $SSH_AUTH_SOCK' < /dev/null)" = $socket ]
        [ $(stat -c %a:%u $(dirname $socket)) = 700:$(ssh box id -u) ]
        ssh box ssh-add -L | cmp - key.pub
        [ -z "$(ssh -S none box 'echo $SSH_AUTH_SOCK')" ]
        echo -n $socket"#;
    is_removed(&workstation.run(&[AGENT, script].concat()).await).await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn an_executor_that_stops_removes_the_socket() {
    let mut stack = Stack::with(&[], &["--shutdown-grace", "200ms"]).await;
    let workstation = Workstation::of(&stack).await;
    let script = "master -A; ssh -A box 'echo $SSH_AUTH_SOCK'; wait";
    let mut ssh = workstation.script(&[AGENT, script].concat()).spawn();
    ssh.prints("\n").await;
    stack.executor.process.stop().await;
    is_removed(ssh.stdout().trim()).await;
    // Being dropped would give the script no time to end its agent.
    ssh.signal(Signal::SIGTERM);
    ssh.exit_code().await;
}

//! Tokens, user names and the host key.

use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use towline_tests::{Dev, Executor, Folder, Frontend, Stack, Workstation, in_time};

use super::start;

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn the_user_is_an_id_in_either_spelling_or_a_name_that_one_instance_has() {
    let frontend = Frontend::start(&[]).await;
    let api = frontend.api();
    let instance = api.create_with(json!({"name": "büro"})).await;
    let (id, executor) = (&instance.id, Executor::join(&instance, &[]).await);
    let mut workstation = Workstation::at(&frontend.ssh, id, api.token()).await;
    let users = format!("{id} yr:instance:{id} yr:instance:{id}:port=22 büro");
    let script = format!("for user in {users}; do ssh -l $user box 'echo >> seen'; done");
    workstation.run(&script).await;
    assert_eq!(executor.workspace.text("seen"), "\n".repeat(4));

    workstation
        .is_refused("ssh -l other box true", "instance not found: other")
        .await;
    api.create_with(json!({"name": "büro", "namespace": "second"}))
        .await;
    workstation
        .is_refused("ssh -l büro box true", "several instances")
        .await;
    workstation.use_password(&frontend.token(&["--instance", id]).await);
    workstation.run("ssh -l büro box true").await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_token_reaches_only_its_own_instances() {
    let (stack, mut workstation) = start().await;
    workstation.use_password("not a token");
    workstation
        .is_refused("ssh box true", "Permission denied")
        .await;
    let other = stack.api.create().await;
    for flags in [["--tenant", "other"], ["--instance", &other.id]] {
        workstation.use_password(&stack.frontend.token(&flags).await);
        workstation
            .is_refused("ssh box true", "instance not found")
            .await;
    }
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn each_channel_needs_its_scope() {
    let (stack, mut workstation) = start().await;
    let forward = format!("ssh -W {} box", stack.frontend.address());
    workstation.use_password(&stack.frontend.token(&["--scope", "exec"]).await);
    workstation.run("ssh box true").await;
    workstation
        .is_refused(&forward, "lacks the scope ports")
        .await;

    let flags = ["--scope", "ports,files:read,files:write"];
    workstation.use_password(&stack.frontend.token(&flags).await);
    workstation.run(&forward).await;
    for script in ["ssh box true", "ssh -s box sftp"] {
        workstation.is_refused(script, "lacks the scope exec").await;
    }
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_connection_ends_when_its_token_expires() {
    let (stack, mut workstation) = start().await;
    workstation.use_password(&stack.frontend.token(&["--ttl", "6s"]).await);
    workstation
        .is_refused("ssh box sleep 100", "the token has expired")
        .await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn the_host_key_outlasts_a_restart() {
    let (mut stack, workstation) = start().await;
    workstation
        .run("ssh box true; grep ssh-ed25519 known_hosts")
        .await;
    stack.frontend.stop().await;
    stack.frontend.start_again().await;
    workstation
        .run("ssh -o StrictHostKeyChecking=yes box true")
        .await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_quiet_session_outlasts_the_login_deadline_and_gets_keepalives() {
    let stack = Stack::with(&["--ssh-login-timeout", "4s"], &[]).await;
    let script = "ssh -v box 'until [ -e go ]; do sleep 0.1; done'";
    let workstation = Workstation::of(&stack).await;
    let mut ssh = workstation.script(script).spawn();
    ssh.logs("keepalive@openssh.com").await;
    stack.disk().write("go", "");
    assert_eq!(ssh.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_client_that_never_logs_in_is_dropped() {
    let frontend = Frontend::start(&["--ssh-login-timeout", "200ms"]).await;
    let mut client = TcpStream::connect(&frontend.ssh).await.unwrap();
    let mut heard = String::new();
    let end = in_time("the frontend closes", client.read_to_string(&mut heard));
    end.await.unwrap();
    assert!(heard.starts_with("SSH-2.0-OpenSSH_9.9 Towline_"), "{heard}");
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn attempts_to_log_in_are_limited() {
    let (_stack, mut workstation) = start().await;
    workstation.use_password("wrong");
    let script = "ssh -o NumberOfPasswordPrompts=50 box true";
    workstation
        .is_refused(script, "Too many authentication")
        .await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn no_auth_asks_for_no_credential() {
    let stack = Stack::with(&["--no-auth"], &[]).await;
    let workstation = Workstation::of(&stack).await;
    workstation.run("ssh -o BatchMode=yes box true").await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn the_line_that_dev_prints_opens_a_shell() {
    let home = Folder::empty();
    let mut dev = Dev::program(&home).spawn();
    dev.prints("  ssh ").await;
    let printed = dev.stdout();
    let after = |start| printed.lines().find_map(|line| line.strip_prefix(start));
    let token = after("  export TOWLINE_TOKEN=").unwrap();
    let workstation = Workstation::at("127.0.0.1:1", "unused", token).await;
    let script = format!("echo 'touch here' | ssh {}", after("  ssh ").unwrap());
    workstation.run(&script).await;
    assert!(home.has("workspace/here"));
}

//! The same commands and shells through OpenSSH's own server and through Towline.

use std::collections::BTreeSet;

use towline_tests::{Frontend, Process, Program, Stack, Workstation};

use super::environment::{IMAGE_PATH, Machine, variables};
use super::output::THROUGH_TEE;

/// Two servers on one machine, whose workspace is the user's home.
struct Servers {
    machine: Machine,
    openssh: Workstation,
    towline: Workstation,
    _running: (Process, Stack),
}

impl Servers {
    async fn start() -> Self {
        let machine = Machine::with_shell("/bin/bash");
        let home = &machine.home;
        home.write(".bashrc", "export BASHRC=read");
        home.write(
            ".bash_profile",
            "export PROFILE=read; alias greet='echo hello'",
        );
        let (openssh, sshd) = Workstation::of_sshd("tester", |sshd| machine.runs(sshd)).await;
        // Behind a balancer, SSH_CONNECTION would name a port that the client did not dial.
        let stack = Stack::on(Frontend::alone(&[]).await, |program, _| {
            // As if it had been started from a shell.
            machine.runs(
                program
                    .args(&["--workspace", home.root()])
                    .env("SHLVL", "1"),
            )
        })
        .await;
        Self {
            towline: Workstation::of(&stack).await,
            openssh,
            machine,
            _running: (sshd, stack),
        }
    }

    /// OpenSSH is first, so that a wrong expectation fails there.
    fn both(&self) -> [&Workstation; 2] {
        [&self.openssh, &self.towline]
    }

    /// What `script` leaves in the file `seen`, through each server.
    async fn see(&self, script: &str) -> [String; 2] {
        let see = async |workstation: &Workstation| {
            workstation.run(script).await;
            self.machine.home.text("seen")
        };
        [see(&self.openssh).await, see(&self.towline).await]
    }
}

#[tokio::test]
#[ignore = "needs OpenSSH's server"]
async fn commands_and_shells_get_the_variables_that_sshd_gives() {
    let servers = Servers::start().await;
    let look = "{ env; echo TTY=$(tty); } >seen; exit";
    for (script, startup_file) in [
        (format!("ssh box '{look}'"), "BASHRC"),
        (format!("TERM=vt220 ssh -tt box '{look}'"), "BASHRC"),
        (format!("echo '{look}' | ssh -T box"), "PROFILE"),
        (format!("echo '{look}' | TERM=vt220 ssh -tt box"), "PROFILE"),
    ] {
        let seen = servers.see(&script).await;
        let [openssh, towline] = seen.each_ref().map(|text| variables(text));
        for (workstation, seen) in servers.both().into_iter().zip([&openssh, &towline]) {
            let (host, port) = workstation.address.rsplit_once(':').unwrap();
            let from = seen["SSH_CLIENT"].split(' ').nth(1).unwrap();
            assert_eq!(seen["SSH_CLIENT"], format!("127.0.0.1 {from} {port}"));
            assert_eq!(
                seen["SSH_CONNECTION"],
                format!("127.0.0.1 {from} {host} {port}")
            );
            assert_eq!(
                seen.get("SSH_TTY"),
                seen.get("TTY").filter(|_| script.contains("-tt"))
            );
            assert_eq!(seen.get(startup_file), Some(&"read"), "{script}");
        }
        // A sandbox has no mail, and sshd has a PATH of its own. The rest was checked above.
        let own = [
            "MAIL",
            "PATH",
            "SSH_CLIENT",
            "SSH_CONNECTION",
            "SSH_TTY",
            "TTY",
        ];
        for (name, value) in openssh.iter().filter(|(name, _)| !own.contains(name)) {
            assert_eq!(towline.get(name), Some(value), "{name} of {script}");
        }
        assert!(towline["PATH"].contains(IMAGE_PATH), "{script}");
    }
}

#[tokio::test]
#[ignore = "needs OpenSSH's server"]
async fn an_interactive_bash_has_the_options_that_it_has_under_sshd() {
    let servers = Servers::start().await;
    let look = "{ shopt; set -o; greet; echo $0 $- $HISTFILE; } >seen; logout";
    let seen = servers.see(&format!("echo '{look}' | ssh -tt box")).await;
    let [openssh, towline] = seen
        .each_ref()
        .map(|text| text.lines().collect::<BTreeSet<_>>());
    assert!(openssh.contains("hello"));
    let differences: Vec<_> = openssh.symmetric_difference(&towline).collect();
    assert!(differences.is_empty(), "{differences:?}");
}

#[tokio::test]
#[ignore = "needs OpenSSH's server"]
async fn the_status_comes_at_the_exit_and_the_channel_stays_open_for_children() {
    let servers = Servers::start().await;
    for workstation in servers.both() {
        let tee = workstation.run(&format!("ssh box '{THROUGH_TEE}'")).await;
        assert_eq!(tee, "one\ntwo\n");

        // Its input ends at the exit. Then it is quiet for longer than other routes wait.
        let command = "exec 3<&0; (cat <&3; sleep 1.5; echo late) & exit 3";
        let mut ssh = workstation
            .script(&format!(
                "exec ssh -v box '{command}' < <(exec tail -f /dev/null --pid $$)"
            ))
            .spawn();
        assert_eq!(ssh.exit_code().await, Some(3));
        assert_eq!(ssh.stdout(), "late\n");
        assert_eq!(ssh.log().matches("rtype exit-status").count(), 1);

        let daemon = r#"trap "" HUP; while [ -d "$PWD" ]; do sleep 0.05; done &"#;
        let mut held = workstation
            .script(&format!("exec ssh -v box '{daemon}'"))
            .spawn();
        held.logs("exit-status").await;
        workstation.run(&format!("ssh -tt box '{daemon}'")).await;
        assert!(held.is_running());
    }
}

#[tokio::test]
#[ignore = "needs OpenSSH, and Python with paramiko"]
async fn a_command_may_be_longer_than_sshd_allows() {
    const CLIENT: &str = r#"
import paramiko, sys
host, port, user, password = sys.argv[1:]
client = paramiko.SSHClient()
client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
client.connect(host, int(port), user, password, look_for_keys=False, allow_agent=False)
_, output, _ = client.exec_command("wc -c <<END\n" + "123456789\n" * 20480 + "END")
print(output.read().decode(), end="")
"#;
    let stack = Stack::start().await;
    let (host, port) = stack.frontend.ssh.rsplit_once(':').unwrap();
    let client = Program::system("python3");
    let client = client.args(&["-c", CLIENT, host, port, &stack.id, stack.api.token()]);
    assert_eq!(client.output().await, "204800\n");
}

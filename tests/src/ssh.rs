//! A user's machine, with OpenSSH's stock clients set up for one instance.

use serde_json::json;

use crate::middlebox::listening;
use crate::port::unused_address;
use crate::{Api, Folder, Process, Program, Stack};

/// OpenSSH finds its files by the password database and not by `HOME`, so each client is wrapped.
const SET_UP: &str = r#"
mkdir bin
for client in ssh scp sftp; do
    printf '#!/bin/sh\nexec %s -F "$WORKSTATION/config" "$@"\n' "$(command -v $client)" > bin/$client
done
printf '#!/bin/sh\necho "$PASSWORD"\n' > bin/askpass
chmod +x bin/*
ssh-keygen -q -t ed25519 -N '' -C workstation -f key
"#;

/// In its scripts the instance is the host `box`.
pub struct Workstation {
    /// Where scripts run. It holds the key pair `key` and `key.pub`.
    pub folder: Folder,
    pub address: String,
    pub user: String,
    password: String,
}

impl Workstation {
    /// Logs in with the stack's token.
    pub async fn of(stack: &Stack) -> Self {
        Self::at(&stack.frontend.ssh, &stack.id, stack.api.token()).await
    }

    /// Starts OpenSSH's own server as `box`, with a host key of its own and the workstation's key
    /// as the only way in. `adjust` gets its command line.
    pub async fn of_sshd(user: &str, adjust: impl FnOnce(Program) -> Program) -> (Self, Process) {
        let address = unused_address();
        let workstation = Self::at(&address.to_string(), user, "").await;
        workstation
            .run("ssh-keygen -q -t ed25519 -N '' -f host_key")
            .await;
        let root = workstation.folder.root();
        let config = format!(
            "ListenAddress {address}\nHostKey {root}/host_key\nPidFile none\nUsePAM no\n\
             AuthenticationMethods publickey\nAuthorizedKeysFile {root}/key.pub\nStrictModes no\n\
             AcceptEnv *\nSubsystem sftp internal-sftp\n"
        );
        let config = workstation.folder.write("sshd_config", config);
        let sshd = Program::system("/usr/sbin/sshd").args(&["-D", "-e", "-f", &config]);
        (workstation, listening(adjust(sshd), address).await)
    }

    pub async fn at(address: &str, user: &str, password: &str) -> Self {
        let (folder, (host, port)) = (Folder::empty(), address.rsplit_once(':').unwrap());
        let root = folder.root();
        let config = format!(
            "HostName {host}\nPort {port}\nUser {user}\nLogLevel INFO\n\
             IdentityFile {root}/key\nIdentitiesOnly yes\nIdentityAgent none\n\
             UserKnownHostsFile {root}/known_hosts\nStrictHostKeyChecking accept-new\n\
             NumberOfPasswordPrompts 1\nControlPath {root}/control\n"
        );
        folder.write("config", config);
        let workstation = Self {
            folder,
            address: address.into(),
            user: user.into(),
            password: password.into(),
        };
        workstation.run(SET_UP).await;
        workstation
    }

    pub fn use_password(&mut self, password: &str) {
        password.clone_into(&mut self.password);
    }

    /// Registers its key for the caller's tenant, and returns the key's ID.
    pub async fn register(&self, api: &Api) -> String {
        let key = json!({"public_key": self.folder.text("key.pub")});
        let answer = api.post("/api/ssh-keys").json(key).await.ok();
        answer["key_id"].as_str().unwrap().to_owned()
    }

    /// A bash script that stops at its first failure, and takes its background jobs with it.
    pub fn script(&self, script: &str) -> Program {
        let prelude = r#"
            cd "$WORKSTATION"; PATH="$WORKSTATION/bin:$PATH"
            trap 'echo "failed: $BASH_COMMAND" >&2' ERR
            trap 'kill $(jobs -p) 2> /dev/null || true' EXIT
            await() { for _ in {1..1200}; do eval "$1" && return; sleep 0.05; done; return 1; }
            master() { ssh -M -N "$@" box & await 'ssh -O check box 2> /dev/null'; }
        "#;
        Program::system("bash")
            .args(&["-e", "-o", "pipefail", "-c", &[prelude, script].concat()])
            .env("WORKSTATION", self.folder.root())
            .env("PASSWORD", &self.password)
            .env("SSH_ASKPASS", self.folder.path("bin/askpass"))
            .env("SSH_ASKPASS_REQUIRE", "force")
    }

    /// Runs `script` to a successful end, and returns its standard output.
    pub async fn run(&self, script: &str) -> String {
        self.script(script).output().await
    }

    /// Expects `script` to fail as `ssh` does, with `words` on standard error.
    pub async fn is_refused(&self, script: &str, words: &str) {
        let mut process = self.script(script).spawn();
        assert_eq!(process.exit_code().await, Some(255), "{script}");
        assert!(process.log().contains(words), "no {words:?} from {script}");
    }
}

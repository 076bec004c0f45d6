//! The same clients and checks against Towline and against OpenSSH's own server.

mod commands;
mod files;
mod stock;

use std::collections::BTreeSet;

use serde_json::Value;
use towline_tests::{Folder, Process, Program, Stack, Workstation};

/// A library, as the interpreter and the script in `clients/` that drive it.
pub(super) type Client = [&'static str; 2];

pub(super) const PARAMIKO: Client = ["python3", "ssh_paramiko.py"];
pub(super) const ASYNCSSH: Client = ["python3", "ssh_asyncssh.py"];
pub(super) const SSH2: Client = ["node", "ssh_ssh2.js"];

/// Has the client's script log in with the workstation's key and do `task`. Returns what it prints.
pub(super) async fn run_client(
    client: Client,
    workstation: &Workstation,
    task: &str,
    argument: &str,
) -> String {
    let [interpreter, script] = client;
    let script = format!("{}/e2e/clients/{script}", env!("CARGO_MANIFEST_DIR"));
    let (host, port) = workstation.address.rsplit_once(':').unwrap();
    let key = workstation.folder.path("key");
    let arguments = [&script, host, port, &workstation.user, &key, task, argument];
    Program::system(interpreter).args(&arguments).output().await
}

/// A server that runs as `tester`, an ordinary user whose home is a temporary folder.
struct Server {
    name: &'static str,
    workstation: Workstation,
    home: String,
    _running: Running,
    _accounts: Folder,
}

#[expect(dead_code, reason = "held so that the server lives")]
enum Running {
    OpenSsh(Process, Folder),
    Towline(Box<Stack>),
}

impl Server {
    /// OpenSSH is first, so that a wrong expectation fails there.
    async fn both() -> [Self; 2] {
        tokio::join!(Self::openssh(), Self::towline()).into()
    }

    async fn openssh() -> Self {
        let (accounts, home) = (Folder::empty(), Folder::empty());
        let adjust = |program| as_tester(program, &home, &accounts);
        let (workstation, sshd) = Workstation::of_sshd("tester", adjust).await;
        Self {
            name: "OpenSSH",
            workstation,
            home: home.root().into(),
            _running: Running::OpenSsh(sshd, home),
            _accounts: accounts,
        }
    }

    async fn towline() -> Self {
        let accounts = Folder::empty();
        let stack = Stack::with_executor(|program, home| as_tester(program, home, &accounts)).await;
        let workstation = Workstation::of(&stack).await;
        workstation.register(&stack.api).await;
        Self {
            name: "Towline",
            workstation,
            home: stack.disk().root().into(),
            _running: Running::Towline(stack.into()),
            _accounts: accounts,
        }
    }

    /// Runs a bash script in the home folder itself, and not through the server.
    async fn at_home(&self, script: &str) -> String {
        let script = format!("cd '{}'; umask 022\n{script}", self.home);
        self.workstation.run(&script).await
    }

    /// Every file in the home folder but Towline's own, with its kind, mode, size and target.
    async fn disk(&self) -> String {
        let files = r"-type d -printf '%P %M\n' -o -printf '%P %M %n %s %l\n'";
        let find = format!("find . -mindepth 1 -name .co -prune -o {files} | sort");
        self.at_home(&find).await
    }

    /// What the client's script prints, with `HOME` for the home folder.
    async fn observe(&self, client: Client, task: &str, argument: &str) -> Value {
        let output = run_client(client, &self.workstation, task, argument).await;
        serde_json::from_str(&output.replace(&self.home, "HOME")).unwrap()
    }

    /// Names every check whose value is wrong, missing or not expected.
    #[track_caller]
    fn assert_saw(&self, seen: &Value, right: &Value) {
        let names = [seen, right].map(|checks| checks.as_object().unwrap().keys());
        let wrong = names
            .into_iter()
            .flatten()
            .filter(|name| seen[name] != right[name]);
        let wrong: BTreeSet<_> = wrong
            .map(|name| {
                let (seen, right) = (seen[name].to_string(), right[name].to_string());
                format!("\n{name}: {seen:.900}, and not {right:.900}")
            })
            .collect();
        assert!(
            wrong.is_empty(),
            "{}:{}",
            self.name,
            String::from_iter(wrong)
        );
    }
}

/// In namespaces of its own, where the only account is `tester`. Both of its limits on open files
/// are 1,024, the least that is usual.
pub(super) fn as_tester(program: Program, home: &Folder, accounts: &Folder) -> Program {
    let home = home.root();
    let users = accounts.write("passwd", format!("tester:*:1000:2000::{home}:/bin/bash\n"));
    let groups = accounts.write("group", "testers:*:2000:\n");
    let mounts =
        format!("mount --bind '{users}' /etc/passwd && mount --bind '{groups}' /etc/group");
    program
        .under(&["unshare", "--map-user=1000", "--map-group=2000"])
        .after(&format!(
            "{mounts} && ulimit -n 1024 && umask 022 && export HOME='{home}' TZ=UTC"
        ))
        .under(&["unshare", "--map-root-user", "--mount"])
}

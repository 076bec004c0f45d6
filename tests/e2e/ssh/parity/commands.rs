//! Commands, as client libraries see them.

use serde_json::{Map, Value, json};

use super::{ASYNCSSH, Client, PARAMIKO, SSH2, Server};

/// The addresses differ from one server to the other, so this checks their form.
const CONNECTION: &str = r#"set -- $SSH_CONNECTION
    [[ $SSH_CLIENT = "$1 $2 $4" && $1 = 127.* && $3 = 127.* && $2 -gt 0 && $4 -gt 0 ]] && echo $#"#;

/// A command, and its right result: standard output, standard error, and a status or a signal.
struct Case {
    request: Value,
    right: Value,
}

fn case(name: &str, command: &str, right: Value) -> Case {
    let request =
        json!({"name": name, "command": command, "env": null, "pty": false, "stdin": null});
    Case { request, right }
}

impl Case {
    fn with(mut self, option: &str, value: impl Into<Value>) -> Self {
        self.request[option] = value.into();
        self
    }
}

fn cases(killed: &Value) -> Vec<Case> {
    let lines: String = (1..=400_000).map(|number| format!("{number}\n")).collect();
    let says = |stdout: &str| json!([stdout, "", 0]);
    vec![
        case(
            "streams",
            "echo out; echo err >&2; exit 7",
            json!(["out\n", "err\n", 7]),
        ),
        case(
            "missing program",
            "no-such-program 2> /dev/null",
            json!(["", "", 127]),
        ),
        case(
            "signal",
            "echo last; kill -TERM $$",
            json!(["last\n", "", killed]),
        ),
        case(
            "place",
            "pwd; echo ~; id -un; umask",
            says("HOME\nHOME\ntester\n0022\n"),
        ),
        case("empty input", "wc -c", says("0\n")).with("stdin", ""),
        case("input", "cat; echo end", says("grüß\r\nend\n")).with("stdin", "grüß\r\n"),
        case("much input", "cat", says(&lines)).with("stdin", &*lines),
        case("many errors", "seq 400000 >&2", json!(["", lines, 0])),
        case(
            "output closed early",
            "exec >&- 2>&-; sleep 0.1; exit 3",
            json!(["", "", 3]),
        ),
        case("variable", r#"echo "$GREETING""#, says("grüß $HOME\n"))
            .with("env", json!({"GREETING": "grüß $HOME"})),
        case("no terminal", "tty", json!(["not a tty\n", "", 1])),
        case(
            "terminal",
            "stty size; echo $TERM >&2; exit 5",
            json!(["30 100\r\nvt220\r\n", "", 5]),
        )
        .with("pty", true),
        case(
            "terminal's name",
            r#"[ "$SSH_TTY" = "$(tty)" ] && echo named"#,
            says("named\r\n"),
        )
        .with("pty", true),
        case(
            "no terminal's name",
            "echo ${SSH_TTY-unset}",
            says("unset\n"),
        ),
        case(
            "typed input",
            "read line; echo got $line",
            says("one\r\ngot one\r\n"),
        )
        .with("pty", true)
        .with("stdin", "one\r"),
        case("connection", CONNECTION, says("4\n")),
        case(
            "account",
            "echo $USER $LOGNAME $SHELL",
            says("tester tester /bin/bash\n"),
        ),
        case("shell's name", "echo $0", says("bash\n")),
        case("bashrc", "echo $FROM_BASHRC", says("yes\n")),
        case(
            "through tee",
            "exec > >(tee log) 2>&1; echo one; echo two >&2",
            says("one\ntwo\n"),
        ),
        case(
            "late output",
            "(sleep 0.5; echo late; echo later >&2) & exit 4",
            json!(["late\n", "later\n", 4]),
        ),
        case(
            "daemon",
            "(until [ -e go ] || [ ! -e log ]; do sleep 0.05; done; touch done) &> /dev/null &",
            says(""),
        ),
        case(
            "daemon lives",
            "touch go; until [ -e done ]; do sleep 0.05; done",
            says(""),
        ),
        case(
            "broken pipe",
            "yes | head -n 1; echo ${PIPESTATUS[0]}",
            says("y\n141\n"),
        ),
        case(
            "long command",
            &format!("wc -c <<< {}", "x".repeat(30_000)),
            says("30001\n"),
        ),
    ]
}

/// `killed` is what the client reports of a command that SIGTERM ended.
async fn check(client: Client, killed: Value) {
    let (mut requests, mut right) = (Vec::new(), Map::new());
    for case in cases(&killed) {
        right.insert(case.request["name"].as_str().unwrap().into(), case.right);
        requests.push(case.request);
    }
    let (requests, right) = (Value::from(requests).to_string(), right.into());
    for server in Server::both().await {
        server.at_home("echo FROM_BASHRC=yes > .bashrc").await;
        let cases = server.workstation.folder.write("cases", &requests);
        server.assert_saw(&server.observe(client, "commands", &cases).await, &right);
    }
}

#[tokio::test]
#[ignore = "needs OpenSSH's server, unshare, and Python with paramiko"]
async fn paramiko_gets_the_same_results() {
    check(PARAMIKO, json!(-1)).await;
}

#[tokio::test]
#[ignore = "needs OpenSSH's server, unshare, and Python with asyncssh"]
async fn asyncssh_gets_the_same_results() {
    check(ASYNCSSH, json!("TERM")).await;
}

#[tokio::test]
#[ignore = "needs OpenSSH's server, unshare, and Node with ssh2"]
async fn ssh2_gets_the_same_results() {
    check(SSH2, json!("TERM")).await;
}

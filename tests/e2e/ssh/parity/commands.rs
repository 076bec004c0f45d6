//! Commands, as client libraries see them.

use serde_json::{Map, Value, json};

use super::{ASYNCSSH, Client, PARAMIKO, SSH2, Server};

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
        let cases = server.desk.folder.write("cases", &requests);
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

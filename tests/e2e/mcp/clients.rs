//! MCP's official clients and its conformance suite.

use serde_json::{Value, json};
use towline_tests::{Dev, Folder, MB, Program, Stack, noise};

use super::{EARLIER, LATEST, SLEEPER, shell, shell_for};

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/clients");

/// The suite needs Node 22.
const NODE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/agents/bin/node");

/// Over HTTP and standard input, in each revision, `client` makes the same calls and then cancels one.
async fn uses_the_tools(client: &str) {
    let stack = Stack::start().await;
    let image = [b"GIF89a", &noise(MB)[..]].concat();
    stack.disk().write("image", image);
    let mut client = shell_for(&stack, &format!("exec {client}"))
        .env("SLEEPER", SLEEPER)
        .env("WORKSPACE", stack.disk().root())
        .spawn();
    assert_eq!(client.exit_code().await, Some(0));
    let reports = client.stdout();
    let reports: Vec<Value> = reports.lines().map(|it| it.parse().unwrap()).collect();
    let expected = [LATEST, EARLIER].into_iter().flat_map(|revision| {
        ["http", "stdio"].map(|transport| {
            json!({
                "revision": revision, "transport": transport, "tools": 12, "read": "1\tgrüß\u{2028}dich",
                "image": "image/gif", "missing": true, "exec": "hi\n[Exit code 0.]", "killed": true,
            })
        })
    });
    assert_eq!(reports, expected.collect::<Vec<_>>());
}

#[tokio::test]
#[ignore = "needs Python's mcp"]
async fn the_python_client_uses_the_tools() {
    uses_the_tools(&format!("python3 '{CLIENTS}/mcp_tools.py'")).await;
}

#[tokio::test]
#[ignore = "needs npm install in tests/e2e/clients"]
async fn the_typescript_clients_use_the_tools() {
    uses_the_tools(&format!("node '{CLIENTS}/mcp_tools.js'")).await;
}

#[tokio::test]
#[ignore = "needs git and Python's mcp"]
async fn a_client_with_only_towline_mcp_fixes_a_failing_test_in_a_repository() {
    let home = Folder::empty();
    let write = |name, text| home.write(&format!("workspace/{name}"), text);
    let code = "def mean(values):\n    return sum(values) / (len(values) + 1)\n";
    write("stats/averages.py", code);
    write("build/averages.py", code);
    write(".gitignore", "build/\n__pycache__/\n");
    write(
        "test_averages.py",
        "import unittest\nfrom stats.averages import mean\n\nclass Mean(unittest.TestCase):\n    \
         def test_mean(self):\n        self.assertEqual(mean([2, 4]), 3)\n",
    );
    let git = |script: &str| shell(&format!("cd '{}'; {script}", home.path("workspace")));
    let commit =
        "git init -q; git add .; git -c user.name=a -c user.email=a@a.test commit -qm Start";
    git(commit).output().await;
    let at_home = format!("export HOME='{}'", home.root());
    let mut dev = Dev::program(&home)
        .args(&["--json"])
        .after(&at_home)
        .spawn();
    dev.ready().await;

    let fix = format!("{at_home}; python3 '{CLIENTS}/mcp_fix.py'");
    let report = shell(&fix).output().await;
    assert!(report.ends_with("OK\n[Exit code 0.]\n"), "{report}");
    let changed = git("git status --short; git diff | grep '^+ '")
        .output()
        .await;
    assert_eq!(
        changed,
        " M stats/averages.py\n+    return sum(values) / (len(values))\n"
    );
}

#[tokio::test]
#[ignore = "needs npm install in tests/e2e/clients, and tests/agents.sh claude"]
async fn the_conformance_suites_general_scenarios_pass() {
    // The suite cannot send a token.
    let home = Folder::empty();
    let dev = Dev::start(&home, &["--no-auth"]).await;
    let url = format!("{}/mcp", dev.instance.api.url());
    let script = format!("{CLIENTS}/mcp_conformance.sh");
    let run = Program::system("sh").args(&[&script, NODE, &url]);
    assert!(run.output().await.contains("Passed"));
}

//! Forwarding, and many channels at once.

use std::net::TcpListener;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use towline_tests::{MB, Stack, Workstation, noise};

use super::start;

/// What an editor's remote mode pipes into a shell: it starts a server, and reports its port.
const INSTALL: &str = r#"
nohup timeout 120 python3 -u -m http.server --bind 127.0.0.1 0 > server.log 2>&1 &
echo $! > server.pid
until grep -q 'port [0-9]' server.log; do sleep 0.05; done
sed -n 's/.*port \([0-9]*\).*/port=\1/p' server.log
"#;

#[tokio::test]
#[ignore = "needs OpenSSH, curl and Python"]
async fn an_editor_starts_a_server_that_outlives_its_shell_and_forwards_to_it() {
    let (stack, workstation) = start().await;
    stack.disk().write("page", noise(5 * MB));
    workstation.folder.write("install", INSTALL);
    let workspace = stack.disk().root();
    // While the server holds its port on 127.0.0.1, no one else takes that port on other addresses.
    workstation.run(&format!(
        r#"
        port=$(ssh -T box < install | sed -n 's/^port=//p')
        master -L 127.0.0.2:$port:localhost:$port -D 127.0.0.3:$port
        curl -sS http://127.0.0.2:$port/page | cmp - {workspace}/page
        curl -sS --socks5-hostname 127.0.0.3:$port http://localhost:$port/page | cmp - {workspace}/page
        ssh box 'kill $(cat server.pid)'
        "#
    ))
    .await;
    let line = stack.frontend.ssh_server().logs(r#"ssh="forward""#).await;
    assert!(line.contains(r#"to="localhost:"#), "{line}");
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_forward_is_closed_one_direction_at_a_time() {
    let (_stack, workstation) = start().await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let echo_at_the_end = async {
        let (mut client, mut all) = (listener.accept().await.unwrap().0, Vec::new());
        client.read_to_end(&mut all).await.unwrap();
        client.write_all(&all).await.unwrap();
    };
    workstation.folder.write("sent", noise(5 * MB));
    let script = format!("ssh -W {address} box < sent | cmp - sent");
    tokio::join!(workstation.run(&script), echo_at_the_end);
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_closed_port_is_named() {
    let (_stack, workstation) = start().await;
    let held = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = held.local_addr().unwrap().port().to_string();
    workstation
        .is_refused(&format!("ssh -W 127.0.0.2:{port} box"), &port)
        .await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn stalled_channels_hold_up_no_other_on_their_connection() {
    let (stack, workstation) = start().await;
    workstation.folder.write("sent", noise(6 * MB));
    workstation
        .run(
            r#"
        master; PASSWORD=wrong
        ssh box 'echo unread; exec yes' | { read line; touch stalled; exec sleep 60; } &
        # This one's output keeps flowing while its input is stalled.
        ssh box 'head -c 30000000 /dev/zero; touch flowed; exec sleep 60' < /dev/zero > /dev/null &
        await '[ -e stalled ] && ssh box test -e flowed'
        for n in {1..8}; do [ "$(ssh box echo $n)" = $n ] & commands+=($!); done
        scp sent box:copy; ssh box cat copy | cmp - sent
        for command in "${commands[@]}"; do wait $command; done
        "#,
        )
        .await;
    assert!(stack.disk().has("copy"));
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn everything_runs_at_once_on_one_tcp_connection() {
    let agent = "echo >> started; until [ -e go ]; do sleep 0.05; done; cat";
    let (stack, relay) = Stack::relayed(&[], &["--agent", agent]).await;
    let (workstation, content) = (Workstation::of(&stack).await, noise(8 * MB));

    let upload = stack.put(&stack.path("uploaded"), content.clone());
    let mut upload = stack.half_of(upload).await;
    let download = stack.download(&stack.disk().write("large", &content));
    let download = download.stream().await;
    let turn = stack.input(json!({"prompt": "posted"})).in_background();
    let mut socket = stack
        .call(reqwest::Method::GET, "/ws")
        .socket()
        .await
        .unwrap();
    socket
        .send(json!({"type": "INPUT", "prompt": "framed"}))
        .await;
    let shell = "exec ssh -tt box 'until [ $(cat started | wc -l) = 2 ]; do sleep 0.05; done
        echo all-running; until [ -e go ]; do sleep 0.05; done'";
    let mut shell = workstation.script(shell).spawn();
    shell.prints("all-running").await;

    stack.disk().write("go", "");
    upload.finish().await.ok();
    assert!(download.bytes().await.unwrap() == content);
    assert_eq!(turn.await.ok()["result"], "posted");
    assert_eq!(socket.skip_to("OUTPUT").await["result"], "framed");
    assert_eq!(shell.exit_code().await, Some(0));
    assert!(stack.disk().read("uploaded") == content);
    assert_eq!(relay.dials(), 1);
}

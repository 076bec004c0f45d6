//! `ssh -R`, with OpenSSH's client. The sandbox shares the test's loopback.

use std::net::{SocketAddr, TcpListener as HeldPort};

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use towline_tests::{Build, MB, Process, Stack, Workstation, in_time, noise, until};

use super::laptop::Site;
use super::start;

/// A server on the laptop that sends back what it gets, and closes after its caller has.
struct Echo {
    address: SocketAddr,
    task: JoinHandle<()>,
}

impl Echo {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let task = tokio::spawn(async move {
            while let Ok((mut tcp, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let (mut from, mut to) = tcp.split();
                    copy(&mut from, &mut to).await
                });
            }
        });
        Self { address, task }
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub(super) async fn connect(port: u16) -> TcpStream {
    TcpStream::connect(("127.0.0.1", port)).await.unwrap()
}

async fn echoes(tcp: &mut TcpStream) {
    tcp.write_u8(7).await.unwrap();
    assert_eq!(in_time("an echo", tcp.read_u8()).await.unwrap(), 7);
}

pub(super) async fn is_closed(mut tcp: TcpStream) {
    assert!(in_time("a close", tcp.read_u8()).await.is_err());
}

/// The reset can come before the connecting end has heard of the connection.
pub(super) async fn is_turned_away(port: u16) {
    match TcpStream::connect(("127.0.0.1", port)).await {
        Ok(tcp) => is_closed(tcp).await,
        Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset),
    }
}

async fn is_freed(port: u16) {
    let is_free = async || HeldPort::bind(("127.0.0.1", port)).is_ok();
    until("the port to be free", is_free).await;
}

async fn allocated_port(ssh: &Process) -> u16 {
    let line = ssh.logs("Allocated port").await;
    line.split(' ').nth(2).unwrap().parse().unwrap()
}

async fn forward(workstation: &Workstation, to: SocketAddr) -> (Process, u16) {
    let ssh = workstation.script(&format!("exec ssh -N -R 0:{to} box"));
    let ssh = ssh.spawn();
    let port = allocated_port(&ssh).await;
    (ssh, port)
}

#[tokio::test]
#[ignore = "needs OpenSSH, curl and Python"]
async fn a_command_fetches_from_the_laptop_by_a_port_and_by_socks() {
    let (stack, workstation) = start().await;
    workstation.folder.write("page", noise(5 * MB));
    let script = r#"
        python3 -u -m http.server --bind 127.0.0.1 0 > server.log 2>&1 &
        await 'grep -q "port [0-9]" server.log'
        server=127.0.0.1:$(sed -n 's/.*port \([0-9]*\).*/\1/p' server.log)
        master
        port=$(ssh -O forward -R 0:$server box); socks=$(ssh -O forward -R 0 box)
        ssh box curl -sS http://localhost:$port/page | cmp - page
        ssh box curl -sS --socks5-hostname 127.0.0.1:$socks http://$server/page | cmp - page
        echo -n $port"#;
    let port = workstation.run(script).await;
    let frontend = stack.frontend.ssh_server();
    let line = format!(r#"ssh="remote_forward" port={port} "#);
    let line = frontend.logs(&line).await;
    assert!(
        line.contains(" bytes_in=52") && !line.contains("reason"),
        "{line}"
    );
    frontend
        .logs(&format!(r#"ssh="listen" port={port} "#))
        .await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn either_side_can_close_its_direction_first() {
    let (_stack, workstation) = start().await;
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (_ssh, port) = forward(&workstation, server.local_addr().unwrap()).await;
    let content = noise(5 * MB);
    for sandbox_is_first in [true, false] {
        let mut first = connect(port).await;
        let mut second = in_time("a call", server.accept()).await.unwrap().0;
        if !sandbox_is_first {
            std::mem::swap(&mut first, &mut second);
        }
        let (mut heard, mut back) = (Vec::new(), Vec::new());
        let speak = async {
            first.write_all(&content).await?;
            first.shutdown().await?;
            first.read_to_end(&mut back).await
        };
        let answer = async {
            second.read_to_end(&mut heard).await?;
            second.write_all(&heard).await?;
            second.shutdown().await
        };
        let both = async { tokio::try_join!(speak, answer) };
        in_time("both directions", both).await.unwrap();
        assert!(back == content);
    }
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn it_listens_on_loopback_whatever_is_asked_and_ends_with_its_client() {
    let ((_stack, workstation), echo) = (start().await, Echo::start().await);
    for address in ["*", "0.0.0.0", "127.0.0.2"] {
        let script = format!("exec ssh -N -R '{address}:0:{}' box", echo.address);
        let mut ssh = workstation.script(&script).spawn();
        let port = allocated_port(&ssh).await;
        // This fails if the forward has that address, or every address.
        drop(HeldPort::bind(("127.0.0.2", port)).unwrap());
        let mut tcp = connect(port).await;
        echoes(&mut tcp).await;
        ssh.kill().await;
        is_closed(tcp).await;
        is_freed(port).await;
    }
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_port_in_use_a_missing_scope_and_a_unix_socket_are_refused_with_the_cause() {
    let (stack, mut workstation) = start().await;
    let echo = Echo::start().await;
    let (to, taken) = (echo.address, echo.address.port());
    let remote =
        |from: &str| format!("ssh -vNS none -o ExitOnForwardFailure=yes -R {from}:{to} box");
    let (socket, no_sockets) = (stack.path("socket"), "a Unix socket in the sandbox cannot");
    workstation
        .is_refused(&remote(&taken.to_string()), "in use")
        .await;
    workstation.is_refused(&remote(&socket), no_sockets).await;
    assert!(!stack.disk().has("socket"));
    let local = format!(
        "master -L $PWD/local:{socket} 2> log; SSH_AUTH_SOCK=local ssh-add -l || true
        await 'grep -q \"{no_sockets}\" log'"
    );
    workstation.run(&local).await;

    workstation.use_password(&stack.frontend.token(&["--scope", "exec"]).await);
    workstation
        .is_refused(&remote("0"), "lacks the scope ports")
        .await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_connection_that_the_client_refuses_is_closed_and_the_forward_goes_on() {
    let (stack, workstation) = start().await;
    let held = HeldPort::bind("127.0.0.1:0").unwrap();
    let to = SocketAddr::from(([127, 0, 0, 2], held.local_addr().unwrap().port()));
    let (_ssh, port) = forward(&workstation, to).await;
    is_turned_away(port).await;
    stack.frontend.ssh_server().logs("refused_by_client").await;

    let server = TcpListener::bind(to).await.unwrap();
    let _tcp = connect(port).await;
    in_time("a call", server.accept()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn the_end_of_the_token_closes_the_listener_and_its_connections() {
    let ((stack, mut workstation), echo) = (start().await, Echo::start().await);
    let flags = ["--scope", "ports", "--ttl", "8s"];
    workstation.use_password(&stack.frontend.token(&flags).await);
    let (mut ssh, port) = forward(&workstation, echo.address).await;
    let mut tcp = connect(port).await;
    echoes(&mut tcp).await;
    assert_eq!(ssh.exit_code().await, Some(255));
    assert!(ssh.log().contains("the token has expired"));
    is_closed(tcp).await;
    is_freed(port).await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_forward_and_its_connections_survive_a_cut_of_the_tunnel() {
    let ((stack, relay), echo) = (Stack::relayed(&[], &[]).await, Echo::start().await);
    let (_ssh, port) = forward(&Workstation::of(&stack).await, echo.address).await;
    let (mut before, content, mut back) = (connect(port).await, noise(8 * MB), Vec::new());
    echoes(&mut before).await;
    let (mut from, mut to) = before.split();
    let send = async {
        to.write_all(&content[..4 * MB]).await?;
        relay.cut();
        let during = connect(port).await;
        to.write_all(&content[4 * MB..]).await?;
        to.shutdown().await.map(|()| during)
    };
    let both = async { tokio::try_join!(send, from.read_to_end(&mut back)) };
    let (mut during, _) = in_time("the echo", both).await.unwrap();
    assert!(back == content && relay.dials() > 1);
    echoes(&mut during).await;
    echoes(&mut connect(port).await).await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_client_whose_listener_is_lost_is_told() {
    let (stack, relay) = Stack::relayed(&["--tunnel-wait", "2s"], &[]).await;
    let (workstation, echo) = (Workstation::of(&stack).await, Echo::start().await);
    let (mut ssh, port) = forward(&workstation, echo.address).await;
    relay.refuse();
    relay.cut();
    assert_eq!(ssh.exit_code().await, Some(255));
    assert!(
        ssh.log()
            .contains(&format!("listener on port {port} was lost"))
    );
}

#[tokio::test]
#[ignore = "needs OpenSSH and tests/released.sh"]
async fn the_released_executor_is_refused_both_forwards_and_the_session_goes_on() {
    let stack = Stack::with_executor(|program, _| program.of(Build::Released)).await;
    let script = r#"
        ssh-agent -D -a agent > /dev/null & await '[ -S agent ]'
        ssh -v -A -o IdentityAgent=$PWD/agent -R 0:127.0.0.1:1 box 'echo "[$SSH_AUTH_SOCK]"' 2> log
        grep -q 'remote port forwarding failed' log
        grep -q 'Remote: .*listeners' log
        grep -q 'towline: the agent is not forwarded: .*listeners' log"#;
    assert_eq!(Workstation::of(&stack).await.run(script).await, "[]\n");
}

#[tokio::test]
#[ignore = "needs OpenSSH and nginx"]
async fn towline_ssh_forwards_both_ways_and_an_agent() {
    let (site, echo) = (Site::start(&[]).await, Echo::start().await);
    let (to, own) = (echo.address, echo.address.port());
    let towline = "env SSL_CERT_FILE=ca.pem towline ssh";
    let script = format!("exec {towline} -N -L 127.0.0.2:{own}:{to} -R 0:{to} box");
    let ssh = site.laptop.script(&script).spawn();
    echoes(&mut connect(allocated_port(&ssh).await).await).await;
    echoes(&mut TcpStream::connect(("127.0.0.2", own)).await.unwrap()).await;

    let script = format!(
        "export SSH_AUTH_SOCK=$PWD/agent
        ssh-agent -D -a agent > /dev/null & await '[ -S agent ]'; ssh-add -q key
        {towline} -A box ssh-add -L | cmp - key.pub"
    );
    site.laptop.run(&script).await;
}

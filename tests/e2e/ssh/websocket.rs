//! SSH in a WebSocket on the API's listener.

use std::process::Stdio;
use std::sync::Arc;

use reqwest::Method;
use russh::client;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{PrivateKey, PrivateKeyWithHashAlg};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::process::Command;
use towline_tests::{Build, Frontend, MB, Stack, in_time, noise, until};

use super::laptop::{Laptop, Site};
use super::library::Trusting;

#[tokio::test]
#[ignore = "needs OpenSSH, nginx and openssl"]
async fn towline_ssh_has_a_commands_streams_status_and_terminal() {
    let Site { laptop, .. } = &Site::start(&[]).await;
    let setup = ": > config; export SSL_CERT_FILE=ca.pem;";
    let script = format!("{setup} echo in | towline ssh box 'cat; echo no >&2;' exit 7");
    assert_eq!(
        laptop.exits(7, &script).await,
        ("in\n".into(), "no\n".into())
    );
    let script = format!(
        "{setup} towline ssh box ls -d /usr
        towline ssh -tt box 'test -t 0 && printf terminal'; echo
        towline ssh -o SetEnv=A=b box <<< 'echo $A'
        token=$(towline token create --ttl 1h); url=$(grep -o 'https://[^\"]*' .config/towline/login.json)
        towline logout; towline --url $url --token $token ssh box 'env | grep -c ^TOWLINE_TOKEN; true'"
    );
    assert_eq!(laptop.run(&script).await, "/usr\nterminal\nb\n0\n");
}

#[tokio::test]
#[ignore = "needs OpenSSH, nginx, openssl, rsync and git"]
async fn stock_clients_work_through_an_ingress_with_no_prompt_and_no_warning() {
    let site = Site::start(&[]).await;
    let (laptop, content) = (&site.laptop, noise(8 * MB));
    laptop.0.folder.write("tree/sent", &content);
    let script = format!(
        r"ssh box cat < tree/sent | cmp - tree/sent
        ssh root@{id} echo by ID
        scp tree/sent box:copy; scp -O box:copy back; cmp tree/sent back
        sftp -q -b - box <<< 'rename copy moved' > /dev/null
        rsync -a tree/ box:tree/; rsync -a box:tree/ again/; diff -r tree again
        ssh box git init -q --bare -b main repo; git init -q -b main local; cd local
        git -c user.name=n -c user.email=n@example.com commit -q --allow-empty -m pushed
        git push -q box:repo main; cd ..; git clone -q box:repo clone; git -C clone log --format=%s
        printf 'GET /healthz HTTP/1.0\r\n\r\n' > request
        master; ssh -W {api} box < <(cat request; await '[ -s answer ]') > answer; head -c 12 answer
        ssh -q -O exit box; wait",
        id = site.instance.id,
        api = site.frontend.address(),
    );
    let script = format!("printf 'Host *\\nControlPath %s/control\\n' $PWD >> config\n{script}");
    let (printed, said) = laptop.exits(0, &script).await;
    assert_eq!((&*printed, &*said), ("by ID\npushed\nHTTP/1.0 200", ""));
    assert!(site.executor.workspace.read("moved") == content);
    let config = laptop.0.folder.text("config");
    assert!(!config.contains(site.frontend.api().token()), "{config}");
}

#[tokio::test]
#[ignore = "needs OpenSSH, nginx and openssl"]
async fn each_channel_needs_its_scope_and_each_refusal_is_shown() {
    let site = Site::start(&[]).await;
    let (laptop, frontend) = (&site.laptop, &site.frontend);
    let forward = format!("ssh -W {} box", frontend.address());
    site.log_in(&frontend.token(&["--scope=exec"]).await).await;
    laptop.run("ssh box true").await;
    laptop.is_told(&forward, "lacks the scope ports").await;
    site.log_in(&frontend.token(&["--scope=ports"]).await).await;
    laptop.run(&forward).await;
    for script in ["ssh box true", "sftp box"] {
        laptop.is_told(script, "lacks the scope exec").await;
    }

    let brief = frontend.caller(&["--ttl=1s"]).await;
    until("the token expires", async || {
        brief.get("/api/agent").await.status == 401
    })
    .await;
    let script = format!(
        "towline logout; TOWLINE_TOKEN={} ssh box true",
        brief.token()
    );
    laptop
        .is_told(&script, "towline: the token has expired")
        .await;
    site.log_in(&frontend.token(&["--tenant=b"]).await).await;
    laptop
        .is_told("ssh box true", "towline: instance not found")
        .await;
    let script = "SSL_CERT_FILE=ca.pem towline ssh box";
    laptop.is_told(script, "no instance named").await;
}

#[tokio::test]
#[ignore = "needs OpenSSH, nginx and openssl"]
async fn revoking_the_token_ends_a_live_connection_and_all_of_it_is_audited() {
    let site = Site::start(&[]).await;
    let (laptop, api, log) = (&site.laptop, site.frontend.api(), &site.frontend.process);
    let minted = api
        .post("/api/tokens")
        .json(json!({"ttl": 3600}))
        .await
        .ok();
    let [token, jti] = ["token", "jti"].map(|name| minted[name].as_str().unwrap());
    site.log_in(token).await;
    laptop.exits(7, "ssh box 'echo secret; exit 7'").await;
    let (channel, request) = (log.logs(r#"ssh="command""#).await, log.logs("/ssh").await);
    assert!(channel.contains("bytes_out=7 returncode=7"), "{channel}");
    assert!(request.contains("status=101"), "{request}");
    for line in [channel, request] {
        assert!(
            line.contains(jti) && line.contains(&site.instance.id),
            "{line}"
        );
        assert!(
            !line.contains("bytes_out=0") && !line.contains("secret"),
            "{line}"
        );
    }

    let mut ssh = laptop.waits_in_box().await;
    api.post("/api/tokens/revoke")
        .json(json!({"jti": jti}))
        .await
        .ok();
    assert_eq!(ssh.exit_code().await, Some(255));
    assert!(ssh.log().contains("was revoked"), "{}", ssh.log());
    laptop
        .is_told("ssh box true", "towline: the token was revoked")
        .await;
    assert!(!log.log().contains(token));
}

/// With the stack's instance as `box`.
async fn laptop_of(stack: &Stack) -> Laptop {
    let laptop = Laptop::of(&stack.api).await;
    laptop
        .run("towline ssh-config | sed 's/^Host/& box/' > config")
        .await;
    laptop
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_stopping_frontend_waits_for_a_command_and_then_says_why_it_ends() {
    let mut stack = Stack::alone(&["--shutdown-grace=1h"]).await;
    let laptop = laptop_of(&stack).await;
    let mut ssh = laptop.waits_in_box().await;
    stack.frontend.process.signal(nix::sys::signal::SIGTERM);
    let address = stack.frontend.address().to_owned();
    until("the port closes", async || {
        TcpStream::connect(&address).await.is_err()
    })
    .await;
    stack.disk().write("go", "");
    assert_eq!(ssh.exit_code().await, Some(0));
    assert_eq!(stack.frontend.process.exit_code().await, Some(0));

    let mut stack = Stack::with(&["--shutdown-grace=200ms"], &[]).await;
    let laptop = laptop_of(&stack).await;
    let mut ssh = laptop.waits_in_box().await;
    stack.frontend.stop().await;
    assert_eq!(ssh.exit_code().await, Some(255));
    assert!(
        ssh.log().contains("the frontend is stopping"),
        "{}",
        ssh.log()
    );
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn only_a_channel_takes_a_place_in_the_quota() {
    let stack = Stack::alone(&["--max-tenant-streams=1"]).await;
    let laptop = laptop_of(&stack).await;
    let _ssh = laptop.waits_in_box().await;
    laptop.is_told("ssh box true", "all of its 1 streams").await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn no_auth_needs_no_token_even_where_the_ssh_port_does() {
    let stack = Stack::with(&["--no-auth", "--ssh-listen=0.0.0.0:0"], &[]).await;
    let script = format!("towline --url {} ssh {} echo in", stack.api.url(), stack.id);
    assert_eq!(Laptop::new().await.run(&script).await, "in\n");
    let page = stack
        .call(Method::GET, "/ssh")
        .header("origin", "https://example.com");
    page.socket()
        .await
        .err()
        .unwrap()
        .error(403, "foreign_origin");
}

#[tokio::test]
async fn no_user_name_password_or_key_changes_who_has_logged_in() {
    let stack = Stack::start().await;
    let other = stack.api.create().await;
    let confined = stack
        .frontend
        .token(&["--instance", &stack.id, "--scope=exec"])
        .await;
    for by_key in [false, true] {
        let mut proxy = Command::new(Build::Today.binary("towline"))
            .args([
                "ssh-proxy",
                "--url",
                stack.api.url(),
                "--token",
                &confined,
                &stack.id,
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let pipes = tokio::io::join(proxy.stdout.take().unwrap(), proxy.stdin.take().unwrap());
        let connect = client::connect_stream(Default::default(), pipes, Trusting);
        let mut client = in_time("an SSH connection", connect).await.unwrap();
        let key = Arc::new(PrivateKey::from(Ed25519Keypair::from_seed(&[7; 32])));
        let login = match by_key {
            true => {
                client
                    .authenticate_publickey(&other.id, PrivateKeyWithHashAlg::new(key, None))
                    .await
            }
            false => {
                client
                    .authenticate_password(&other.id, stack.api.token())
                    .await
            }
        };
        assert!(login.unwrap().success());
        let session = client.channel_open_session().await.unwrap();
        session
            .exec(false, format!("touch {by_key}"))
            .await
            .unwrap();
        until("it runs in the URL's instance", async || {
            stack.disk().has(&by_key.to_string())
        })
        .await;
        let forward = client
            .channel_open_direct_tcpip("127.0.0.1", 1, "", 0)
            .await;
        let refusal = format!("{:?}", forward.unwrap_err());
        assert!(refusal.contains("AdministrativelyProhibited"), "{refusal}");
    }
}

#[tokio::test]
async fn the_route_is_a_websocket_of_binary_messages_that_is_pinged() {
    let frontend = Frontend::start(&["--tunnel-timeout=300ms"]).await;
    let instance = frontend.api().create().await;
    let call = || instance.call(Method::GET, "/ssh");
    call().await.error(400, "websocket_required");
    let mut socket = call().socket().await.unwrap();
    let banner = socket.message().await.unwrap().into_data();
    assert!(banner.starts_with(b"SSH-2.0-OpenSSH_"), "{banner:?}");
    socket.is_pinged().await;
    socket.is_pinged().await;
    socket.send_message("SSH-2.0-text\r\n").await;
    assert_eq!(socket.message().await, None);
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_command_ends_when_its_output_is_no_longer_read() {
    let stack = Stack::start().await;
    let laptop = laptop_of(&stack).await;
    let script = "mkfifo open; exec <> open; set +o pipefail
        for run in 'ssh box' \"towline ssh $BOX\" \"towline exec $BOX\"; do
            $run 'echo $$ > pid; exec yes' | head -n 1
            await '[ ! -e /proc/$(ssh -n box cat pid) ]'
        done";
    let printed = laptop.script(script).env("BOX", &stack.id).output().await;
    assert_eq!(printed, "y\ny\ny\n");
}

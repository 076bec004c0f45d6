//! Names and what they resolve to, in a network of the test's own. There 192.0.2.1, an address that is
//! kept for documentation, stands for a public host.

use serde_json::json;
use towline_tests::{Build, Folder, Program};

use super::wire::{Wire, values};
use super::{Outside, Scene};
use crate::ports::tcp::Server;

const HOSTS: &str = "192.0.2.1 pypi.test files.cdn.test cdn.test other.test xn--bcher-kva.test
10.9.9.9 mixed.cdn.test inner.cdn.test intranet.test mirror.test
192.0.2.1 mixed.cdn.test
127.0.0.1 home.cdn.test
";

const RULES: &str = r#"[proxy]
allow = ["PyPI.test", "*.cdn.test", "bücher.test", "other.test", "intranet.test", "mirror.test:80"]
"#;

/// True in the new namespaces. Outside them, it runs the test `name` there.
async fn is_in_own_network(name: &str) -> bool {
    if std::env::var_os("IN_OWN_NETWORK").is_some() {
        return true;
    }
    let folder = Folder::empty();
    let set_up = format!(
        "ip link set lo up && ip address add 192.0.2.1 dev lo && ip address add 10.9.9.9 dev lo &&
        mount --bind '{}' /etc/hosts && mount --bind '{}' /etc/nsswitch.conf",
        folder.write("hosts", HOSTS),
        folder.write("nsswitch.conf", "hosts: files\n"),
    );
    let frontend = Build::Today.binary("towline-frontend");
    let test = Program::system(std::env::current_exe().unwrap().to_str().unwrap())
        .args(&[
            "--ignored",
            "--exact",
            "--nocapture",
            &format!("gateway::names::{name}"),
        ])
        .env("IN_OWN_NETWORK", "1")
        .env("RESOLV_MULTI", "on")
        .env("TOWLINE_BIN_DIR", frontend.parent().unwrap())
        .after(&set_up)
        .under(&["unshare", "--map-root-user", "--net", "--mount"]);
    assert!(test.output().await.contains(" 1 passed"));
    false
}

#[tokio::test]
#[ignore = "needs unshare, mount, ip and user namespaces"]
async fn a_name_leads_only_to_an_address_that_it_may() {
    if !is_in_own_network("a_name_leads_only_to_an_address_that_it_may").await {
        return;
    }
    let (web, secure) = (
        Server::on("0.0.0.0:80").await,
        Server::on("0.0.0.0:443").await,
    );
    let hosts = [
        "pypi.test",
        "*.cdn.test",
        "Bücher.test",
        "intranet.test",
        "mirror.test:80",
    ];
    let scene = Scene::granting(json!({"hosts": hosts}), Outside::with(RULES).await, &[]).await;

    for (target, status, words) in [
        ("other.test:443", 403, "may not reach"),
        ("cdn.test:443", 403, "may not reach"),
        ("pypi.test:22", 403, "may not reach"),
        ("192.0.2.1:443", 403, "may not reach"),
        ("mirror.test:443", 403, "may not reach"),
        ("10.9.9.9:80", 403, "may not reach"),
        ("inner.cdn.test:443", 403, "public address"),
        ("home.cdn.test:443", 403, "public address"),
        ("intranet.test:80", 403, "public address"),
        ("absent.cdn.test:443", 502, "cannot connect"),
    ] {
        let mut near = scene.dial("HTTPS_PROXY").await;
        let refusal = near
            .ask(&format!("CONNECT {target}"), "")
            .await
            .json(status);
        let message = refusal["message"].as_str().unwrap();
        assert!(
            message.contains(target) && message.contains(words),
            "{message}"
        );
    }

    for (target, server, address) in [
        ("pypi.test:443", &secure, "192.0.2.1"),
        ("PYPI.test.:80", &web, "192.0.2.1"),
        ("files.cdn.test:443", &secure, "192.0.2.1"),
        ("xn--bcher-kva.test:443", &secure, "192.0.2.1"),
        ("mixed.cdn.test:443", &secure, "192.0.2.1"),
        ("mirror.test:80", &web, "10.9.9.9"),
    ] {
        let mut near = scene.dial("HTTPS_PROXY").await;
        near.ask(&format!("CONNECT {target}"), "")
            .await
            .holds(200, "");
        let far = server.accept().await;
        assert_eq!(
            far.local_addr().unwrap().ip().to_string(),
            address,
            "{target}"
        );
        near.talks_with(&mut Wire::on(far)).await;
    }

    let mut near = scene.dial("HTTP_PROXY").await;
    near.request("GET http://pypi.test/simple/", "").await;
    let head = Wire::on(web.accept().await).answer().await;
    assert_eq!(values(&head, "host"), ["pypi.test"]);
    near.reply().await.holds(200, "fine");
}

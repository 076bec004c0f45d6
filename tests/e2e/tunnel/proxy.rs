//! Executors behind a forward proxy.

use towline_tests::{Executor, Frontend, MB, Relay, Tinyproxy, noise, until};

#[tokio::test]
#[ignore = "needs tinyproxy"]
async fn the_tunnel_crosses_a_proxy_that_wants_a_password() {
    let mut frontend = Frontend::start(&["--tunnel-wait=60s"]).await;
    let (proxy, instance) = (Tinyproxy::start().await, frontend.api().create().await);
    let url = proxy.url(&Tinyproxy::PASSWORD.replace('-', "%2D"));
    let mut executor = Executor::spawn(Executor::program(&instance.join).env("https_proxy", url));
    let (path, content) = (executor.workspace.path("a"), noise(16 * MB));
    instance.put(&path, content.clone()).await.ok();
    let connect = format!("CONNECT {}", frontend.tunnel);
    assert!(proxy.process.stdout().contains(&connect));

    frontend.stop().await;
    executor.process.logs("through the proxy").await;
    frontend.start_again().await;
    instance.download(&path).await.holds(200, &content);
    instance.delete().await.ok();
    assert_eq!(executor.process.exit_code().await, Some(0));
    assert!(!executor.process.log().contains("sesame"));
}

#[tokio::test]
#[ignore = "needs tinyproxy"]
async fn a_wrong_or_missing_password_is_named_and_never_logged() {
    let (frontend, proxy) = (Frontend::start(&[]).await, Tinyproxy::start().await);
    let instance = frontend.api().create().await;
    for url in [proxy.url("hunter2"), proxy.url("").replace("sandbox:@", "")] {
        let program = Executor::program(&instance.join).args(&["--log-level=debug"]);
        let mut executor = Executor::spawn(program.env("HTTPS_PROXY", url));
        let advice = "check the user and password in HTTPS_PROXY";
        executor.process.logs(advice).await;
        executor.process.stop().await;
        let log = executor.process.log();
        // The second is how Basic authentication begins for this user.
        assert!(
            !log.contains("hunter2") && !log.contains("c2FuZGJv"),
            "{log}"
        );
    }
    assert_eq!(instance.status().await, "pending");
}

#[tokio::test]
async fn no_proxy_exempts_the_frontend_however_it_is_named() {
    let (frontend, proxy) = (Frontend::start(&[]).await, Relay::start().await);
    proxy.refuse();
    let start = async |name: &str, exceptions: &str| {
        let program = Executor::program(&frontend.api().create().await.join);
        let program = program.env("HTTPS_PROXY", proxy.address());
        Executor::spawn(program.env(name, exceptions))
    };
    for (name, exceptions) in [
        ("NO_PROXY", "*"),
        ("no_proxy", ".example.com, 127.0.0.1"),
        ("NO_PROXY", "127.0.0.0/8"),
        ("NO_PROXY", &frontend.tunnel),
    ] {
        let executor = start(name, exceptions).await;
        executor.process.logs("tunnel up").await;
    }
    assert_eq!(proxy.dials(), 0);

    let executor = start("NO_PROXY", "example.com,127.0.0.1:1").await;
    until("the proxy is dialled", async || proxy.dials() > 0).await;
    executor.process.logs("through the proxy").await;
}

#[tokio::test]
async fn a_proxy_url_that_cannot_be_used_stops_the_start_without_being_shown() {
    let (frontend, proxy) = (Frontend::start(&[]).await, Relay::start().await);
    let program = Executor::program(&frontend.api().create().await.join);
    let at = proxy.address();
    for url in [
        format!("socks5://user:hunter2@{at}"),
        format!("https://user:hunter2@{at}"),
        format!("http://user:hunter2@more@{at}"),
        // Read as a URL, this has its host where the user and password were meant.
        format!("http://{at}/hunter2@{at}"),
    ] {
        let refusal = program.clone().env("HTTPS_PROXY", &url).refusal().await;
        assert!(
            refusal.contains("HTTPS_PROXY must have"),
            "{url}: {refusal}"
        );
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
}

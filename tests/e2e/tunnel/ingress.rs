//! The tunnel as a WebSocket, through an ingress that ends TLS.

use futures_util::future::join_all;
use serde_json::json;
use towline_tests::{
    Executor, Folder, Frontend, Instance, MB, Nginx, Program, Tinyproxy, noise, until,
};

struct Site {
    nginx: Nginx,
    frontend: Frontend,
    instance: Instance,
}

impl Site {
    async fn under(prefix: &str, flags: &[&str]) -> Self {
        let nginx = Nginx::prepare().await;
        let advertise = format!("--advertise={}{prefix}", nginx.url());
        let frontend = Frontend::start(&[flags, &[&advertise]].concat()).await;
        let mut site = Self {
            instance: frontend.api().create().await,
            nginx,
            frontend,
        };
        site.route(prefix, "/", Nginx::UPGRADES).await;
        site
    }

    /// Starts nginx afresh, with `prefix` replaced by `path` on the way in.
    async fn route(&mut self, prefix: &str, path: &str, directives: &str) {
        let (prefix, frontend) = (
            prefix.trim_end_matches('/'),
            self.frontend.holders_address(),
        );
        let pass = format!("proxy_pass http://{frontend}{path};");
        let location = format!("location {prefix}/ {{ {pass} {directives} }}");
        self.nginx.serve(&location).await;
    }

    fn program(&self, join: &str) -> Program {
        Executor::program(join).env("SSL_CERT_FILE", self.nginx.authority())
    }

    async fn join(&self) -> Executor {
        let executor = Executor::spawn(self.program(&self.instance.join));
        executor.process.logs("tunnel up").await;
        self.instance.becomes("running").await;
        executor
    }
}

#[tokio::test]
#[ignore = "needs nginx and openssl"]
async fn large_files_cross_both_ways_at_once_and_a_delete_ends_the_executor() {
    for prefix in ["", "/sandboxes/towline/"] {
        let site = Site::under(prefix, &[]).await;
        let mut executor = site.join().await;
        let (disk, up, down) = (&executor.workspace, noise(24 * MB), noise(24 * MB));
        let (uploaded, downloaded) = tokio::join!(
            site.instance.put(&disk.path("up"), up.clone()),
            site.instance.download(&disk.write("down", &down))
        );
        uploaded.ok();
        downloaded.holds(200, &down);
        assert!(disk.read("up") == up);

        site.instance.delete().await.ok();
        assert_eq!(executor.process.exit_code().await, Some(0));
        assert_eq!(executor.process.log().matches("tunnel up").count(), 1);
        let mut late = Executor::spawn(site.program(&site.instance.join));
        assert_eq!(late.process.exit_code().await, Some(0));
    }
}

/// Sends a file in two runs of tuspy, the second of which has only the `Location` of the first.
async fn tuspy_uploads_through(nginx: &Nginx, prefix: &str, instance: &Instance, disk: &Folder) {
    let (local, content) = (Folder::empty(), noise(2 * MB));
    let endpoint = format!(
        "{}{prefix}/api/agent/{}/files/uploads",
        nginx.url(),
        instance.id
    );
    let client = Program::system("python3")
        .env("REQUESTS_CA_BUNDLE", nginx.authority())
        .args(&[
            concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/clients/tus.py"),
            &endpoint,
            instance.api.token(),
            &local.write("a", &content),
            &disk.path("a"),
            &crate::files::manage::sha256(&content),
        ]);
    let said = client.clone().args(&[&MB.to_string(), ""]).output().await;
    let url = said.trim().strip_prefix("0 ").unwrap();
    assert!(url.starts_with(&endpoint), "{url}");
    client.args(&[&(2 * MB).to_string(), url]).output().await;
    assert!(disk.read("a") == content);
}

#[tokio::test]
#[ignore = "needs nginx, openssl and Python with tuspy"]
async fn a_resumable_upload_is_found_again_behind_a_path_prefix() {
    let site = Site::under("/towline", &[]).await;
    let executor = site.join().await;
    tuspy_uploads_through(&site.nginx, "/towline", &site.instance, &executor.workspace).await;

    // With no prefix in `advertise`, the ingress has to say that it takes one off.
    let mut site = Site::under("", &[]).await;
    let pass = format!("proxy_pass http://{}/;", site.frontend.holders_address());
    let directives = format!(
        "location = /tunnel {{ {} {} }}
         location /a/b/ {{ {pass} proxy_set_header X-Forwarded-Prefix /a/b; }}",
        pass.replace("/;", ";"),
        Nginx::UPGRADES
    );
    site.nginx.serve(&directives).await;
    let executor = site.join().await;
    tuspy_uploads_through(&site.nginx, "/a/b", &site.instance, &executor.workspace).await;
}

#[tokio::test]
#[ignore = "needs nginx and openssl"]
async fn the_tunnel_returns_after_the_ingress_or_the_frontend_restarts() {
    let mut site = Site::under("", &["--tunnel-wait=60s"]).await;
    let executor = site.join().await;
    site.route("", "/", Nginx::UPGRADES).await;
    until("the tunnel is up again", async || {
        executor.process.log().matches("tunnel up").count() == 2
    })
    .await;
    site.instance.info().await.ok();

    site.frontend.stop().await;
    executor.process.logs("502 Bad Gateway").await;
    site.frontend.start_again().await;
    site.instance.info().await.ok();
}

#[tokio::test]
#[ignore = "needs nginx and openssl"]
async fn a_join_key_works_through_an_ingress_that_has_only_tls_1_2() {
    let mut site = Site::under("", &[]).await;
    let (api, upgrades) = (site.frontend.api(), Nginx::UPGRADES);
    let frontend = site.frontend.holders_address();
    let location = format!("location / {{ proxy_pass http://{frontend}; {upgrades} }}");
    let directives = format!("ssl_protocols TLSv1.2; {location}");
    site.nginx.serve(&directives).await;
    let key = api.post("/api/join-keys").json(json!({})).await.ok();
    let program = site.program(key["join"].as_str().unwrap());
    let executors = [(); 3].map(|()| Executor::spawn(program.clone()));
    join_all(executors.iter().map(|one| one.process.logs("tunnel up"))).await;
    let keys = api.get("/api/join-keys").await.ok();
    assert_eq!(keys["keys"][0]["instances"], 3);
}

#[tokio::test]
#[ignore = "needs nginx, openssl and tinyproxy"]
async fn the_tunnel_crosses_a_forward_proxy_and_then_an_ingress() {
    let (site, proxy) = (Site::under("", &[]).await, Tinyproxy::start().await);
    let program = site.program(&site.instance.join);
    let _executor = Executor::spawn(program.env("HTTPS_PROXY", proxy.url(Tinyproxy::PASSWORD)));
    site.instance.becomes("running").await;
    site.instance.info().await.ok();
    assert!(proxy.process.stdout().contains("CONNECT 127."));
}

#[tokio::test]
#[ignore = "needs nginx and openssl"]
async fn each_mistake_in_the_setup_is_named() {
    let mut site = Site::under("/towline", &[]).await;
    let program = site.program(&site.instance.join);
    let says = async |program: &Program, text: &str| {
        Executor::spawn(program.clone()).process.logs(text).await
    };
    let stranger = Nginx::prepare().await;
    let untrusting = program.clone().env("SSL_CERT_FILE", stranger.authority());
    says(&untrusting, "SSL_CERT_FILE").await;

    site.route("/towline", "/", "").await;
    says(&program, "passes WebSocket upgrades").await;
    site.route("/towline", "/towline/", Nginx::UPGRADES).await;
    says(&program, "path prefix").await;
    site.nginx.serve("return 403;").await;
    says(&program, "403 Forbidden").await;
    assert_eq!(site.instance.status().await, "pending");
}

#[tokio::test]
async fn an_executor_without_authorities_does_not_start() {
    let relay = towline_tests::Relay::start().await;
    let frontend = Frontend::start(&[&format!("--advertise=https://{}", relay.address())]).await;
    let program = Executor::program(&frontend.api().create().await.join)
        .env("SSL_CERT_FILE", frontend.state.path("missing.pem"))
        .env("SSL_CERT_DIR", frontend.state.directory("empty"));
    let refusal = program.refusal().await;
    assert!(refusal.contains("SSL_CERT_FILE"), "{refusal}");
}

#[tokio::test]
async fn the_tunnel_route_takes_only_an_executors_websocket() {
    let frontend = Frontend::start(&[]).await;
    let call = || frontend.api().get("/tunnel");
    call().await.error(400, "websocket_required");
    let refusal = call().socket().await.err().unwrap();
    refusal.error(400, "invalid_handshake");
}

//! A workstation that has `towline`, and knows only the API's URL and a token.

use serde_json::json;
use towline_tests::{
    Api, Build, Executor, Frontend, Instance, Nginx, Process, Program, Workstation,
};

/// Its `ssh` reads the file `config`, which begins empty.
pub(super) struct Laptop(pub(super) Workstation);

/// A frontend behind the documented ingress, with the instance `box`, and a laptop that has logged
/// in there and has the output of `ssh-config`.
pub(super) struct Site {
    pub(super) laptop: Laptop,
    pub(super) executor: Executor,
    pub(super) instance: Instance,
    pub(super) frontend: Frontend,
    pub(super) nginx: Nginx,
}

impl Laptop {
    pub(super) async fn new() -> Self {
        let workstation = Workstation::at("127.0.0.1:1", "unused", "").await;
        workstation.folder.write("config", "");
        let towline = Build::Today.binary("towline");
        std::os::unix::fs::symlink(towline, workstation.folder.path("bin/towline")).unwrap();
        Self(workstation)
    }

    pub(super) async fn of(api: &Api) -> Self {
        let laptop = Self::new().await;
        let login = laptop.script(&format!("towline login {} <<< $TOKEN", api.url()));
        login.env("TOKEN", api.token()).output().await;
        laptop
    }

    pub(super) fn script(&self, script: &str) -> Program {
        self.0
            .script(script)
            .env("LC_ALL", "C")
            .under(&["env", &format!("HOME={}", self.0.folder.root())])
    }

    pub(super) async fn run(&self, script: &str) -> String {
        self.script(script).output().await
    }

    /// The script's standard output and standard error, once it has exited with `code`.
    pub(super) async fn exits(&self, code: i32, script: &str) -> (String, String) {
        let mut process = self.script(&format!("trap - ERR; {script}")).spawn();
        assert_eq!(process.exit_code().await, Some(code), "{script}");
        (process.stdout(), process.log())
    }

    /// Expects `script` to fail as `ssh` does, with `words` on standard error.
    pub(super) async fn is_told(&self, script: &str, words: &str) {
        let (_, said) = self.exits(255, script).await;
        assert!(said.contains(words), "{script}: {said}");
    }

    /// A command in `box` that has started, and ends when the workspace has the file `go`, or is gone.
    pub(super) async fn waits_in_box(&self) -> Process {
        let script =
            "exec ssh box 'echo ready; while [ -d $PWD ] && [ ! -e go ]; do sleep 0.05; done'";
        let mut ssh = self.script(script).spawn();
        ssh.prints("ready").await;
        ssh
    }
}

impl Site {
    pub(super) async fn start(flags: &[&str]) -> Self {
        let mut nginx = Nginx::prepare().await;
        let advertise = format!("--advertise={}", nginx.url());
        let frontend = Frontend::start(&[flags, &[&advertise]].concat()).await;
        let pass = |path, to| {
            let upgrades = Nginx::UPGRADES;
            format!("location {path} {{ proxy_pass http://{to}; proxy_buffering off; {upgrades} }}")
        };
        let tunnels = pass("/tunnel", frontend.holders_address());
        nginx
            .serve(&(tunnels + &pass("/", frontend.address())))
            .await;

        let instance = frontend.api().create_with(json!({"name": "box"})).await;
        let executor = Executor::program(&instance.join).env("SSL_CERT_FILE", nginx.authority());
        let executor = Executor::spawn(executor);
        instance.becomes("running").await;

        let laptop = Laptop::new().await;
        std::fs::copy(nginx.authority(), laptop.0.folder.path("ca.pem")).unwrap();
        let site = Self {
            laptop,
            executor,
            instance,
            frontend,
            nginx,
        };
        site.log_in(site.frontend.api().token()).await;
        // No later script has the variable unless it sets it.
        let print = "SSL_CERT_FILE=ca.pem towline ssh-config > config";
        assert_eq!(site.laptop.exits(0, print).await.1, "");
        site
    }

    pub(super) async fn log_in(&self, token: &str) {
        let url = self.nginx.url();
        let login = format!("SSL_CERT_FILE=ca.pem towline login {url} <<< $TOKEN");
        self.laptop
            .script(&login)
            .env("TOKEN", token)
            .output()
            .await;
    }
}

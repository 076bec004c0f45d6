//! The ways in which previews are served, and Chromium to visit them.

use std::ops::Deref;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use towline_tests::{Folder, Frontend, Instance, Nginx, Program};

pub(super) const NODE_MODULES: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/clients/node_modules");

/// A script has many steps, so it gets longer than one wait does.
const SCRIPT_DEADLINE: Duration = Duration::from_secs(300);

/// Whatever `program` starts ends with it.
pub(super) fn contained(program: Program) -> Program {
    program.under(&["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"])
}

/// The shell command `line`, run in `folder`.
pub(super) fn shell(folder: &Folder, line: &str) -> Program {
    let script = format!("cd '{}'; {line}", folder.root());
    contained(Program::system("sh").args(&["-ec", &script]))
}

/// The blocks of code in `language`, in the section of `page` that has this `title`.
pub(super) fn code_in<'a>(page: &'a str, title: &str, language: &str) -> Vec<&'a str> {
    let section = page.split_once(&format!("\n## {title}\n")).unwrap().1;
    let blocks = section.split("\n## ").next().unwrap().split("```");
    let code = |block: &'a str| block.strip_prefix(language)?.strip_prefix('\n');
    blocks.skip(1).step_by(2).filter_map(code).collect()
}

/// The URL of a new preview.
pub(super) async fn link(instance: &Instance, fields: Value) -> String {
    let made = instance.call(Method::POST, "/previews").json(fields).await;
    made.ok()["url"].as_str().unwrap().to_owned()
}

/// Runs a script of `browser/`, which makes its own assertions.
pub(super) async fn browse(script: &str, given: Value) {
    let path = format!(
        "{}/e2e/previews/browser/{script}.js",
        env!("CARGO_MANIFEST_DIR")
    );
    let temporary = Folder::empty();
    let node = Program::system("node")
        .env("NODE_PATH", NODE_MODULES)
        .env("TMPDIR", temporary.root())
        .args(&[&path, &given.to_string()]);
    let mut node = contained(node).spawn();
    let end = async {
        while node.is_running() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(SCRIPT_DEADLINE, end)
        .await
        .expect("the script ends");
    assert_eq!(node.stdout(), "passed\n");
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Way {
    /// Each preview is a site of its own, and a secure one.
    Localhost,
    /// Browsers send no `Sec-Fetch-*` here.
    Plain,
    /// Behind nginx, as `docs/deploy.md` sets it up.
    Tls,
}

/// A frontend that serves previews. It must be [offline](towline_tests::go_offline).
pub(super) struct Site {
    pub(super) frontend: Frontend,
    pub(super) nginx: Option<Nginx>,
}

impl Site {
    pub(super) async fn start(way: Way, flags: &[&str]) -> Self {
        let url = match way {
            Way::Localhost => "--preview-url=http://localhost:0",
            Way::Plain => "--preview-url=http://preview.test:0",
            Way::Tls => "--preview-url=https://previews.example",
        };
        let frontend = Frontend::alone(&[&[url, "--log-level=debug"], flags].concat()).await;
        let nginx = match way {
            Way::Tls => Some(ingress(frontend.address()).await),
            _ => None,
        };
        Self { frontend, nginx }
    }

    /// As [`browse`], with trust in this site's certificate.
    pub(super) async fn browse(&self, script: &str, mut given: Value) {
        given["certificate"] = json!(self.nginx.as_ref().map(|it| it.folder().path("cert.pem")));
        browse(script, given).await;
    }

    /// All that the frontend and nginx have logged.
    pub(super) fn logs(&self) -> String {
        let mut logs = self.frontend.process.log();
        if let Some(nginx) = &self.nginx {
            let files = nginx.folder().files();
            let files = files.iter().filter(|name| name.ends_with(".log"));
            logs.extend(files.map(|name| nginx.folder().text(name)));
            logs += &nginx.log();
        }
        logs
    }
}

impl Deref for Site {
    type Target = Frontend;

    fn deref(&self) -> &Frontend {
        &self.frontend
    }
}

/// The documented configuration, with other files and the frontend's own address.
async fn ingress(frontend: &str) -> Nginx {
    let names = "DNS:towline.example.com,DNS:*.previews.example";
    let mut nginx = Nginx::prepare_for(([127, 0, 0, 1], 443).into(), names).await;
    let page = include_str!("../../../docs/deploy.md");
    let sites = ["Behind an ingress", "Previews"].map(|title| code_in(page, title, "nginx")[0]);
    let sites = sites
        .concat()
        .replace("127.0.0.1:8888", frontend)
        .replace("/etc/towline/", "")
        .replace("/etc/letsencrypt/live/previews.example/", "")
        .replace("fullchain.pem", "cert.pem")
        .replace("privkey.pem", "key.pem")
        .replace("/var/log/nginx/", "");
    // As in Debian's nginx.conf, a server with no log of its own logs whole requests.
    let sites = format!("access_log access.log; {sites}");
    nginx.serve_sites(&sites).await;
    nginx
}

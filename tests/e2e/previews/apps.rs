//! Other people's web apps, with their default settings, in Chromium from a link alone.

use serde_json::json;
use tokio::net::TcpStream;
use towline_tests::{Folder, Process, Program, go_offline, until};

use super::site::{NODE_MODULES, browse, code_in, contained};

async fn listens(app: &mut Process, port: u16) {
    until("the app listens", async || {
        assert!(app.is_running(), "the app exited: {}", app.stdout());
        TcpStream::connect(("localhost", port)).await.is_ok()
    })
    .await;
}

/// Only `/tmp` is another folder, in which `npx` finds its packages already installed.
#[tokio::test]
#[ignore = "needs root, chromium and Node"]
async fn the_manual_leads_to_a_vite_app_that_reloads() {
    go_offline().await;
    let home = Folder::empty();
    home.link("node_modules", NODE_MODULES);
    let page = include_str!("../../../docs/previews.md").replace("/tmp", home.root());
    let [start, preview, edit] = code_in(&page, "Open a web app", "sh")[..] else {
        panic!("the manual has other steps");
    };
    let terminal = |lines: &str| {
        let root = home.root();
        let script = format!("export PATH=\"${{1%/*}}:$PATH\" HOME='{root}'; cd; {lines}");
        Program::towline("towline").under(&["sh", "-ec", &script, "sh"])
    };

    let mut dev = contained(terminal("exec towline dev")).spawn();
    listens(&mut dev, 8888).await;
    until("the command finds towline dev", async || {
        terminal("towline info dev").spawn().exit_code().await == Some(0)
    })
    .await;
    let mut vite = contained(terminal(start)).spawn();
    listens(&mut vite, 5173).await;
    let link = terminal(preview).output().await;

    let given = json!({"link": link.trim_end(), "whenOpen": home.path("open")});
    tokio::join!(browse("manual", given), async {
        until("the page is open", async || home.has("open")).await;
        terminal(edit).output().await;
    });
}

mod slow {
    use serde_json::Value;
    use towline_tests::{Dev, Executor, Frontend, Postgres, Stack};

    use super::super::site::{Site, Way, link, shell};
    use super::*;

    /// What `tests/apps.sh` installs.
    const INSTALLED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/apps");
    const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/previews/apps");

    async fn start(folder: &Folder, line: &str, port: u16) -> Process {
        let path = format!("{INSTALLED}/venv/bin:node_modules/.bin");
        let mut app = shell(folder, &format!("PATH='{path}':$PATH; {line}")).spawn();
        listens(&mut app, port).await;
        app
    }

    /// Every executor here has the app on its loopback. The browser cannot name that.
    async fn works_by_each_way(script: &str, port: u16, given: Value) {
        let fields = json!({"port": port});
        let with = |way: &str, link: String| {
            eprintln!("{script}, {way}");
            let mut given = given.clone();
            given["link"] = link.into();
            given
        };

        let home = Folder::empty();
        let dev = Dev::start(&home, &[]).await;
        let url = link(&dev.instance, fields.clone()).await;
        browse(script, with("with towline dev", url)).await;

        let site = Site::start(Way::Tls, &[]).await;
        let instance = site.api().create().await;
        let _executor = Executor::join(&instance, &[]).await;
        let url = link(&instance, fields.clone()).await;
        site.browse(script, with("behind nginx", url)).await;

        // The server that other tests share is on another network.
        let postgres = Postgres::start().await;
        let (database, flag) = (postgres.database(), "--preview-url=http://preview.test:0");
        let holder = Frontend::node(&database, &[flag]).await;
        let stack = Stack::on(holder, |program, _| program).await;
        let entrance = Frontend::node(&database, &[flag, "--listen=127.0.0.1:0"]).await;
        let url = link(&entrance.api().instance(&stack.id), fields).await;
        browse(script, with("through a hop", url)).await;
    }

    #[tokio::test]
    #[ignore = "needs root, chromium, Node, nginx and PostgreSQL"]
    async fn vite_reloads_what_is_edited() {
        go_offline().await;
        let folder = Folder::empty();
        folder.link("node_modules", NODE_MODULES);
        let line = "create-vite app --template vanilla --no-interactive; vite app";
        let _app = start(&folder, line, 5173).await;
        works_by_each_way("vite", 5173, json!({"sources": folder.path("app/src")})).await;
    }

    #[tokio::test]
    #[ignore = "needs root, chromium, Node, nginx, PostgreSQL and tests/apps.sh"]
    async fn next_runs_a_server_action_and_refreshes() {
        go_offline().await;
        let folder = Folder::empty();
        // Its bundler follows no link out of the project.
        let line = format!(
            "cp -r '{SOURCES}/next/.' '{INSTALLED}/package.json' '{INSTALLED}/node_modules' .
             next dev --hostname localhost"
        );
        let _app = start(&folder, &line, 3000).await;
        works_by_each_way("next", 3000, json!({"page": folder.path("app/page.js")})).await;
    }

    #[tokio::test]
    #[ignore = "needs root, chromium, Node, nginx, PostgreSQL and tests/apps.sh"]
    async fn jupyterlab_takes_its_own_token_and_runs_a_cell() {
        go_offline().await;
        let folder = Folder::empty();
        let app = start(&folder, "jupyter lab --allow-root --no-browser", 8888).await;
        let line = app.logs("/lab?token=").await;
        let token = line.trim_end().rsplit_once('=').unwrap().1;
        works_by_each_way("jupyter", 8888, json!({"token": token})).await;
    }

    #[tokio::test]
    #[ignore = "needs root, chromium, Node, nginx, PostgreSQL and tests/apps.sh"]
    async fn streamlit_answers_a_widget_and_takes_a_file() {
        go_offline().await;
        let folder = Folder::empty();
        let line = format!("streamlit run '{SOURCES}/greeter.py' --server.address localhost");
        let _app = start(&folder, &line, 8501).await;
        works_by_each_way("streamlit", 8501, json!({})).await;
    }

    #[tokio::test]
    #[ignore = "needs root, chromium, Node, nginx, PostgreSQL and tests/apps.sh"]
    async fn flask_logs_in_and_redirects() {
        go_offline().await;
        let folder = Folder::empty();
        let line = format!("cp '{SOURCES}/login.py' app.py; flask run");
        let _app = start(&folder, &line, 5000).await;
        works_by_each_way("flask", 5000, json!({})).await;
    }
}

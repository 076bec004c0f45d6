//! Claude's own ACP program, pip, git and curl, in a launched container with no network.

use nix::sched::{CloneFlags, unshare};
use reqwest::Method;
use serde_json::json;
use towline_tests::{Engine, Folder, Frontend, Instance, Process, Program};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/gateway/real");
const AGENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/agents");
const IMAGE: &str = "localhost/coder:1";
const KEY: &str = "sk-ant-7c1e94b0d2aa";
/// What the sandbox has in its place.
const PLACEHOLDER: &str = "sk-ant-5f03placeholder";

/// `other.test` is the same server as the two that are allowed, so only the gateway keeps it out.
const SET_UP: &str = "
    ip link set lo up
    echo '127.0.0.1 localhost model.test pypi.test git.test other.test' > hosts
    mount --make-rprivate /
    mount --bind hosts /etc/hosts
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock \
        -addext subjectAltName=DNS:pypi.test,DNS:git.test,DNS:other.test -keyout key.pem -out cert.pem";

/// Moves this thread, and all that it starts, to a network where the mocks are the only hosts.
async fn mock_internet(folder: &Folder) -> Process {
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).unwrap();
    folder.write("key", format!("{KEY}\n"));
    let set_up = format!("cd {}{SET_UP}", folder.root());
    Program::system("sh").args(&["-ec", &set_up]).output().await;
    let hosts = Program::system(&format!("{AGENTS}/bin/python"));
    let mut hosts = hosts
        .args(&[&format!("{HERE}/hosts.py"), folder.root()])
        .spawn();
    hosts.prints("listening").await;
    hosts
}

/// It has an empty volume at `agents`, since importing most of a gigabyte would be slow.
async fn import_image(engine: &Engine, agents: &str) {
    let path = format!("--change=ENV PATH={agents}/bin:/usr/bin:/bin");
    let volume = format!("--change=VOLUME {agents}");
    let pipe = format!("'{HERE}/image.sh' '{agents}' | \"$@\"");
    let import = engine.docker(&["import", &path, &volume, "-", IMAGE]);
    let import = import.under(&["bash", "-o", "pipefail", "-c", &pipe, "bash"]);
    import.output().await;
}

async fn fill_volume(engine: &Engine, sandbox: &Instance, agents: &str) {
    let mounts = engine.inspect(sandbox).await["Mounts"].take();
    let mut mounts = mounts.as_array().unwrap().iter();
    let volume = mounts.find(|it| it["Destination"] == agents).unwrap();
    let copy = r#"cp -a --link "$0/." "$1" 2>/dev/null || cp -a "$0/." "$1""#;
    let copy = ["-c", copy, agents, volume["Source"].as_str().unwrap()];
    Program::system("sh").args(&copy).output().await;
}

fn gateway_file(folder: &Folder) -> String {
    let file = format!(
        "[services.llm]
        url = 'http://model.test:9000'
        headers = {{ x-api-key = {{ file = 'key' }} }}
        env = {{ ANTHROPIC_BASE_URL = '{{url}}', ANTHROPIC_API_KEY = '{PLACEHOLDER}' }}
        [proxy]
        allow = ['pypi.test:80', 'pypi.test:443', 'git.test:80', 'git.test:443']"
    );
    folder.write("gateway.toml", file)
}

/// The files and processes in the sandbox that hold `text`. The search itself does not hold it.
/// The shell would take its own `grep`, which is slow.
async fn holders(sandbox: &Instance, text: &str) -> String {
    let (start, end) = text.split_at(1);
    let search = format!(
        "/usr/bin/grep -rlsa -D skip -e '[{start}]{end}' /proc/[0-9]*/environ /proc/[0-9]*/cmdline \
         $(ls -d /* /.[a-z]* | grep -vxE '/(proc|sys)') || true"
    );
    sandbox.shell(&search).await
}

#[tokio::test]
#[ignore = "needs root, tests/docker.sh fetch, tests/static-executor.sh and tests/agents.sh claude"]
async fn claude_pip_and_git_work_with_no_network_and_no_key() {
    let agents = std::fs::canonicalize(AGENTS).expect("run tests/agents.sh claude");
    let (agents, folder) = (agents.to_str().unwrap(), Folder::empty());
    let hosts = mock_internet(&folder).await;
    let engine = Engine::start("docker").await;
    import_image(&engine, agents).await;
    let (own, file) = (engine.flags(), gateway_file(&folder));
    let mut flags = vec!["--gateway", &file, "--log-level=debug"];
    flags.extend(own.iter().map(String::as_str));
    let frontend = Frontend::alone(&flags).await;
    let fields = json!({
        "runtime_spec": {"rootfs": {"imageurl": IMAGE}, "network": "none", "memory": 1024},
        "agent": {"command": "claude-agent-acp", "protocol": "acp"},
        "env_vars": {"PIP_CERT": "/ca", "GIT_SSL_CAINFO": "/ca", "CURL_CA_BUNDLE": "/ca"},
        "gateway": {"services": ["llm"], "hosts": ["pypi.test", "git.test"]},
    });
    let sandbox = frontend.api().launch(fields).await;
    fill_volume(&engine, &sandbox, agents).await;
    assert_eq!(sandbox.shell("ls /sys/class/net").await, "lo\n");
    sandbox.put("/ca", folder.read("cert.pem")).await.ok();

    let turn = json!({"prompt": "seen-prompt", "session_id": "s"});
    let turn = sandbox.input(turn).await.ok();
    assert_eq!(turn["result"], "Done: seen-prompt");
    let direct = ["-d", "", "http://model.test:9000/v1/messages"];
    let direct = Program::system("curl").args(&direct);
    assert!(direct.output().await.contains("401"), "it wants the key");

    allowed_hosts_work(&sandbox).await;
    any_other_host_is_refused_by_name(&sandbox).await;
    assert!(!hosts.stdout().contains("other.test"));

    // The agent is still running.
    sandbox.shell("echo $ANTHROPIC_API_KEY > /root/.kept").await;
    let found = holders(&sandbox, PLACEHOLDER).await;
    assert!(found.contains("/root/.kept") && found.contains("/environ"));
    assert_eq!(holders(&sandbox, KEY).await, "");
    let records = records(&engine, &frontend, &sandbox).await;
    for record in records.iter().chain([&turn.to_string()]) {
        assert!(!record.contains(KEY), "{record}");
    }
}

async fn allowed_hosts_work(sandbox: &Instance) {
    for (scheme, port) in [("http", 80), ("https", 443)] {
        let script = format!(
            "set -e; mkdir {scheme}; cd {scheme}
            pip install --quiet --no-cache-dir --disable-pip-version-check --target . \
                --trusted-host pypi.test:80 --index-url {scheme}://pypi.test:{port}/simple greeting
            python -m greeting
            git clone --quiet {scheme}://git.test/project.git
            cat project/README"
        );
        assert_eq!(sandbox.shell(&script).await, "installed\ncloned\n");
    }
}

async fn any_other_host_is_refused_by_name(sandbox: &Instance) {
    let pip = "pip install --disable-pip-version-check --retries 1";
    let why = "may not reach other.test";
    for (command, words) in [
        ("curl -sS --fail-with-body http://other.test/", why),
        ("curl -sS --include https://other.test/", why),
        (
            &format!("{pip} http://other.test/a-1-py3-none-any.whl"),
            why,
        ),
        (&format!("{pip} -i https://other.test/simple greeting"), why),
        // Git shows only the status, beside the URL.
        ("git clone http://other.test/project.git", "other.test"),
        ("git clone https://other.test/project.git", "other.test"),
    ] {
        let said = sandbox.shell(&format!("! {command} 2>&1")).await;
        assert!(said.contains("403") && said.contains(words), "{said}");
    }
}

/// All that the engine, the frontend and the API have to say of the sandbox.
async fn records(engine: &Engine, frontend: &Frontend, sandbox: &Instance) -> Vec<String> {
    let mut logs = engine.docker(&["logs", &sandbox.container()]).spawn();
    assert_eq!(logs.exit_code().await, Some(0));
    let audit = frontend.process.log();
    assert!(audit.contains("/v1/messages") && audit.contains("git.test:443"));
    let inspected = engine.inspect(sandbox).await.to_string();
    let mut all = vec![logs.stdout(), logs.log(), audit, inspected];
    let stored = frontend.state.files().into_iter();
    let stored = stored.filter(|name| !name.ends_with(".sock"));
    all.extend(stored.map(|name| frontend.state.text(&name)));

    let api = frontend.api();
    let own = [
        "",
        "/info",
        "/stats",
        "/ports",
        "/processes",
        "/sessions",
        "/sessions/s",
        "/sessions/s/events",
    ];
    let own = own.map(|route| sandbox.call(Method::GET, route));
    let shared = ["/api/agent", "/api/templates", "/openapi.json"].map(|path| api.get(path));
    let set = sandbox.call(Method::PUT, "/gateway");
    let set = set.json(json!({"services": ["llm"]}));
    for call in own.into_iter().chain(shared).chain([set]) {
        let reply = call.await;
        assert_eq!(reply.status, 200, "{reply:?}");
        let body = String::from_utf8_lossy(&reply.body);
        all.push(format!("{:?} {body}", reply.headers));
    }
    all
}

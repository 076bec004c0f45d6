//! Clients and agents that other people wrote.
//!
//! ConnectOnion's clients call a public relay unless they are told otherwise, so everything here
//! runs in a network namespace that has only loopback.

use serde_json::{Value, json};
use towline_tests::{Dev, Folder, Process, Program, data_url};

use super::example_agents::{PNG, TEXT, example};

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/clients");

/// `towline dev` in a network namespace of its own.
struct Island {
    _dev: Process,
    home: Folder,
    id: String,
    /// The instance's URL, with the token as its password.
    url: String,
}

impl Island {
    async fn start(protocol: &str, agent: &str) -> Self {
        let home = Folder::empty();
        let mut dev = Dev::program(&home)
            .args(&["--json", "--agent-protocol", protocol, "--agent", agent])
            .after(&format!(
                "ip link set lo up && echo $$ >'{}'",
                home.path("pid")
            ))
            .under(&["unshare", "--map-root-user", "--net"])
            .spawn();
        let ready = dev.ready().await;
        let [url, id, token] =
            ["url", "instance_id", "token"].map(|key| ready[key].as_str().unwrap());
        let url = url.replace("://", &format!("://x:{token}@"));
        Self {
            _dev: dev,
            home,
            id: id.to_owned(),
            url: format!("{url}/api/agent/{id}"),
        }
    }

    async fn with_counting_agent() -> Self {
        Self::start("jsonl", &example("count.py")).await
    }

    async fn with_acp_sdk_agent() -> Self {
        let agent = "node_modules/@agentclientprotocol/sdk/dist/examples/agent.js";
        Self::start("acp", &format!("node '{CLIENTS}/{agent}'")).await
    }

    /// Runs a program that prints JSON. It finds none of the developer's own keys.
    async fn run(&self, program: &str, args: &[&str]) -> Value {
        let pid = self.home.text("pid");
        let output = Program::system(program)
            .args(args)
            .env("HOME", self.home.root())
            .after("cd")
            .under(&[
                "nsenter",
                "--preserve-credentials",
                "--user",
                "--net",
                "--target",
                pid.trim(),
            ])
            .output()
            .await;
        serde_json::from_str(&output).expect(&output)
    }

    async fn npm_client(&self, answer: &str, turns: Value) -> Value {
        let (script, turns) = (format!("{CLIENTS}/onion.js"), turns.to_string());
        self.run("node", &[&script, &self.url, &self.id, answer, &turns])
            .await
    }

    fn assert_attachments_saved(&self) {
        assert_eq!(self.home.text("workspace/.co/uploads/résumé.txt"), TEXT);
        assert_eq!(self.home.read("workspace/.co/uploads/image.png"), PNG);
    }
}

/// Returns the client's address, if it signs.
async fn python_client_holds_a_conversation(signing: &str) -> Option<String> {
    let island = Island::with_counting_agent().await;
    let script = format!("{CLIENTS}/onion.py");
    let (file, image) = (data_url("text/plain", TEXT), data_url("image/png", PNG));
    let args: [&str; 6] = [&script, &island.url, &island.id, signing, &file, &image];
    let told = island.run("python3", &args).await;

    let address = told["address"].as_str();
    let signed = address.map(|address| format!("\nSigned by {address}"));
    let signed = signed.unwrap_or_default();
    assert_eq!(
        told["replies"],
        json!([
            [
                format!("Turn 1: héllo ☃{signed}\nrésumé.txt: 3 words\nimage.png: 16 bytes"),
                true
            ],
            [format!("Turn 2: again{signed}"), true],
            ["Count lines or words?", false],
            [
                format!("Turn 3: once more{signed}\nrésumé-2.txt: 3 words"),
                true
            ],
        ])
    );
    assert_eq!(told["tools"], json!(["done", "done", "done"]));
    island.assert_attachments_saved();
    address.map(str::to_owned)
}

#[tokio::test]
#[ignore = "needs PyPI's connectonion, ip, nsenter and user namespaces"]
async fn the_python_client_holds_a_conversation_unsigned() {
    assert_eq!(python_client_holds_a_conversation("unsigned").await, None);
}

#[tokio::test]
#[ignore = "needs PyPI's connectonion, ip, nsenter and user namespaces"]
async fn the_python_client_holds_a_conversation_signed() {
    assert!(python_client_holds_a_conversation("signed").await.is_some());
}

#[tokio::test]
#[ignore = "needs npm install in e2e/clients, python3, ip, nsenter and user namespaces"]
async fn the_npm_client_holds_a_conversation() {
    let island = Island::with_counting_agent().await;
    let attachments = json!({
        "files": [{"name": "résumé.txt", "dataUrl": data_url("text/plain", TEXT)}],
        "images": [data_url("image/png", PNG)],
    });
    let turns = json!([["héllo ☃", attachments], ["again"]]);
    assert_eq!(
        island.npm_client("words", turns).await,
        json!({
            "replies": ["Turn 1: héllo ☃\nrésumé.txt: 3 words\nimage.png: 16 bytes", "Turn 2: again"],
            "questions": [["Count lines or words?", ["lines", "words"]]],
            "tools": [["count", "done"], ["count", "done"]],
        })
    );
    island.assert_attachments_saved();
}

#[tokio::test]
#[ignore = "needs npm install in e2e/clients, ip, nsenter and user namespaces"]
async fn the_acp_sdk_agent_gets_permission_over_the_websocket() {
    let island = Island::with_acp_sdk_agent().await;
    let told = island
        .npm_client("Allow this change", json!([["go"]]))
        .await;
    let (read, edit) = (
        "Reading project files",
        "Modifying critical configuration file",
    );
    assert_eq!(
        told["questions"],
        json!([[
            format!("Allow {edit}?"),
            ["Allow this change", "Skip this change"]
        ]])
    );
    assert_eq!(told["tools"], json!([[read, "done"], [edit, "done"]]));
    let result = told["replies"][0].as_str().unwrap();
    assert!(
        result.ends_with("The changes have been applied."),
        "{result}"
    );
}

#[tokio::test]
#[ignore = "needs npm install in e2e/clients, curl, ip, nsenter and user namespaces"]
async fn the_acp_sdk_agent_is_refused_permission_in_a_plain_post() {
    let island = Island::with_acp_sdk_agent().await;
    let url = format!("{}/input", island.url);
    let answer = island.run("curl", &["-sS", &url, "-F", "prompt=go"]).await;
    assert_eq!(answer["status"], "done", "{answer}");
    let result = answer["result"].as_str().unwrap();
    assert!(
        result.ends_with("I'll skip the configuration update."),
        "{result}"
    );
}

//! Claude's, Codex's and Gemini's own programs, with `model.py` as their model.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use towline_tests::until;

use super::sandbox::{Agent, Sandbox};

const COMMAND: &str = "cp .co/uploads/note.txt copy.txt && cat copy.txt | tee ran.txt";
const PIXEL: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC";

fn last_of<'a>(events: &'a [Value], kind: &str) -> &'a Value {
    let event = events.iter().rfind(|event| event["type"] == kind);
    event.unwrap_or_else(|| panic!("no {kind} in {events:#?}"))
}

#[track_caller]
fn holds(value: &Value, text: &str) {
    let is_there = value.as_str().is_some_and(|value| value.contains(text));
    assert!(is_there, "{value} lacks {text:?}");
}

/// With no idle session, each turn after the first has to load the conversation.
async fn takes_attachments_runs_tools_and_remembers(agent: Agent) {
    let sandbox = Sandbox::start(agent, "--max-idle-sessions 0").await;
    sandbox.home.write("note.txt", "seen-note\n");
    let pixel = BASE64_STANDARD.decode(PIXEL).unwrap();
    sandbox.home.write("pixel.png", pixel);
    let ask = sandbox
        .ask("-s s seen-prompt -f note.txt -f pixel.png")
        .await;
    assert_eq!(ask.stdout(), "Done: seen-note seen-prompt image\n");

    let events = sandbox.events("-s s please-run").await;
    holds(&last_of(&events, "tool_call")["command"], COMMAND);
    if !matches!(agent, Agent::Codex) {
        holds(&last_of(&events, "ask_user")["command"], COMMAND);
    }
    let output = &last_of(&events, "tool_result")["result"];
    assert_eq!(output.as_str().unwrap().trim(), "seen-note");
    let result = &last_of(&events, "OUTPUT")["result"];
    holds(result, "I will do it.\n\nDone: seen-note seen-prompt");
    assert_eq!(sandbox.home.text("work/ran.txt"), "seen-note\n");

    let ask = sandbox.ask("-s s please-write").await;
    let diff = "written.txt\n@@ -0,0 +1 @@\n+a new line\n";
    assert_eq!(ask.log().matches(diff).count(), 1, "{}", ask.log());
    assert_eq!(sandbox.home.text("work/written.txt"), "a new line\n");
    // Only the agent's own history has the image: Towline's has its path.
    assert_eq!(
        ask.stdout(),
        "I will do it.\n\nDone: seen-note seen-prompt image\n"
    );
}

#[tokio::test]
#[ignore = "needs root, podman, tests/images.sh and tests/agents.sh claude"]
async fn claude_takes_attachments_runs_tools_and_remembers() {
    takes_attachments_runs_tools_and_remembers(Agent::Claude).await;
}

#[tokio::test]
#[ignore = "needs root, podman, tests/images.sh and tests/agents.sh claude"]
async fn claude_goes_on_after_losing_the_process_of_a_session() {
    let sandbox = Sandbox::start(Agent::Claude, "").await;
    sandbox.ask("-s s 'seen-before please-pid'").await;
    let pid = sandbox.home.text("work/pid").trim().to_owned();
    assert!(sandbox.processes("claude").await.contains(&pid));
    sandbox.runs(&format!("kill -9 {pid}")).await;
    until("its process has gone", async || {
        !sandbox.processes("claude").await.contains(&pid)
    })
    .await;
    let ask = sandbox.ask("-s s seen-after").await;
    assert_eq!(ask.stdout(), "Done: seen-after seen-before\n");
}

mod slow {
    use super::*;

    #[tokio::test]
    #[ignore = "needs root, podman, tests/images.sh and tests/agents.sh codex"]
    async fn codex_takes_attachments_runs_tools_and_remembers() {
        takes_attachments_runs_tools_and_remembers(Agent::Codex).await;
    }

    #[tokio::test]
    #[ignore = "needs root, podman, tests/images.sh and tests/agents.sh gemini"]
    async fn gemini_takes_attachments_runs_tools_and_remembers() {
        takes_attachments_runs_tools_and_remembers(Agent::Gemini).await;
    }

    #[tokio::test]
    #[ignore = "needs root, podman, tests/images.sh and tests/agents.sh gemini"]
    async fn gemini_reads_a_long_attachment_with_the_documented_setting() {
        let sandbox = Sandbox::start(Agent::Gemini, "").await;
        let setting = r#"{"context": {"fileFiltering": {"respectGitIgnore": false}}}"#;
        sandbox.home.write(".gemini/settings.json", setting);
        sandbox.home.write(
            "long.txt",
            format!("seen-long {}\n", "x".repeat(200)).repeat(1000),
        );
        let ask = sandbox.ask("read -f long.txt").await;
        assert_eq!(ask.stdout(), "Done: seen-long\n");
    }

    #[tokio::test]
    #[ignore = "needs root, podman, tests/images.sh and tests/agents.sh claude"]
    async fn claude_answers_100_one_off_prompts_in_1_gb() {
        let sandbox = Sandbox::start(Agent::Claude, "").await;
        sandbox.ask("-s first seen-first").await;
        for _ in 0..100 {
            assert_eq!(sandbox.ask("seen-one").await.stdout(), "Done: seen-one\n");
        }
        // A session can have a spare process besides its own.
        until("four sessions are left", async || {
            (4..=8).contains(&sandbox.processes("claude").await.len())
        })
        .await;
        let kills = "cd /sys/fs/cgroup; grep -hs 'oom_kill ' memory.events memory/memory.oom_control || true";
        assert_eq!(sandbox.runs(kills).await, "oom_kill 0\n");
        let ask = sandbox.ask("-s first again").await;
        assert_eq!(ask.stdout(), "Done: seen-first\n");
    }
}

//! `towline dev` with a real agent and a mock model, in a container of 1 GB.
//!
//! The agents call public hosts by themselves, so the container has no network but its loopback.

use std::path::Path;

use serde_json::Value;
use towline_tests::{Container, Folder, Podman, Process, Program};

const MODEL: &str = "http://127.0.0.1:9000";

#[derive(Clone, Copy)]
pub(super) enum Agent {
    Claude,
    Codex,
    Gemini,
}

pub(super) struct Sandbox {
    container: Container,
    /// At `/home/user` inside, with the workspace, a git repository, in `work`.
    pub(super) home: Folder,
}

impl Agent {
    /// The recipe in `docs/agents.md`, pointed at the mock model.
    fn recipe(self) -> String {
        match self {
            Self::Claude => format!(
                "export ANTHROPIC_API_KEY=mock TOWLINE_AGENT=claude-agent-acp
                export ANTHROPIC_BASE_URL={MODEL} CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"
            ),
            Self::Codex => format!(
                "export OPENAI_API_KEY=mock INITIAL_AGENT_MODE=agent-full-access TOWLINE_AGENT=codex-acp
                mkdir ~/.codex; echo 'openai_base_url = \"{MODEL}/v1\"' >~/.codex/config.toml"
            ),
            Self::Gemini => format!(
                "export GEMINI_API_KEY=mock GEMINI_CLI_TRUST_WORKSPACE=true
                export TOWLINE_AGENT='gemini --acp -m gemini-2.5-flash' GOOGLE_GEMINI_BASE_URL={MODEL}"
            ),
        }
    }
}

impl Sandbox {
    pub(super) async fn start(agent: Agent, flags: &str) -> Self {
        let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
        let agents = tests.parent().unwrap().join("target/agents");
        assert!(agents.exists(), "run tests/agents.sh");
        let (agents, tests, home) = (agents.display(), tests.display(), Folder::empty());
        let towline = Program::towline("towline").under(&["echo"]).output().await;
        let script = format!(
            "{}
            python /model.py 9000 &
            git init --quiet work
            exec towline dev --workspace work --agent-protocol acp --json {flags}",
            agent.recipe()
        );
        let mut container = Container::run(&[
            "--network=none",
            "--memory=1g",
            "--memory-swap=1g",
            "--workdir=/home/user",
            "--env=HOME=/home/user",
            &format!("--env=PATH={agents}/bin:/usr/bin:/bin"),
            &format!("--volume={}:/home/user", home.root()),
            &format!("--volume={agents}:{agents}:ro"),
            &format!("--volume={}:/usr/bin/towline:ro", towline.trim()),
            &format!("--volume={tests}/e2e/agent/model.py:/model.py:ro"),
            Podman::DEBIAN,
            "sh",
            "-ec",
            &script,
        ]);
        container.process.prints("listening").await;
        container.process.prints("instance_id").await;
        Self { container, home }
    }

    pub(super) async fn runs(&self, command: &str) -> String {
        self.container.shell(command).output().await
    }

    /// `towline ask` after it has ended well. It says yes to every question.
    pub(super) async fn ask(&self, arguments: &str) -> Process {
        let command = format!("yes | towline ask dev {arguments}");
        let mut ask = self.container.shell(&command).spawn();
        assert_eq!(ask.exit_code().await, Some(0));
        ask
    }

    pub(super) async fn events(&self, arguments: &str) -> Vec<Value> {
        let lines = self.ask(&format!("--json {arguments}")).await.stdout();
        lines.lines().map(|line| line.parse().unwrap()).collect()
    }

    /// The IDs, inside the container, of the processes that run the program `name`.
    pub(super) async fn processes(&self, name: &str) -> Vec<String> {
        let list = "for p in /proc/[0-9]*; do echo ${p#/proc/} $(readlink $p/exe); done";
        let list = self.runs(list).await;
        let processes = list.lines().filter_map(|line| line.split_once(' '));
        processes
            .filter(|(_, program)| program.ends_with(&format!("/{name}")))
            .map(|(id, _)| id.to_owned())
            .collect()
    }
}

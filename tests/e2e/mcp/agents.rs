//! Claude Code and Codex, set up by the lines in `docs/mcp.md`, with a mock model.
//!
//! They call public hosts by themselves, so they run in a network namespace that has only loopback.

use towline_tests::Folder;

use super::shell;

const TESTS: &str = env!("CARGO_MANIFEST_DIR");
const MODEL: &str = "http://127.0.0.1:9000";

/// The manual's commands that start with `start`.
fn documented(start: &str) -> Vec<&'static str> {
    let lines = include_str!("../../../docs/mcp.md").lines();
    lines.filter(|line| line.starts_with(start)).collect()
}

/// `agent` defines the program as a shell function, and `ask` has it carry out the prompt that follows.
async fn reads_the_sandbox_by_each_documented_line(name: &str, agent: &str, ask: &str) {
    let lines = documented(&format!("{name} mcp add"));
    assert_eq!(lines.len(), 2);
    let token = documented("export TOWLINE_MCP_TOKEN").join("\n");
    for line in lines {
        let home = Folder::empty();
        home.write("sandbox/word", "seen-inside");
        let script = format!(
            "ip link set lo up
            export HOME='{home}' AGENTS='{TESTS}/../target/agents'; cd; mkdir project
            PATH=$PATH:$AGENTS/bin
            python '{TESTS}/e2e/agent/model.py' 9000 >model &
            towline dev --json --workspace sandbox >dev &
            until [ -s model ] && [ -s dev ]; do sleep 0.05; done
            cd project; TOWLINE_URL=http://127.0.0.1:8888
            {token}
            {agent}
            {line} >&2
            {ask} please-mcp",
            home = home.root()
        );
        let namespaces = "unshare --map-root-user --net --pid --mount-proc --kill-child";
        let namespaces: Vec<_> = namespaces.split(' ').collect();
        let said = shell(&script).under(&namespaces).output().await;
        assert!(said.contains("Done: seen-inside"), "{line}: {said}");
    }
}

#[tokio::test]
#[ignore = "needs user namespaces and tests/agents.sh claude"]
async fn claude_code_reads_the_sandbox_by_each_documented_line() {
    let agent = format!(
        "export ANTHROPIC_API_KEY=mock ANTHROPIC_BASE_URL={MODEL} CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
        claude() {{ \"$AGENTS\"/lib/node_modules/@agentclientprotocol/claude-agent-acp/node_modules/@anthropic-ai/claude-agent-sdk-linux-*64/claude \"$@\"; }}"
    );
    let ask = "claude --allowedTools=mcp__towline --print";
    reads_the_sandbox_by_each_documented_line("claude", &agent, ask).await;
}

mod slow {
    use super::*;

    #[tokio::test]
    #[ignore = "needs user namespaces and tests/agents.sh codex"]
    async fn codex_reads_the_sandbox_by_each_documented_line() {
        let agent = format!(
            "export CODEX_API_KEY=mock; mkdir ~/.codex
            echo 'openai_base_url = \"{MODEL}/v1\"' >~/.codex/config.toml
            codex() {{ \"$AGENTS\"/lib/node_modules/@agentclientprotocol/codex-acp/node_modules/.bin/codex \"$@\"; }}"
        );
        let ask = "codex exec --skip-git-repo-check";
        reads_the_sandbox_by_each_documented_line("codex", &agent, ask).await;
    }
}

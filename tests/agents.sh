#!/usr/bin/env bash
# Installs real coding agents into target/agents, with the Node that they need, for the tests in
# tests/e2e/agent. Name those to install, of claude, codex and gemini. It needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$PWD/target/agents

declare -A packages=(
    [claude]=@agentclientprotocol/claude-agent-acp@0.117.1
    [codex]=@agentclientprotocol/codex-acp@2.13.0
    [gemini]=@google/gemini-cli@0.72.0
)

# The tests' image has no Python for the model, and no git.
[ -x "$prefix/bin/node" ] ||
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge nodejs=22 python=3.12 git
for name in "${@:?name an agent: claude, codex or gemini}"; do
    PATH="$prefix/bin:$PATH" npm install --global --prefix "$prefix" --no-audit --no-fund \
        "${packages[$name]:?no such agent}"
done

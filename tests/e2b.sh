#!/usr/bin/env bash
# Installs E2B's SDKs into target/e2b, for the tests in tests/e2e/e2b. Name what to install:
#
#   newest       the newest from PyPI
#   old          the one that openai-agents asks for, which uses the first routes and checks its key
#   node         the one from npm, with the Node that it needs, by micromamba
#   frameworks   openai-agents and langchain-e2b, for the slow tests
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$PWD/target/e2b
pytest=$(grep ^pytest== .ci/requirements.txt)
mkdir -p "$prefix"

venv() {
    python3 -m venv --without-pip "$prefix/$1"
    python3 -m pip --python "$prefix/$1/bin/python" install --quiet --disable-pip-version-check "${@:2}"
}

for name in "${@:?name what to install: newest, old, node or frameworks}"; do
    case $name in
    newest) venv newest e2b==2.68.0 "$pytest" ;;
    old) venv old e2b==2.31.0 "$pytest" ;;
    node)
        [ -x "$prefix/node/bin/node" ] ||
            micromamba create --quiet --yes --prefix "$prefix/node" --channel conda-forge nodejs=22
        PATH="$prefix/node/bin:$PATH" npm install --prefix "$prefix" --no-package-lock --ignore-scripts \
            --no-audit --no-fund e2b@2.62.1
        ;;
    frameworks)
        venv openai-agents 'openai-agents[e2b]==0.30.0'
        venv langchain langchain-e2b==0.0.6
        ;;
    *) echo "no such SDK: $name" >&2 && exit 2 ;;
    esac
done

#!/bin/sh
# mcp_conformance.sh NODE URL: the scenarios of MCP's conformance suite that apply to any server.
set -eu
node=$1 url=$2 here=$(dirname "$0")

run() {
    revision=$1
    shift
    for scenario; do
        report=$("$node" "$here/node_modules/@modelcontextprotocol/conformance/dist/index.js" server \
            --url "$url" --spec-version "$revision" --scenario "$scenario" \
            --expected-failures "$here/mcp_conformance.yml") || { echo "$report" >&2; exit 1; }
        echo "$report"
    done
}

run 2025-11-25 server-initialize ping tools-list
run 2026-07-28 server-stateless tools-list dns-rebinding-protection caching http-header-validation

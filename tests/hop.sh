#!/usr/bin/env bash
# The end-to-end suite on two nodes, with every request entering at the one that does not hold the
# tunnel. Arguments go to the test program. It needs PostgreSQL.
set -euo pipefail
cd "$(dirname "$0")/.."

# These are about one process or SQLite's file, or start a cluster of their own.
left_out=(
    cluster::
    old_registry::
    startup::
)
TOWLINE_TEST_HOP=1 exec cargo test --test e2e -- "${left_out[@]/#/--skip=}" "$@"

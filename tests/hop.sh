#!/usr/bin/env bash
# The end-to-end suite on three nodes behind HAProxy, with every request entering at one that does not
# hold the tunnel. Arguments go to the test program. It needs PostgreSQL and HAProxy.
set -euo pipefail
cd "$(dirname "$0")/.."

# Those in cluster:: start nodes of their own.
TOWLINE_TEST_HOP=1 exec cargo test --test e2e -- --skip=cluster:: "$@"

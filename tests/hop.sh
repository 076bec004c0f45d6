#!/usr/bin/env bash
# The end-to-end suite on two nodes, with every request entering at the one that does not hold the
# tunnel. Arguments go to the test program. It needs PostgreSQL.
set -euo pipefail
cd "$(dirname "$0")/.."

left_out=(
    # These start a cluster of their own.
    cluster::
    # These open SQLite's file.
    old_registry::
    startup::
    access::revocation::revocations_are_bounded
    access::rotation::sighup_reissues
    instances::only_its_owner_can_read
    # These count what one process does, or expect the one that they stop to hold the tunnel.
    access::provider::unknown_keys_share_fetches
    hostile::sending_without_ever_reading
    join_keys::absence_counts_neither
    monitoring::metrics_count_by_route
    monitoring::readiness_ends
    notify::the_executor_is_ready_without_a_frontend
    proxy::the_tunnel_crosses_a_proxy
    shutdown::an_executor_that_is_dialling
    # A hop cuts such an answer off, which `cluster::` tests.
    hostile::an_answer_in_one_byte
)
TOWLINE_TEST_HOP=1 exec cargo test --test e2e -- "${left_out[@]/#/--skip=}" "$@"

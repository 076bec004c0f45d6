#!/usr/bin/env bash
# Links a static debug executor at target/static/towline-executor, for the container tests.
#
# Asking Cargo for a static build would compile every dependency again. So this script stands in as
# Cargo's wrapper around rustc, and links the executor a second time from the same libraries.
set -euo pipefail

if (($# == 0)); then
    script=$(realpath "$0")
    cd "$(dirname "$script")/.."
    mkdir -p target/static
    touch executor/src/main.rs
    STATIC_DIR=$PWD/target/static RUSTC_WRAPPER=$script exec cargo build --workspace --bins --locked
fi

if [[ ${CARGO_BIN_NAME:-} == towline-executor ]]; then
    arguments=()
    for argument; do
        case $argument in
        --emit=*) argument=--emit=link=$STATIC_DIR/towline-executor.new ;;
        --json=* | --error-format=*) continue ;;
        # Any other option will do in its place.
        incremental=*) argument=strip=none ;;
        esac
        arguments+=("$argument")
    done
    "${arguments[@]}" -C target-feature=+crt-static -C strip=symbols
    mv "$STATIC_DIR/towline-executor.new" "$STATIC_DIR/towline-executor"
fi
exec "$@"

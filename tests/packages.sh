#!/usr/bin/env bash
# Packs the debug binaries into target/debian/, for the package tests. Run static-executor.sh first.
set -euo pipefail
cd "$(dirname "$0")/.."

rm -rf target/debian
for package in towline-executor towline-frontend; do
    cargo deb --package "$package" --no-build --profile dev --compress-type gzip --fast
done

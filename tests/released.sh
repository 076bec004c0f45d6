#!/usr/bin/env bash
# Builds the last release for the tests in tests/e2e/released: its source goes to
# target/released/source, and its programs to target/released/debug.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=c5ec46d8e5dc96aae55c155cad41e7ac4d925dee

if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "The released commit $commit is not in this clone. Try: git fetch --unshallow" >&2
    exit 1
fi

today=$(realpath -m "${CARGO_TARGET_DIR:-target}")
released=$PWD/target/released
if [ "$(cat "$released/commit" 2>/dev/null)" != "$commit" ]; then
    rm -rf "$released"
    mkdir -p "$released/source"
    # Dated now, so that Cargo does not take an earlier release's build for this one's.
    git archive "$commit" | tar -x --touch -C "$released/source"
    echo "$commit" >"$released/commit"
fi

# Sharing today's build directory reuses every dependency that has not changed. Cargo names what it
# keeps there by a hash of the profile and the dependencies, so one odd setting for the crate that
# the three programs depend on keeps all four apart from today's.
cd "$released/source"
CARGO_BUILD_BUILD_DIR=$today cargo build --locked --workspace --target-dir "$released" \
    --bin towline --bin towline-executor --bin towline-frontend \
    --config profile.dev.package.towline-shared.codegen-units=15 \
    --config profile.dev.debug=false --config profile.dev.incremental=false

#!/usr/bin/env bash
# Runs a command with E2B's three variables set to a frontend that launches real containers. All of
# it is in a network of its own with only loopback, since E2B's SDKs would call public hosts otherwise.
#
#   rig.sh [--podman] [--tls] newest|old [PYTEST ARGUMENTS]   the tests in this folder, with that Python SDK
#   rig.sh [--podman] [--tls] node [FILES]                    those that end in .test.mjs
#   rig.sh [--podman] [--tls] run COMMAND...
#
# Needs root, tests/e2b.sh, tests/docker.sh fetch and tests/static-executor.sh. With
# DYNAMIC_EXECUTOR=1 it needs no static executor, and puts the plain debug build in the image.
# The command also gets TOWLINE_URL and TOWLINE_TOKEN for Towline's own API, TOWLINE_STATE_DIR for
# `towline-frontend token`, FRONTEND_LOG, and the binaries on its PATH. Containers that have a network share
# this one, so each test needs ports of its own.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
top=$(realpath "$here/../../..")
if [[ -z ${IN_E2B_RIG:-} ]]; then
    IN_E2B_RIG=1 exec unshare --net bash "$0" "$@"
fi
ip link set lo up
for name in $(compgen -e | grep -iE '^E2B_|_proxy$'); do unset "$name"; done

kind=docker
[[ $1 != --podman ]] || { kind=podman && shift; }
scheme=http
[[ $1 != --tls ]] || { scheme=https && shift; }
binaries=${TOWLINE_BIN_DIR:-$top/target/debug}
scratch=$(mktemp -d)
chmod 755 "$scratch"
children=()
finish() {
    local status=$?
    ((status == 0)) || grep -v ' audit ' "$scratch/frontend.log" | tail -n 15 >&2 || true
    for child in "${children[@]}"; do kill "$child" && wait "$child" || true; done
    rm -rf --one-file-system "$scratch"
}
trap finish EXIT

# Starts a program whose first line of output says that it is ready.
start() {
    setpriv --pdeathsig TERM "${@:2}" >"$scratch/$1.out" 2>"$scratch/$1.log" &
    children=("$!" "${children[@]}")
    until [[ -s $scratch/$1.out ]]; do
        kill -0 $! 2>/dev/null || { cat "$scratch/$1.log" >&2 && exit 1; }
        sleep 0.05
    done
}

executor=$top/target/static/towline-executor inside=
if [[ -n ${DYNAMIC_EXECUTOR:-} ]]; then
    executor=$scratch/executor inside=$binaries/towline-executor
    printf '#include <unistd.h>\nint main(int n, char **words) { return execv("/opt/executor", words); }' |
        cc -static -x c -o "$executor" -
fi

mkdir "$scratch/engine"
start engine "$top/tests/docker.sh" serve "$scratch/engine" $kind
"$here/image.sh" "$inside" |
    "$top/target/docker/usr/bin/docker" --host "unix://$scratch/engine/engine.sock" import \
        --change 'USER user' --change 'ENV PATH=/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8' \
        - localhost/e2b-base >/dev/null

export PATH=$binaries:$PATH TOWLINE_STATE_DIR=$scratch/state FRONTEND_LOG=$scratch/frontend.log
tls=()
if [[ $scheme == https ]]; then
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=rig \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
        -keyout "$scratch/key.pem" -out "$scratch/cert.pem" 2>/dev/null
    export SSL_CERT_FILE=$scratch/cert.pem NODE_EXTRA_CA_CERTS=$scratch/cert.pem
    tls=(--tls-cert "$scratch/cert.pem" --tls-key "$scratch/key.pem")
fi
start frontend towline-frontend "${tls[@]}" --json --e2b-listen 127.0.0.1:8890 --tunnel-listen 127.0.0.1:8443 \
    --preview-url $scheme://preview.localhost:8888 --launcher "unix://$scratch/engine/engine.sock" \
    --launcher-executor "$executor" --launcher-network host --launcher-interval 500ms \
    --launcher-templates "$here/templates.toml" --gateway "$here/gateway.toml"
TOWLINE_TOKEN=$(towline-frontend token)
export TOWLINE_URL=$scheme://127.0.0.1:8888 TOWLINE_TOKEN PYTHONDONTWRITEBYTECODE=1
variables=$(towline e2b-env)
eval "$variables"

cd "$here"
case $1 in
newest | old) "$top/target/e2b/$1/bin/python" -m pytest -q -p no:cacheprovider "${@:2}" ;;
node)
    # A module finds its packages from its own folder.
    cp ./*.mjs "$scratch"
    ln -s "$top/target/e2b/node_modules" "$scratch"
    cd "$scratch"
    "$top/target/e2b/node/bin/node" --test --test-concurrency=1 --test-reporter=spec "${@:2}"
    ;;
run) "${@:2}" ;;
*) echo "expected newest, old, node or run" >&2 && exit 2 ;;
esac

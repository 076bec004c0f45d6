#!/usr/bin/env bash
# A private container engine for the tests and the benchmark. Needs root, runc and busybox-static.
#
#   docker.sh fetch      unpacks Debian's Docker and registry into target/docker, with no service
#   docker.sh serve DIR  runs an engine on DIR/engine.sock in the foreground, with its data in DIR
#   docker.sh serve DIR podman   the same with Podman's service for Docker's API, which must be installed
#
# The engine prints "ready" once it has the image localhost/towline-test-busybox. SIGTERM stops it and
# its containers gracefully, and SIGKILL ends them as a power cut would. A later one on the same DIR
# finds them. It has no bridge and sets no firewall rule, so containers take the network `host`.
# With ENGINE_BRIDGE=1 it has its usual bridge and rules, for a caller in a network namespace of its own.
# The client is target/docker/usr/bin/docker, and the registry is beside it.
set -euo pipefail
script=$(realpath "$0")
tools=$(realpath -m "$(dirname "$script")/../target/docker")
export PATH=$tools/usr/bin:$tools/usr/sbin:$PATH
image=localhost/towline-test-busybox

fetch() {
    [[ ! -d $tools ]] || return 0
    rm -rf "$tools.new"
    mkdir -p "$tools.new"
    cd "$tools.new"
    apt-get -qq -o APT::Sandbox::User=root download docker.io containerd docker-registry
    for package in *.deb; do dpkg-deb --extract "$package" .; done
    rm ./*.deb
    mv "$tools.new" "$tools"
}

import_image() {
    local root=$1/image
    mkdir -p "$root"/{bin,etc,tmp}
    chmod 1777 "$root/tmp"
    cp /bin/busybox "$root/bin/"
    chroot "$root" /bin/busybox --install -s /bin
    tar -C "$root" -c . | docker import --change 'CMD ["/bin/sh"]' - $image >/dev/null
    rm -r "$root"
}

start_docker() {
    local dir=$1 network=(--bridge none --iptables=false --ip-forward=false --ip-masq=false)
    [[ -z ${ENGINE_BRIDGE:-} ]] || network=(--dns 127.0.0.1)
    # dockerd would raise the whole machine's limits on keys, and write to /opt and /etc/docker.
    mount --bind -o ro /proc/sys/kernel/keys /proc/sys/kernel/keys
    cat >"$dir/containerd.toml" <<END
version = 2
root = "$dir/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
END
    echo "{\"deprecated-key-path\": \"$dir/key.json\"}" >"$dir/daemon.json"
    containerd --config "$dir/containerd.toml" --log-level warn &
    until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.05; done
    dockerd --config-file "$dir/daemon.json" --containerd /run/containerd/containerd.sock \
        --host "$DOCKER_HOST" --data-root "$dir/data" --group root --log-level warn "${network[@]}" &
    daemon=$!
    trap 'kill $daemon; wait $daemon; exit 0' TERM
}

start_podman() {
    # Its locks and caches are its own too.
    mount -t tmpfs tmpfs /dev/shm
    mkdir -p "$1"/{podman,cni,tmp} /var/lib/{containers,cni}
    mount --bind "$1/podman" /var/lib/containers
    mount --bind "$1/cni" /var/lib/cni
    # It never deletes its copy of an image that was imported.
    export TMPDIR=$1/tmp
    CONTAINERS_CONF=$(dirname "$script")/containers.conf
    export CONTAINERS_CONF
    # As Docker does, it takes a registry on loopback without TLS.
    printf '[[registry]]\nlocation = "localhost"\ninsecure = true\n' >"$1/registries.conf"
    export CONTAINERS_REGISTRIES_CONF=$1/registries.conf
    podman system service --time=0 "$DOCKER_HOST" &
    daemon=$!
    trap 'kill $daemon; wait $daemon || true; stop_containers >/dev/null; exit 0' TERM
}

# Podman cannot stop a paused one, and under cgroup v1 nothing can kill it.
stop_containers() {
    podman ps --quiet --filter status=paused | xargs --no-run-if-empty podman unpause
    podman stop --all
}

# Some kernels have nf_tables without the parts that iptables-nft needs.
use_legacy_iptables() {
    mkdir /run/iptables
    for name in ip{,6}tables{,-save,-restore}; do
        ln -s "$(command -v xtables-legacy-multi)" "/run/iptables/$name"
    done
    PATH=/run/iptables:$PATH
}

# Process 1 of a namespace, so every container and mount ends with it.
engine() {
    local dir=$1
    mount -t tmpfs tmpfs /run
    [[ -z ${ENGINE_BRIDGE:-} ]] || use_legacy_iptables
    rm -f "$dir/engine.sock"
    export DOCKER_HOST=unix://$dir/engine.sock DOCKER_CONFIG=$dir/client
    "start_$2" "$dir"
    until docker version &>/dev/null; do
        kill -0 $daemon
        sleep 0.05
    done
    docker image inspect $image &>/dev/null || import_image "$dir"
    echo ready
    wait $daemon
}

# unshare does not pass SIGTERM on to its child.
serve() {
    [[ -d $tools ]] || { echo "run tests/docker.sh fetch first" >&2 && exit 1; }
    if [[ -n ${ENGINE_BRIDGE:-} && $(ip -brief link show up | cut -d' ' -f1) != lo ]]; then
        echo "ENGINE_BRIDGE needs a network namespace in which only lo is up" >&2 && exit 1
    fi
    setpriv --pdeathsig KILL unshare --mount --pid --fork --kill-child --mount-proc \
        bash "$script" engine "$(realpath "$1")" "${2:-docker}" &
    local outer=$!
    trap 'kill "$(pgrep --parent $outer)"; wait $outer; exit 0' TERM
    wait $outer
}

case ${1:-} in
fetch | serve | engine) "$@" ;;
*) echo "usage: $0 fetch | serve DIR [podman]" >&2 && exit 2 ;;
esac

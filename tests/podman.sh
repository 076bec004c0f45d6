#!/usr/bin/env bash
# A Podman service with a store of its own, for what must know everything that an engine holds.
# Needs root, podman, runc and busybox-static.
#
#   podman.sh serve DIR  runs it on DIR/engine.sock in the foreground, with its data in DIR
#
# It prints "ready" once it has the image localhost/towline-test-busybox. SIGTERM removes its containers.
set -euo pipefail
script=$(realpath "$0")
CONTAINERS_CONF=$(dirname "$script")/containers.conf
export CONTAINERS_CONF

import_image() {
    local root=$1/image
    mkdir -p "$root"/{bin,etc,tmp}
    chmod 1777 "$root/tmp"
    cp /bin/busybox "$root/bin/"
    chroot "$root" /bin/busybox --install -s /bin
    tar -C "$root" -c . |
        "${podman[@]}" import --quiet --change 'CMD ["/bin/sh"]' - localhost/towline-test-busybox >/dev/null
    rm -r "$root"
}

# Process 1 of a namespace, so every container and mount ends with it.
engine() {
    local dir=$1
    podman=(podman --root "$dir/data" --storage-driver overlay)
    # Podman keeps its running state and its locks in these two.
    mount -t tmpfs tmpfs /run
    mount -t tmpfs tmpfs /dev/shm
    import_image "$dir"
    "${podman[@]}" system service --time=0 "unix://$dir/engine.sock" &
    local service=$!
    # Their control groups are outside the namespace.
    trap '"${podman[@]}" rm --all --force --time 0 >/dev/null; exit 0' TERM
    until [[ -S $dir/engine.sock ]]; do
        kill -0 $service
        sleep 0.05
    done
    echo ready
    wait $service
}

# unshare does not pass SIGTERM on to its child.
serve() {
    setpriv --pdeathsig KILL unshare --mount --pid --fork --kill-child --mount-proc \
        bash "$script" engine "$(realpath "$1")" &
    local outer=$!
    trap 'kill "$(pgrep --parent $outer)"; wait $outer; exit 0' TERM
    wait $outer
}

case ${1:-} in
serve | engine) "$@" ;;
*) echo "usage: $0 serve DIR" >&2 && exit 2 ;;
esac

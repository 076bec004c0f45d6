#!/usr/bin/env bash
# Imports the images that the container tests run, with no registry. An image that exists is kept.
# Needs root, podman, debootstrap and busybox-static.
#
#   localhost/towline-test-debian    a minimal Debian with systemd
#   localhost/towline-test-busybox   a static busybox and no libc
set -euo pipefail
CONTAINERS_CONF="$(dirname "$(realpath "$0")")/containers.conf"
export CONTAINERS_CONF
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT

busybox() {
    mkdir -p "$1"/{bin,etc,tmp}
    chmod 1777 "$1/tmp"
    cp /bin/busybox "$1/bin/"
    chroot "$1" /bin/busybox --install -s /bin
}

debian() {
    # In a namespace, so that its mounts end with it.
    unshare --mount debootstrap --variant=minbase --include=systemd bookworm "$1" >/dev/null
    rm -rf "$1"/var/cache/apt/archives/*.deb "$1"/var/lib/apt/lists/*_* "$1"/usr/share/{doc,locale}
}

for name in busybox debian; do
    podman image exists "localhost/towline-test-$name" && continue
    "$name" "$scratch/$name"
    tar -C "$scratch/$name" -c . | podman import --quiet \
        --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
        --change 'CMD ["/bin/sh"]' - "localhost/towline-test-$name"
done

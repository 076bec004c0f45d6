#!/usr/bin/env bash
# Prints a root filesystem as a tar: busybox, this machine's curl and grep, and the system's libraries
# that they need, or the programs that tests/agents.sh has put in $1.
set -euo pipefail
agents=$1
root=$(mktemp -d)
trap 'rm -r "$root"' EXIT
chmod 755 "$root"

mkdir -p "$root"/{bin,etc,root,tmp,usr/bin}
cp /bin/busybox "$root/bin/"
chroot "$root" /bin/busybox --install -s /bin
ln -s /bin/env "$root/usr/bin/env"
cp /usr/bin/{curl,grep} "$root/usr/bin/"
echo 'root:x:0:0::/root:/bin/sh' >"$root/etc/passwd"

mapfile -t claude < <(find "$agents/lib/node_modules" -type f -name claude)
ldd /usr/bin/{curl,grep} "$agents"/{bin/{node,python,git},libexec/git-core/git-remote-http} "${claude[@]}" |
    awk '/^\t/ && $(NF-1) ~ /^\// {print $(NF-1)}' | grep -vF "$agents" | sort -u |
    xargs cp --dereference --parents --target-directory "$root"
tar --create --directory "$root" .

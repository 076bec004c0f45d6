#!/usr/bin/env bash
# Prints a root filesystem as a tar: what examples/e2b-base.Containerfile has, copied from this
# machine's own Debian packages. It has the users `user`, who may use sudo, and `other`, who may not.
# A file given as $1 becomes /opt/executor.
set -euo pipefail
root=$(mktemp -d)
trap 'rm -r "$root"' EXIT
chmod 755 "$root"
cd "$root"

mkdir -p usr/{bin,sbin,lib,lib64,local/bin} etc/pam.d home/{user,other} opt root run tmp var/tmp workspace
for name in bin sbin lib lib64; do ln -s "usr/$name" "$name"; done
chmod 1777 tmp var/tmp
chmod 700 root
chown 1000:1000 home/user workspace
chown 1001:1001 home/other

python=$(basename "$(realpath /usr/bin/python3)")
mapfile -t files < <(
    dpkg --listfiles bash coreutils dash findutils grep gzip ncurses-base procps sed sudo tar \
        "$python-minimal" "lib$python-"{minimal,stdlib} |
        grep -E '^(/usr)?/(s?bin|lib|libexec|share/terminfo)/' | grep -vE '/(systemd|test|pydoc_data)/'
    echo /usr/bin/{git,git-receive-pack,git-upload-pack,python3} | tr ' ' '\n'
    find /usr/share/git-core/templates /usr/lib/*/security/pam_permit.so /usr/lib/locale/C.*
)
copy() { xargs --delimiter '\n' cp --archive --no-clobber --parents --target-directory .; }
for file in "${files[@]}"; do [[ -d $file || ! -e $file ]] || echo "$file"; done | copy
[[ -z ${1:-} ]] || cp "$1" opt/executor
{ find usr opt -type f \( -perm -100 -o -name '*.so*' \) -exec ldd {} + 2>/dev/null || true; } |
    awk '/^\t/ && $(NF-1) ~ /^\// {print $(NF-1)}' | sort -u |
    while read -r library; do
        [[ -e .$library ]] || install -D "$library" ".$library"
    done
find usr -type d -exec chmod 755 {} +

printf '%s\n' root:x:0:0::/root:/bin/bash user:x:1000:1000::/home/user:/bin/bash \
    other:x:1001:1001::/home/other:/bin/bash >etc/passwd
printf '%s\n' root:x:0: user:x:1000: other:x:1001: >etc/group
printf '%s\n' 'Defaults !fqdn' 'root ALL=(ALL) ALL' 'user ALL=(ALL) NOPASSWD: ALL' >etc/sudoers
printf '%s required pam_permit.so\n' account session >etc/pam.d/sudo
tar --create --numeric-owner .

"""Runs schemathesis against both daemons, where its requests can harm nothing and reach nothing.

    python3 tests/e2e/operations/generated/confine.py FRONTEND_BINARY [schemathesis options]

The executor's binary is taken from beside the frontend's.
"""

import os
import subprocess
import sys
from pathlib import Path

# bubblewrap lends the host's own device files, whose modes could be changed on a writable mount.
SEAL = """
for device in null zero full random urandom tty pts; do mount -o remount,bind,ro /dev/$device; done
exec setpriv --bounding-set=-all --inh-caps=-all --ambient-caps=-all "$@"
"""


def main():
    frontend = Path(sys.argv[1]).resolve()
    words = ["bwrap", "--unshare-all", "--unshare-user", "--uid", "0", "--gid", "0"]
    words += ["--die-with-parent", "--new-session", "--as-pid-1", "--clearenv"]
    words += ["--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SETPCAP"]
    words += ["--size", str(256 * 2**20), "--tmpfs", "/scratch", "--chdir", "/scratch"]
    for folder in sorted({"/usr", "/bin", "/lib", "/lib64", sys.prefix, sys.base_prefix}):
        words += ["--ro-bind-try", folder, folder]
    for name in ["towline-frontend", "towline-executor"]:
        words += ["--ro-bind", frontend.with_name(name), f"/towline/{name}"]
    words += ["--ro-bind", Path(__file__).resolve().parent, "/suite"]
    words += ["--proc", "/proc", "--dev", "/dev"]
    for folder in ["/proc", "/dev", "/"]:
        words += ["--remount-ro", folder]
    outside = " ".join(os.readlink(f"/proc/self/ns/{kind}") for kind in ["mnt", "pid", "net"])
    variables = {"PATH": "/towline:/usr/bin:/bin", "HOME": "/scratch", "TMPDIR": "/scratch"}
    for name, value in {**variables, "LANG": "C.UTF-8", "OUTSIDE": outside}.items():
        words += ["--setenv", name, value]
    words += ["sh", "-ec", SEAL, "sh", sys.executable, "/suite/inside.py", *sys.argv[2:]]
    # Pipes, since a descriptor of a file outside would be a way to that file.
    pipe = subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as child:
        for line in child.stdout:
            os.write(2, line)
    return child.returncode


sys.exit(main())

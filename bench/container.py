"""An executor under a real limit on memory, in a podman container made of this machine's files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bench.cpu import family
from bench.rig import MB, BenchError, Process, Rig, locate

# They let podman run inside another container.
SETTINGS = Path(__file__).resolve().parent.parent / "tests/containers.conf"
SYSTEM = [Path(name) for name in ("/usr", "/bin", "/lib", "/lib64")]
# Where the two versions of control groups show the limit.
LIMIT_FILES = ("memory.max", "memory/memory.limit_in_bytes")


@contextmanager
def start_confined(
    rig: Rig, limit_mb: int, command: Sequence[str], env: Mapping[str, str], workspace: Path
) -> Iterator[Process]:
    """Yield the executor that the container's init forks first: any later one means a crash.

    The container has no swap. It shares the network and the rig's folder.
    """
    if not locate("podman"):
        raise BenchError("a limit on memory needs podman. On Debian: apt install podman")
    pid_file = rig.folder("podman") / "pid"
    read_only = [path for path in (*SYSTEM, Path(command[0])) if path.exists()]
    podman = [
        # When memory runs out, podman leaves a file in its working directory.
        *("env", f"--chdir={pid_file.parent}"),
        *("podman", "run", "--rm", "--network=host", "--security-opt=label=disable"),
        *(f"--memory={limit_mb}m", f"--memory-swap={limit_mb}m", f"--pidfile={pid_file}"),
        *(f"--volume={path}:{path}:ro" for path in read_only),
        *(f"--volume={path}:{path}" for path in (rig.root, workspace)),
        *(f"--env={name}={value}" for name, value in env.items()),
        *("--rootfs", str(rig.folder("rootfs"))),
    ]
    # Podman needs the caller's home and session.
    settings = {"CONTAINERS_CONF": str(SETTINGS), **os.environ}
    with rig.start(*podman, *command, env=settings) as started:
        client = replace(started, name="podman")
        client.wait_until("start", lambda: pid_file.exists() and pid_file.read_text() != "")
        init = int(pid_file.read_text())
        client.wait_until("start an executor", lambda: len(list(family(init))) == 2)
        groups = Path(f"/proc/{init}/root/sys/fs/cgroup")
        files = [groups / name for name in LIMIT_FILES]
        if str(limit_mb * MB) not in (file.read_text().strip() for file in files if file.exists()):
            raise BenchError("podman cannot limit memory here: it needs root, or cgroup v2")
        yield replace(client, name=Path(command[0]).name, pid=list(family(init))[1])

"""A folder in memory and the processes that work in it, none of which outlives the benchmark."""

import atexit
import os
import select
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bench.cpu import process_seconds

MB = 1024 * 1024
MEMORY = Path("/dev/shm")
# The bulk files, one copy, and the audit log.
ROOM_MB = 2048
DEADLINE_SECONDS = 120
DEBIAN_PACKAGES = {
    "curl": "curl",
    "nginx": "nginx-light",
    "rg": "ripgrep",
    "rsync": "rsync",
    "setpriv": "util-linux",
    "ssh": "openssh-client",
    "sshd": "openssh-server",
    "wrk": "wrk",
}
# The caller's settings and proxies stay out. Servers are in sbin, which a user's PATH lacks.
# Without TZ, find would look at /etc/localtime for every time that it prints.
ENVIRONMENT = {"PATH": os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]), "TZ": "UTC0"}
# The kernel signals the program when the benchmark dies, even of SIGKILL.
TETHER = ("setpriv", "--pdeathsig", "TERM")


class BenchError(Exception):
    """The benchmark cannot go on, for the reason given."""


class Rig(ExitStack):
    """Owns the folder, and whatever is entered on it. Leaving it ends them all."""

    def __init__(self, bin_dir: Path, tools_dir: Path) -> None:
        super().__init__()
        self.bin_dir = bin_dir
        self.tools_dir = tools_dir
        self._daemons: set[int] = set()
        self._ended_daemons_seconds = 0.0
        if shutil.disk_usage(MEMORY).free < ROOM_MB * MB:
            raise BenchError(f"{MEMORY} needs {ROOM_MB} MB free (in a container: --shm-size)")
        self.root = self.swept_folder(MEMORY)

    def swept_folder(self, parent: Path) -> Path:
        """Make a folder in `parent` that is removed however the benchmark ends."""
        folder = tempfile.mkdtemp(prefix="towline-bench-", dir=parent)
        # Its input closes when we are gone, and signals to our group miss it.
        sweeper = ["sh", "-c", 'read _; rm -rf "$0"', folder]
        self.enter_context(subprocess.Popen(sweeper, stdin=subprocess.PIPE, start_new_session=True))
        return Path(folder)

    def built(self, name: str) -> Path:
        """Find a program of this repository."""
        folder = self.tools_dir if name.startswith("bench-") else self.bin_dir
        if not (folder / name).is_file():
            raise BenchError(f"{folder} holds no {name}: `cargo build` makes it")
        return folder / name

    @contextmanager
    def counting(self, daemon: "Process") -> Iterator[None]:
        """Count its CPU time, from its start to the end of the block, as the daemons'."""
        self._daemons.add(daemon.pid)
        try:
            yield
        finally:
            self._daemons.remove(daemon.pid)
            # The time of one that was killed is lost.
            with suppress(OSError):
                self._ended_daemons_seconds += process_seconds(daemon.pid)

    def daemons_cpu_seconds(self) -> float:
        return self._ended_daemons_seconds + sum(map(process_seconds, self._daemons))

    def folder(self, name: str) -> Path:
        """Make a new, empty folder."""
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.root))

    @contextmanager
    def start(
        self, *command: str | Path, env: Mapping[str, str] | None = None, piped: bool = False
    ) -> Iterator["Process"]:
        """Keep a program running for the block. Its input stays open.

        Its output is in files, or if `piped` waits for `Process.expect`.
        """
        name = Path(command[0]).name
        logs = self.folder(name)
        with (logs / "stdout").open("w") as stdout, (logs / "stderr").open("w") as stderr:
            child = subprocess.Popen(
                [*TETHER, *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if piped else stdout,
                stderr=stderr,
                env={**ENVIRONMENT, **(env or {})},
            )
        with child:
            try:
                yield Process(name, child, logs, child.pid)
            finally:
                child.terminate()
                try:
                    child.wait(timeout=5)
                except subprocess.TimeoutExpired:
                    child.kill()


@dataclass(frozen=True)
class Process:
    """A program running in the background."""

    name: str
    child: "subprocess.Popen[bytes]"
    logs: Path
    pid: int

    def wait_until(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not condition():
            self.check_running()
            if time.monotonic() > deadline:
                raise self._failure(f"did not {what} in {DEADLINE_SECONDS} s")
            time.sleep(0.01)

    def first_line(self) -> str:
        stdout = self.logs / "stdout"
        self.wait_until("print a line", lambda: "\n" in stdout.read_text())
        return stdout.read_text().splitlines()[0]

    def send(self, data: bytes) -> None:
        assert self.child.stdin
        os.write(self.child.stdin.fileno(), data)

    def expect(self, expected: bytes) -> None:
        """Take these bytes, and no more, from its piped output."""
        assert self.child.stdout
        pipe = self.child.stdout.fileno()
        for byte in expected:
            readable, _, _ = select.select([pipe], [], [], DEADLINE_SECONDS)
            if not readable or os.read(pipe, 1) != bytes([byte]):
                raise self._failure(f"did not print {expected!r}")

    def check_running(self) -> None:
        if self.child.poll() is not None:
            raise self._failure(f"ended with status {self.child.returncode}")
        if not Path(f"/proc/{self.pid}").exists():
            raise self._failure("ended inside its container")

    def memory_mb(self, field: str) -> float:
        """Read `VmRSS` (resident now) or `VmHWM` (the most since it started)."""
        self.check_running()
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) / 1024

    def cpu_seconds(self, main_thread_only: bool = False) -> float:
        """The time that it has run since it started, in the kernel too."""
        if not main_thread_only:
            return process_seconds(self.pid)
        stat = Path(f"/proc/{self.pid}/task/{self.pid}/stat")
        user, system = stat.read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def _failure(self, what: str) -> BenchError:
        log = (self.logs / "stderr").read_text(errors="replace")
        return BenchError(f"{self.name} {what}:\n{log[-2000:]}")


def output_of(*command: str | Path) -> str:
    """Run a program to its end and return what it printed."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            [*TETHER, *command],
            capture_output=True,
            text=True,
            env=ENVIRONMENT,
            timeout=DEADLINE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BenchError(f"{name} did not finish in {DEADLINE_SECONDS} s") from None
    if done.returncode:
        raise BenchError(f"{name} ended with status {done.returncode}:\n{done.stderr}")
    return done.stdout


def require_programs() -> None:
    missing = {name: package for name, package in DEBIAN_PACKAGES.items() if not locate(name)}
    if missing:
        raise BenchError(
            f"cannot find {', '.join(missing)}. On Debian: apt install {' '.join(missing.values())}"
        )


def locate(program: str) -> str:
    """Return the program's absolute path, or an empty string."""
    return shutil.which(program, path=ENVIRONMENT["PATH"]) or ""


def free_port() -> int:
    """Choose a port for a program that cannot bind port 0.

    It stays bound, so that the kernel gives it to nobody else. Servers set SO_REUSEADDR, which lets
    them listen on it all the same.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    atexit.register(holder.close)
    return int(holder.getsockname()[1])


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

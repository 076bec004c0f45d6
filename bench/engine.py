"""A private Podman or Docker engine, and containers made directly through its socket."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from bench.clients import JsonClient
from bench.rig import DEADLINE_SECONDS, MB, BenchError, Rig

SCRIPTS = Path(__file__).resolve().parent.parent / "tests"
IMAGE = "localhost/towline-test-busybox"
# The private Docker engine has no bridge.
NETWORK = "host"
# In the launcher's units: thousandths of a core, MB, and a count.
LIMITS = {"cpu": 1000, "memory": 1024, "processes": 1024}
_CPU_PERIOD = 100_000
_FRAME_HEADER = 8


class Engine:
    def __init__(self, socket_path: Path) -> None:
        self.url = f"unix://{socket_path}"
        self._api = JsonClient(_UnixConnection(socket_path), prefix="/v1.41")

    def containers(self) -> set[str]:
        return {each["Id"] for each in self._api.call("GET", "/containers/json?all=true")}

    def create(self) -> str:
        """A container that does nothing, with the limits that the launcher would give it."""
        host = {
            "NetworkMode": NETWORK,
            "CpuPeriod": _CPU_PERIOD,
            "CpuQuota": _CPU_PERIOD * LIMITS["cpu"] // 1000,
            "Memory": LIMITS["memory"] * MB,
            "MemorySwap": LIMITS["memory"] * MB,
            "PidsLimit": LIMITS["processes"],
        }
        body = {"Image": IMAGE, "Cmd": ["sleep", "3600"], "HostConfig": host}
        return str(self._api.call("POST", "/containers/create", body)["Id"])

    def start(self, container: str) -> None:
        self._api.call("POST", f"/containers/{container}/start")

    def stop(self, container: str) -> None:
        self._api.call("POST", f"/containers/{container}/stop?t=0")

    def remove(self, container: str) -> None:
        self._api.call("DELETE", f"/containers/{container}?force=true")

    @contextmanager
    def exec(self, container: str, command: list[str]) -> Iterator[str]:
        """Yield the command's first output as soon as it comes, and then wait for its end."""
        body = {"Cmd": command, "AttachStdout": True}
        made = self._api.call("POST", f"/containers/{container}/exec", body)["Id"]
        with self._api.open("POST", f"/exec/{made}/start", {"Detach": False}) as frames:
            size = int.from_bytes(frames.read(_FRAME_HEADER)[4:], "big")
            yield frames.read(size).decode()
            frames.read()

    def close(self) -> None:
        self._api.close()


@contextmanager
def start_engine(rig: Rig, name: str, folder: Path) -> Iterator[Engine]:
    """Run `Podman` or `Docker` with its data in `folder`."""
    with rig.start(SCRIPTS / "docker.sh", "serve", folder, name.lower()) as service:
        if service.first_line() != "ready":
            raise BenchError(f"{name} did not say that it was ready")
        with closing(Engine(folder / "engine.sock")) as engine:
            yield engine


class _UnixConnection(HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("engine")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(DEADLINE_SECONDS)
        self.sock.connect(str(self._path))

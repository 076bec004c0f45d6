"""Towline as it is deployed: two daemons, tokens checked, the audit log written to a file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from bench.clients import CURL, Request
from bench.rig import BenchError, Process, Rig, output_of


@dataclass(frozen=True)
class Towline:
    frontend: Process
    executor: Process
    instance_url: str
    auth: list[str]

    def download(self, file: Path) -> Request:
        return [f"{self.instance_url}/files/download?{urlencode({'path': file})}", *self.auth]

    def upload(self, source: Path, target: Path) -> Request:
        form = ["--form-string", f"path={target}", "--form", f"file=@{source}"]
        return [f"{self.instance_url}/files/upload", *self.auth, *form]


@contextmanager
def start_towline(rig: Rig, bin_dir: Path) -> Iterator[Towline]:
    """Run a new frontend and one executor, with the tunnel between them up."""
    frontend_program = _program(bin_dir, "towline-frontend")
    executor_program = _program(bin_dir, "towline-executor")
    state = ["--state-dir", str(rig.folder("state"))]
    listen = ["--listen", "127.0.0.1:0", "--tunnel-listen", "127.0.0.1:0"]
    with rig.start(frontend_program, *state, *listen, "--json") as frontend:
        instances = json.loads(frontend.first_line())["url"] + "/api/agent"
        auth = ["-H", "X-Auth: " + output_of(frontend_program, "token", *state).strip()]
        body = ["-H", "Content-Type: application/json", "--data", "{}"]
        created = json.loads(output_of(*CURL, instances, *auth, *body))
        url = f"{instances}/{created['instance_id']}"

        def running() -> bool:
            return bool(json.loads(output_of(*CURL, url, *auth))["instance"]["status"] == "running")

        join = {"TOWLINE_JOIN": created["join"]}
        with rig.start(executor_program, "--workspace", rig.folder("work"), env=join) as executor:
            executor.wait_until("join the frontend", running)
            yield Towline(frontend, executor, url, auth)


def _program(bin_dir: Path, name: str) -> Path:
    if not (bin_dir / name).is_file():
        raise BenchError(f"{bin_dir} holds no {name}: leave out --bin-dir to build it")
    return bin_dir / name

"""Towline as it is deployed: two daemons, tokens checked, the audit log written to a file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from bench.clients import CURL, JSON, Request
from bench.link import LOOPBACK, Link
from bench.rig import Process, Rig, free_port, output_of


@dataclass(frozen=True)
class Towline:
    frontend: Process
    executor: Process
    instances_url: str
    instance_id: str
    auth: list[str]

    def download(self, file: Path) -> Request:
        return self.request(f"files/download?{urlencode({'path': file})}")

    def upload(self, source: Path, target: Path) -> Request:
        form = ["--form-string", f"path={target}", "--form", f"file=@{source}"]
        return [*self.request("files/upload"), *form]

    def listing(self, folder: Path) -> Request:
        return self.request(f"files/list?{urlencode({'path': folder, 'recursive': 'true'})}")

    def input(self) -> Request:
        return self.request("input")

    def request(self, route: str) -> Request:
        return [f"{self.instances_url}/{self.instance_id}/{route}", *self.auth]


@contextmanager
def start_towline(rig: Rig, *executor_options: str, link: Link = LOOPBACK) -> Iterator[Towline]:
    """Run a new frontend and one executor, with the tunnel between them up across `link`."""
    frontend_program, tunnel_port = rig.built("towline-frontend"), free_port()
    state = ["--state-dir", str(rig.folder("state"))]
    listen = ["--listen", "127.0.0.1:0", "--tunnel-listen", f"127.0.0.1:{tunnel_port}", "--json"]
    listen += ["--ssh-listen", "127.0.0.1:0"]
    with (
        link.to(rig, tunnel_port) as port,
        rig.start(frontend_program, *state, *listen, f"--advertise=127.0.0.1:{port}") as frontend,
    ):
        instances = json.loads(frontend.first_line())["url"] + "/api/agent"
        auth = ["-H", "X-Auth: " + output_of(frontend_program, "token", *state).strip()]
        created = json.loads(output_of(*CURL, instances, *auth, *JSON, "--data", "{}"))
        url = f"{instances}/{created['instance_id']}"

        def running() -> bool:
            return bool(json.loads(output_of(*CURL, url, *auth))["instance"]["status"] == "running")

        options = ["--workspace", str(rig.folder("work")), *executor_options]
        env = {"TOWLINE_JOIN": created["join"], "HOME": str(rig.folder("home"))}
        with rig.start(rig.built("towline-executor"), *options, env=env) as executor:
            executor.wait_until("join the frontend", running)
            yield Towline(frontend, executor, instances, created["instance_id"], auth)

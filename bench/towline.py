"""Towline as it is deployed: two daemons, tokens checked, the audit log written to a file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from bench.clients import CURL, Request
from bench.container import start_confined
from bench.cpu import Meter
from bench.frontend import Frontend, Instance, start_frontend
from bench.link import LOOPBACK, Link
from bench.rig import Process, Rig, free_port, output_of


@dataclass(frozen=True)
class Towline:
    frontend: Process
    executor: Process
    instances_url: str
    instance_id: str
    auth: list[str]
    ssh_port: int
    # A cluster's other nodes, whose CPU time counts too.
    other_nodes: tuple[Process, ...] = ()

    def download(self, file: Path) -> Request:
        return self.request(f"files/download?{urlencode({'path': file})}")

    def upload(self, source: Path, target: Path) -> Request:
        form = ["--form-string", f"path={target}", "--form", f"file=@{source}"]
        return [*self.request("files/upload"), *form]

    def archive(self, folder: Path) -> Request:
        return self.request(f"files/archive?{urlencode({'path': folder})}")

    def through_port(self, request: Request) -> Request:
        """Make a request of a server on the sandbox's loopback."""
        url = urlsplit(request[0])
        return [*self.request(f"ports/{url.port}{url.path}"), *request[1:]]

    def listing(self, folder: Path) -> Request:
        return self.request(f"files/list?{urlencode({'path': folder, 'recursive': 'true'})}")

    def input(self) -> Request:
        return self.request("input")

    def request(self, route: str) -> Request:
        return [f"{self.instances_url}/{self.instance_id}/{route}", *self.auth]

    def command(self, rig: Rig) -> list[str]:
        """The `towline` command, with this frontend's address and token."""
        url, token = self.instances_url.removesuffix("/api/agent"), self.auth[-1].split()[-1]
        settings = [f"HOME={rig.folder('home')}", f"TOWLINE_URL={url}", f"TOWLINE_TOKEN={token}"]
        return ["env", *settings, str(rig.built("towline"))]

    def meter(self) -> Meter:
        return Meter(each.pid for each in (self.frontend, self.executor, *self.other_nodes))


@dataclass(frozen=True)
class Sandbox:
    """Where and how an executor runs."""

    program: Path | None = None
    workspace: Path | None = None
    limit_mb: int = 0


USUAL = Sandbox()


@contextmanager
def start_towline(
    rig: Rig,
    *executor_options: str,
    link: Link = LOOPBACK,
    program: Path | None = None,
    home: Path | None = None,
    limit_mb: int = 0,
) -> Iterator[Towline]:
    """Run a new frontend and one executor, with the tunnel between them up across `link`.

    They keep their files in `home`, or else in memory. `limit_mb` puts the executor in a container.
    """
    port, home = free_port(), home or rig.folder("towline")
    sandbox = Sandbox(program, home / "work", limit_mb)
    with (
        link.to(rig, port) as dialled,
        start_frontend(rig, home / "state", port, dialled) as frontend,
        attach_executor(rig, frontend, *executor_options, sandbox=sandbox) as towline,
    ):
        yield towline


@contextmanager
def attach_executor(
    rig: Rig, frontend: Frontend, *options: str, sandbox: Sandbox = USUAL
) -> Iterator[Towline]:
    """Run an executor as a new instance, with its tunnel up."""
    [instance], url, auth = frontend.create(1), frontend.instances_url, frontend.auth

    def running() -> bool:
        answer = json.loads(output_of(*CURL, f"{url}/{instance.id}", *auth))
        return bool(answer["instance"]["status"] == "running")

    with start_executor(rig, instance, *options, sandbox=sandbox) as executor:
        executor.wait_until("join the frontend", running)
        yield Towline(frontend.process, executor, url, instance.id, auth, frontend.ssh_port)


@contextmanager
def start_executor(
    rig: Rig, instance: Instance, *options: str, sandbox: Sandbox = USUAL
) -> Iterator[Process]:
    env = {"TOWLINE_JOIN": instance.join, "HOME": str(rig.folder("home"))}
    program = sandbox.program or rig.built("towline-executor")
    workspace = sandbox.workspace or rig.folder("work")
    workspace.mkdir(exist_ok=True)
    command = [str(program), "--workspace", str(workspace), *options]
    if sandbox.limit_mb:
        started = start_confined(rig, sandbox.limit_mb, command, env, workspace)
    else:
        started = rig.start(*command, env=env)
    with started as executor, rig.counting(executor):
        yield executor

"""A frontend as it is deployed: tokens checked, and the audit log written to a file."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.clients import JSON, repeat
from bench.rig import Process, Rig, free_port, output_of


@dataclass(frozen=True)
class Instance:
    id: str
    join: str


@dataclass(frozen=True)
class Frontend:
    process: Process
    instances_url: str
    auth: list[str]
    ssh_port: int

    def create(self, count: int) -> list[Instance]:
        answers = repeat([self.instances_url, *self.auth, *JSON, "--data", "{}"], count)
        created = (json.loads(answer) for answer, _ in answers)
        return [Instance(each["instance_id"], each["join"]) for each in created]


@contextmanager
def start_frontend(
    rig: Rig,
    state: Path,
    port: int,
    advertised: int,
    database: str = "",
    more_options: Sequence[str] = (),
) -> Iterator[Frontend]:
    """Listen for tunnels on `port`, and tell executors to dial the port `advertised`."""
    program, ssh_port = rig.built("towline-frontend"), free_port()
    options = ["--json", "--listen=127.0.0.1:0", f"--ssh-listen=127.0.0.1:{ssh_port}"]
    options += [f"--tunnel-listen=127.0.0.1:{port}", f"--advertise=127.0.0.1:{advertised}"]
    storage = f"--database-url={database}" if database else f"--state-dir={state}"
    auth = ["-H", "X-Auth: " + output_of(program, "token", storage).strip()]
    with rig.start(program, storage, *options, *more_options) as process, rig.counting(process):
        url = json.loads(process.first_line())["url"]
        yield Frontend(process, f"{url}/api/agent", auth, ssh_port)

"""A PostgreSQL server of the benchmark's own, from Debian's package."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.rig import MEMORY, BenchError, Rig, free_port, output_of


@dataclass(frozen=True)
class Postgres:
    programs: Path
    url: str

    def value(self, sql: str) -> str:
        options = ["--no-psqlrc", "--tuples-only", "--no-align", "--command", sql]
        return output_of(self.programs / "psql", *options, self.url).strip()


@contextmanager
def start_postgres(rig: Rig) -> Iterator[Postgres]:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not programs:
        raise BenchError("cannot find PostgreSQL. On Debian: apt install postgresql")
    data, port, user = rig.swept_folder(MEMORY), free_port(), []
    # It does not run as root.
    if os.geteuid() == 0:
        shutil.chown(data, "postgres")
        user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        user.append("--pdeathsig=QUIT")
    options = ["--auth=trust", "--username=towline", "--encoding=UTF8", "--no-locale"]
    output_of(*user, programs / "initdb", *options, data)
    options = ["--listen_addresses=127.0.0.1", f"--port={port}", "--unix_socket_directories="]
    # Its own housekeeping would count as Towline's writes.
    with rig.start(
        *user, programs / "postgres", "-D", data, *options, "--autovacuum=off"
    ) as server:
        server.wait_until(
            "start", lambda: "ready to accept" in (server.logs / "stderr").read_text()
        )
        yield Postgres(programs, f"postgres://towline@127.0.0.1:{port}/postgres")

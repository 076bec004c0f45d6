"""How soon a new executor is of use."""

import time
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from bench.frontend import Frontend, start_frontend
from bench.report import Row, never_above
from bench.rig import free_port
from bench.run import Run
from bench.towline import start_executor


def startup(run: Run) -> Iterator[Row]:
    port = free_port()
    with start_frontend(run.rig, run.rig.folder("state"), port, port) as frontend:
        figures = [_first_answer_ms(run, frontend) for _ in range(run.rounds)]
    yield never_above(50, "From an executor's start to its first answer", "ms", figures)


CASES = [startup]


def _first_answer_ms(run: Run, frontend: Frontend) -> float:
    [instance], url = frontend.create(1), urlsplit(frontend.instances_url)
    target = f"{url.path}/{instance.id}/files/download?{urlencode({'path': run.small_file})}"
    header, _, token = frontend.auth[1].partition(": ")

    def served() -> bool:
        caller.request("GET", target, headers={header: token})
        return caller.getresponse().read() == run.small_file.read_bytes()

    # Not curl, whose own start would be much of the figure.
    with closing(HTTPConnection(url.netloc, timeout=60)) as caller:
        started = time.perf_counter()
        with start_executor(run.rig, instance) as executor:
            executor.wait_until("serve a file", served)
            return (time.perf_counter() - started) * 1000

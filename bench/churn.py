"""How soon an executor joins while other instances come and go."""

import json
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from multiprocessing.synchronize import Event
from statistics import median
from urllib.parse import urlsplit

from bench.frontend import Frontend, Instance, start_frontend
from bench.postgres import start_postgres
from bench.report import TOWLINE, Row, ratio_at_most
from bench.rig import DEADLINE_SECONDS, BenchError, Rig, free_port
from bench.run import Run
from bench.towline import start_executor

CALLERS = 16
QUIET = "with no other callers"
TIMES_QUIET = 5
ALWAYS_ENOUGH_MS = 100


def churn(run: Run) -> Iterator[Row]:
    yield from _joins(run, "SQLite", "")
    with start_postgres(run.rig) as postgres:
        yield from _joins(run, "PostgreSQL", postgres.url)


CASES = [churn]


def _joins(run: Run, database: str, url: str) -> Iterator[Row]:
    def quiet(by_key: bool) -> float:
        return _join_ms(run.rig, frontend, by_key)

    def churned(by_key: bool) -> float:
        with _churning(frontend.instances_url, frontend.auth):
            return quiet(by_key)

    # On a disk, so that each of SQLite's writes waits for a real sync.
    port, state = free_port(), run.rig.swept_folder(run.disk)
    with start_frontend(run.rig, state, port, port, url) as frontend:
        for by_key, what in ((False, "A join"), (True, "A join with a join key")):
            sides = {TOWLINE: partial(churned, by_key), QUIET: partial(quiet, by_key)}
            work = f"{what} while {CALLERS} callers delete instances, on {database}"
            row = ratio_at_most(TIMES_QUIET, work, "ms", run.interleave(sides), QUIET)
            target = f"{row.target}, or {ALWAYS_ENOUGH_MS} ms"
            yield replace(
                row, target=target, met=row.met or median(row.towline) <= ALWAYS_ENOUGH_MS
            )


def _join_ms(rig: Rig, frontend: Frontend, by_key: bool) -> float:
    """From the executor's start until the frontend logs its tunnel."""
    with closing(_Caller(frontend.instances_url, frontend.auth)) as caller:
        join = caller.ask("POST", "/api/join-keys" if by_key else "/api/agent")["join"]
    with (frontend.process.logs / "stderr").open("rb") as log:
        log.seek(0, 2)
        logged, started = b"", time.perf_counter()
        with start_executor(rig, Instance("", join)) as executor:
            while b"tunnel up" not in (logged := logged[-16:] + log.read()):
                executor.check_running()
                if time.perf_counter() - started > DEADLINE_SECONDS:
                    raise BenchError(f"the executor did not join in {DEADLINE_SECONDS} s")
                time.sleep(0.001)
            return (time.perf_counter() - started) * 1000


class _Caller(HTTPConnection):
    def __init__(self, url: str, auth: list[str]) -> None:
        super().__init__(urlsplit(url).netloc, timeout=DEADLINE_SECONDS)
        name, _, token = auth[-1].partition(": ")
        self.headers = {name: token, "Content-Type": "application/json"}

    def ask(self, method: str, path: str) -> dict[str, str]:
        self.request(method, path, b"{}" if method == "POST" else None, self.headers)
        response = self.getresponse()
        answer: dict[str, str] = json.load(response)
        if response.status >= 300:
            raise BenchError(f"{method} {path} failed: {answer}")
        return answer


@contextmanager
def _churning(url: str, auth: list[str]) -> Iterator[None]:
    """The callers have a process of their own, so that they do not hold up the one that times."""
    context = multiprocessing.get_context("fork")
    begun, over = context.Event(), context.Event()
    callers = context.Process(target=_create_and_delete, args=(url, auth, begun, over))
    callers.start()
    try:
        if not begun.wait(DEADLINE_SECONDS):
            raise BenchError("the callers deleted no instance")
        yield
    finally:
        over.set()
        callers.join()
    if callers.exitcode:
        raise BenchError("a caller failed to create or delete an instance")


def _create_and_delete(url: str, auth: list[str], begun: Event, over: Event) -> None:
    def one_caller(_: int) -> None:
        with closing(_Caller(url, auth)) as caller:
            rounds = 0
            while not over.is_set():
                created = caller.ask("POST", "/api/agent")
                caller.ask("DELETE", f"/api/agent/{created['instance_id']}")
                rounds += 1
                # By then the others are at work too.
                if rounds == 3:
                    begun.set()

    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(one_caller, range(CALLERS)))

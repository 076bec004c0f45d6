"""The callers, mostly curl and wrk, which are the same for Towline and its peers."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any

from bench.cpu import Meter
from bench.rig import BenchError, Rig, output_of

CURL = ("curl", "--disable", "--silent", "--show-error", "--fail")
JSON = ("-H", "Content-Type: application/json")
CONNECTIONS = 32
LOAD_SECONDS = 2
WRK_SCRIPT = Path(__file__).with_name("wrk.lua")

# A URL and then its options, as command-line arguments. Both callers take `-H`.
Request = list[str]


@dataclass(frozen=True)
class Transfer:
    bytes_received: int
    seconds: float


@dataclass(frozen=True)
class Load:
    requests: int
    requests_per_second: float
    p99_ms: float


class JsonClient:
    """Requests that depend on each other's answers, with no program's start between them."""

    def __init__(
        self, connection: HTTPConnection, prefix: str = "", headers: Mapping[str, str] | None = None
    ) -> None:
        self._connection = connection
        self._prefix = prefix
        self._headers = {"Content-Type": "application/json", **(headers or {})}

    def call(self, method: str, path: str, body: object = None) -> Any:  # noqa: ANN401 - any JSON
        with self.open(method, path, body) as response:
            return json.loads(response.read() or "null")

    def open(self, method: str, path: str, body: object = None) -> HTTPResponse:
        content = None if body is None else json.dumps(body).encode()
        self._connection.request(method, self._prefix + path, content, self._headers)
        response = self._connection.getresponse()
        if response.status >= 300:
            raise BenchError(f"{method} {path} answered {response.status}: {response.read()!r}")
        return response

    def close(self) -> None:
        self._connection.close()


def transfer(request: Request, output: Path = Path("/dev/null")) -> Transfer:
    """Make one request, and time it to the answer's end."""
    figures = ["--output", str(output), "--write-out", "%{size_download} %{time_total}"]
    received, seconds = output_of(*CURL, *figures, *request).split()
    return Transfer(int(received), float(seconds))


def repeat(request: Request, times: int) -> list[tuple[str, float]]:
    """Make a request over and over on one connection. Return each one-line answer and its time."""
    url, *options = request
    figures = ["--fail-early", "--write-out", r"\t%{time_total}\n"]
    lines = output_of(*CURL, *figures, f"{url}#[1-{times}]", *options).splitlines()
    return [(answer, float(took)) for answer, took in (line.rsplit("\t", 1) for line in lines)]


def wall_seconds(*command: str | Path) -> float:
    """Time a whole command, its start included."""
    started = time.perf_counter()
    output_of(*command)
    return time.perf_counter() - started


def load(request: Request, expected: Path, connections: int) -> Load:
    """Repeat a request as fast as it is answered. Every answer must be 200 with that file."""
    options = ["-t1", f"-c{connections}", f"-d{LOAD_SECONDS}s", "-s", str(WRK_SCRIPT)]
    printed = output_of("wrk", *options, *request, "--", expected)
    result = json.loads(printed.splitlines()[-1])
    if result["wrong"] or result["socket_errors"] or not result["requests"]:
        raise BenchError(
            f"wrk had {result['requests']} answers, {result['wrong']} of them not 200 with the "
            f"file's bytes, and {result['socket_errors']} socket errors"
        )
    return Load(result["requests"], result["requests"] / result["seconds"], result["p99_ms"])


def request_rate(meter: Meter, request: Request, expected: Path) -> float:
    done = load(request, expected, CONNECTIONS)
    return meter.requests(done.requests_per_second, done.requests)


@contextmanager
def downloading(rig: Rig, request: Request) -> Iterator[None]:
    """Keep one download running back to back for the whole block."""
    url, *options = request
    # curl expands the range and never sends the fragment: one process, so no pauses between.
    repeated = [f"{url}#[1-1000000]", "--output", "/dev/null", "--write-out", "%{stderr}."]
    with rig.start(*CURL, "--fail-early", *repeated, *options) as curl:
        curl.wait_until("finish a download", lambda: (curl.logs / "stderr").stat().st_size > 0)
        yield
        curl.check_running()

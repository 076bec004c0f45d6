"""The callers, curl and wrk, which are the same for Towline and its peers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.rig import BenchError, Rig, output_of

CURL = ("curl", "--disable", "--silent", "--show-error", "--fail")
LOAD_SECONDS = 3
WRK_SCRIPT = Path(__file__).with_name("wrk.lua")

# A URL and then its options, as command-line arguments. Both callers take `-H`.
Request = list[str]


@dataclass(frozen=True)
class Transfer:
    bytes_received: int
    seconds: float


@dataclass(frozen=True)
class Load:
    requests_per_second: float
    p99_ms: float


def transfer(request: Request) -> Transfer:
    """Make one request, discard the answer, and time it to the answer's end."""
    figures = ["--output", "/dev/null", "--write-out", "%{size_download} %{time_total}"]
    received, seconds = output_of(*CURL, *figures, *request).split()
    return Transfer(int(received), float(seconds))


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
    return Load(result["requests"] / result["seconds"], result["p99_ms"])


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

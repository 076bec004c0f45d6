"""Cases that move files. Each takes the run and yields its rows of the table."""

import filecmp
import time
from collections.abc import Iterator
from pathlib import Path

from bench.clients import CURL, downloading, load, transfer
from bench.report import Row, never_above, ratio_at_least, ratio_at_most
from bench.rig import MB, BenchError, output_of
from bench.run import Run, Server
from bench.towline import start_towline

CONNECTIONS = 32
# Long enough for the work of starting and joining to be over.
IDLE_SECONDS = 1


def download(run: Run) -> Iterator[Row]:
    samples = run.interleave(lambda server: _download_speed(run, server))
    yield ratio_at_least(1.5, "Download 512 MB", "MB/s", samples)


def upload(run: Run) -> Iterator[Row]:
    samples = run.interleave(lambda server: _upload_speed(run, server))
    yield ratio_at_least(1, "Upload 512 MB (multipart; the peer's as PUT)", "MB/s", samples)


def small(run: Run) -> Iterator[Row]:
    samples = run.interleave(lambda server: _request_rate(run, server))
    work = f"1 KB downloads on {CONNECTIONS} kept connections"
    yield ratio_at_least(0.7, work, "requests/s", samples)


def new_connections(run: Run) -> Iterator[Row]:
    samples = run.interleave(lambda server: _request_rate(run, server, "-H", "Connection: close"))
    yield ratio_at_least(0.7, "1 KB downloads with a new connection each", "requests/s", samples)


def latency(run: Run) -> Iterator[Row]:
    def p99(server: Server) -> float:
        with downloading(run.rig, server.download(run.bulk_file)):
            return load(server.download(run.small_file), run.small_file, connections=1).p99_ms

    work = "p99 of a 1 KB download beside a bulk one"
    yield ratio_at_most(1 / 3, work, "ms", run.interleave(p99))


def peak_memory(run: Run) -> Iterator[Row]:
    frontend, executor = [], []
    for _ in range(run.rounds):
        # New daemons, so that the peak is this work's and no other case's.
        with start_towline(run.rig, run.bin_dir) as towline:
            _download_speed(run, towline)
            _upload_speed(run, towline)
            frontend.append(towline.frontend.memory_mb("VmHWM"))
            executor.append(towline.executor.memory_mb("VmHWM"))
    yield never_above(64, "Frontend's peak memory moving 512 MB each way", "MB", frontend)
    yield never_above(64, "Executor's peak memory moving 512 MB each way", "MB", executor)


def idle_memory(run: Run) -> Iterator[Row]:
    figures = []
    for _ in range(run.rounds):
        with start_towline(run.rig, run.bin_dir) as towline:
            time.sleep(IDLE_SECONDS)
            figures.append(towline.executor.memory_mb("VmRSS"))
    yield never_above(8, "Idle executor's resident memory", "MB", figures)


CASES = [download, upload, small, new_connections, latency, peak_memory, idle_memory]


def _download_speed(run: Run, server: Server) -> float:
    """Download twice: to compare the bytes, then against the clock, with no file to slow curl."""
    request, copy = server.download(run.bulk_file), run.data / "copy"
    output_of(*CURL, *request, "--output", copy)
    _check_and_remove(copy, run.bulk_file)
    timed, size = transfer(request), run.bulk_file.stat().st_size
    if timed.bytes_received != size:
        raise BenchError(f"{request[0]} gave {timed.bytes_received} bytes of {size}")
    return size / MB / timed.seconds


def _upload_speed(run: Run, server: Server) -> float:
    copy = run.data / "copy"
    timed = transfer(server.upload(run.bulk_file, copy))
    _check_and_remove(copy, run.bulk_file)
    return run.bulk_file.stat().st_size / MB / timed.seconds


def _request_rate(run: Run, server: Server, *options: str) -> float:
    request = [*server.download(run.small_file), *options]
    return load(request, run.small_file, CONNECTIONS).requests_per_second


def _check_and_remove(copy: Path, original: Path) -> None:
    if not copy.exists() or not filecmp.cmp(copy, original, shallow=False):
        raise BenchError("the file that arrived is not the file that was sent")
    copy.unlink()

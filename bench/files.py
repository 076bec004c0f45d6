"""Cases that move files. Each takes the run and yields its rows of the table."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from bench.clients import (
    CONNECTIONS,
    Request,
    downloading,
    load,
    request_rate,
    transfer,
    wall_seconds,
)
from bench.peers import SSH, start_bare_relay
from bench.report import TOWLINE, Row, Samples, ratio_at_least, ratio_at_most
from bench.rig import MB, BenchError
from bench.run import Run, Server, check_and_remove

BARE = "the bare relay"


def download(run: Run) -> Iterator[Row]:
    with start_bare_relay(run.rig, run.bulk_file) as bare:
        servers: dict[str, Server] = {TOWLINE: run.towline, BARE: bare, **run.peers}
        samples = run.interleave({s: partial(download_speed, run, servers[s]) for s in servers})
    yield ratio_at_least(0.8, "Download 512 MB", "MB/s", samples, BARE)
    del samples[BARE]
    yield from faster(1.4, "Download 512 MB", "MB/s", samples)


def upload(run: Run) -> Iterator[Row]:
    samples = run.race(lambda server: upload_speed(run, server, run.data))
    yield from faster(1.2, "Upload 512 MB (multipart; the peer's as PUT)", "MB/s", samples)


def small(run: Run) -> Iterator[Row]:
    samples = run.race(lambda server: _request_rate(run, server))
    work = f"1 KB downloads on {CONNECTIONS} kept connections"
    yield from faster(1.1, work, "requests/s", samples)


def new_connections(run: Run) -> Iterator[Row]:
    samples = run.race(lambda server: _request_rate(run, server, "-H", "Connection: close"))
    yield from faster(2, "1 KB downloads with a new connection each", "requests/s", samples)


def port_requests(run: Run) -> Iterator[Row]:
    def rate(request: Request) -> float:
        return request_rate(towline.meter(), request, file)

    towline, file, peer = run.towline, run.small_file, "1 KB downloads"
    sides = {TOWLINE: towline.through_port(run.nginx.download(file)), peer: towline.download(file)}
    samples = run.interleave({name: partial(rate, request) for name, request in sides.items()})
    work = f"1 KB from nginx on a port, on {CONNECTIONS} kept connections"
    yield ratio_at_least(0.75, work, "requests/s", samples, peer)


def latency(run: Run) -> Iterator[Row]:
    def p99(server: Server) -> float:
        with downloading(run.rig, server.download(run.bulk_file)):
            return load(server.download(run.small_file), run.small_file, connections=1).p99_ms

    samples = run.race(p99)
    for peer in run.peers:
        work = "p99 of a 1 KB download beside a bulk one"
        yield ratio_at_most(1 / 4 if peer == SSH else 1, work, "ms", samples, peer)


def disk(run: Run) -> Iterator[Row]:
    folder, source, towline = run.rig.swept_folder(run.disk), run.bulk_file, run.towline

    def dd() -> float:
        copy = folder / "copy"
        seconds = wall_seconds("dd", f"if={source}", f"of={copy}", "bs=1M", "conv=fsync")
        check_and_remove(copy, source)
        return source.stat().st_size / MB / seconds

    peer, in_memory = "`dd conv=fsync`", "in memory"
    samples = run.interleave(
        {
            TOWLINE: lambda: upload_speed(run, towline, folder),
            peer: dd,
            in_memory: lambda: upload_speed(run, towline, run.data),
        }
    )
    # A disk that is faster than the tunnel cannot be kept busy.
    bound = min(0.8, median(samples[in_memory]) / median(samples[peer]))
    yield ratio_at_least(bound, "Upload 512 MB to a disk", "MB/s", samples, peer)


CASES = [download, upload, small, new_connections, port_requests, latency, disk]


def download_speed(run: Run, server: Server) -> float:
    """Download twice: to compare the bytes, then against the clock, with no file to slow curl."""
    request, copy = server.download(run.bulk_file), run.data / "copy"
    transfer(request, copy)
    check_and_remove(copy, run.bulk_file)
    meter, size = server.meter(), run.bulk_file.stat().st_size
    return meter.transfer(size / MB / discard(request, size))


def discard(request: Request, size: int) -> float:
    """Time a download of `size` bytes to /dev/null."""
    timed = transfer(request)
    if timed.bytes_received != size:
        raise BenchError(f"{request[0]} gave {timed.bytes_received} bytes of {size}")
    return timed.seconds


def upload_speed(run: Run, server: Server, folder: Path) -> float:
    copy, meter = folder / "copy", server.meter()
    timed = transfer(server.upload(run.bulk_file, copy))
    speed = meter.transfer(run.bulk_file.stat().st_size / MB / timed.seconds)
    check_and_remove(copy, run.bulk_file)
    return speed


def _request_rate(run: Run, server: Server, *options: str) -> float:
    request = [*server.download(run.small_file), *options]
    return request_rate(server.meter(), request, run.small_file)


def faster(times_ssh: float, work: str, unit: str, samples: Samples) -> Iterator[Row]:
    """The target is a multiple of ssh's figure, and at least level with any other peer's."""
    for peer in samples:
        if peer != TOWLINE:
            yield ratio_at_least(times_ssh if peer == SSH else 1, work, unit, samples, peer)

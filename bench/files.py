"""Cases that move files. Each takes the run and yields its rows of the table."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from bench.clients import downloading, load, transfer, wall_seconds
from bench.link import Link
from bench.peers import SSH, behind_tunnels
from bench.report import TOWLINE, Row, Samples, never_above, ratio_at_least, ratio_at_most
from bench.rig import MB, BenchError
from bench.run import Run, Server, check_and_remove, random_file
from bench.towline import start_towline

CONNECTIONS = 32
DISTANT = Link(round_trip_ms=50)


def download(run: Run) -> Iterator[Row]:
    samples = run.race(lambda server: download_speed(run, server))
    yield from _faster(2.5, "Download 512 MB", "MB/s", samples)


def upload(run: Run) -> Iterator[Row]:
    samples = run.race(lambda server: upload_speed(run, server, run.data))
    yield from _faster(1.5, "Upload 512 MB (multipart; the peer's as PUT)", "MB/s", samples)


def small(run: Run) -> Iterator[Row]:
    samples = run.race(lambda server: _request_rate(run, server))
    work = f"1 KB downloads on {CONNECTIONS} kept connections"
    yield from _faster(1.25, work, "requests/s", samples)


def new_connections(run: Run) -> Iterator[Row]:
    samples = run.race(lambda server: _request_rate(run, server, "-H", "Connection: close"))
    yield from _faster(2, "1 KB downloads with a new connection each", "requests/s", samples)


def latency(run: Run) -> Iterator[Row]:
    def p99(server: Server) -> float:
        with downloading(run.rig, server.download(run.bulk_file)):
            return load(server.download(run.small_file), run.small_file, connections=1).p99_ms

    samples = run.race(p99)
    for peer in run.peers:
        work = "p99 of a 1 KB download beside a bulk one"
        yield ratio_at_most(1 / 3 if peer == SSH else 1, work, "ms", samples, peer)


def distant(run: Run) -> Iterator[Row]:
    # Half the bulk file, since ssh takes many seconds over it.
    file, copy = random_file(run.data / "distant", 256), run.data / "copy"

    def speed(server: Server) -> float:
        seconds = transfer(server.download(file), copy).seconds
        check_and_remove(copy, file)
        return file.stat().st_size / MB / seconds

    with (
        start_towline(run.rig, link=DISTANT) as towline,
        behind_tunnels(run.rig, run.nginx, DISTANT) as peers,
        DISTANT.to(run.rig, run.nginx.port) as port,
    ):
        # With no tunnel and no window, this side shows what the relay itself can carry.
        bare = "the relay alone"
        servers: dict[str, Server] = {TOWLINE: towline, **peers}
        servers[bare] = replace(run.nginx, port=port)
        samples = run.interleave({name: partial(speed, each) for name, each in servers.items()})
        peak = towline.frontend.memory_mb("VmHWM")
    file.unlink()
    work, ceiling = "Download 256 MB at 50 ms round trip", samples.pop(bare)
    yield from _faster(8, work, "MB/s", samples)
    yield Row(work, "MB/s", samples[TOWLINE], bare, ceiling)
    yield never_above(64, "Frontend's peak memory at 50 ms round trip", "MB", [peak])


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


CASES = [download, upload, small, new_connections, latency, distant, disk]


def download_speed(run: Run, server: Server) -> float:
    """Download twice: to compare the bytes, then against the clock, with no file to slow curl."""
    request, copy = server.download(run.bulk_file), run.data / "copy"
    transfer(request, copy)
    check_and_remove(copy, run.bulk_file)
    timed, size = transfer(request), run.bulk_file.stat().st_size
    if timed.bytes_received != size:
        raise BenchError(f"{request[0]} gave {timed.bytes_received} bytes of {size}")
    return size / MB / timed.seconds


def upload_speed(run: Run, server: Server, folder: Path) -> float:
    copy = folder / "copy"
    timed = transfer(server.upload(run.bulk_file, copy))
    check_and_remove(copy, run.bulk_file)
    return run.bulk_file.stat().st_size / MB / timed.seconds


def _request_rate(run: Run, server: Server, *options: str) -> float:
    request = [*server.download(run.small_file), *options]
    return load(request, run.small_file, CONNECTIONS).requests_per_second


def _faster(times_ssh: float, work: str, unit: str, samples: Samples) -> Iterator[Row]:
    """The target is a multiple of ssh's figure, and at least level with any other peer's."""
    for peer in samples:
        if peer != TOWLINE:
            yield ratio_at_least(times_ssh if peer == SSH else 1, work, unit, samples, peer)

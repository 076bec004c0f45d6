"""Cases with a long way between the sandbox and the frontend."""

import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.clients import Request, transfer, wall_seconds
from bench.files import faster
from bench.link import Link
from bench.peers import behind_tunnels
from bench.report import TOWLINE, Row, never_above, ratio_at_least
from bench.rig import MB, output_of
from bench.run import Run, Server, check_and_remove, random_file
from bench.ssh import HOST, towline_login
from bench.towline import start_towline

DISTANT = Link(round_trip_ms=50)
# Half the bulk file, since ssh takes many seconds over it.
SIZE_MB = 256
PLAIN = "a plain download"


def distant(run: Run) -> Iterator[Row]:
    file, copy = random_file(run.data / "distant", SIZE_MB), run.data / "copy"

    def speed(server: Server) -> float:
        meter = server.meter()
        rate = meter.transfer(SIZE_MB / transfer(server.download(file), copy).seconds)
        check_and_remove(copy, file)
        return rate

    with (
        start_towline(run.rig, link=DISTANT) as towline,
        behind_tunnels(run.rig, run.nginx, DISTANT) as peers,
        DISTANT.to(run.rig, run.nginx.port) as port,
    ):
        # With no tunnel and no window, this side shows what the link itself can carry.
        bare = "nginx with no tunnel"
        servers: dict[str, Server] = {TOWLINE: towline, **peers}
        servers[bare] = replace(run.nginx, port=port)
        samples = run.interleave({name: partial(speed, each) for name, each in servers.items()})
        peak = towline.frontend.memory_mb("VmHWM")
    file.unlink()
    work, ceiling = f"Download {SIZE_MB} MB at 50 ms round trip", samples.pop(bare)
    yield from faster(4, work, "MB/s", samples)
    yield Row(work, "MB/s", samples[TOWLINE], bare, ceiling)
    yield never_above(64, "Frontend's peak memory at 50 ms round trip", "MB", [peak])


def distant_channels(run: Run) -> Iterator[Row]:
    rig, folder, copy = run.rig, run.data / "channels", run.data / "copy"
    folder.mkdir()
    file = random_file(folder / "file", SIZE_MB)

    def by_curl(request: Request) -> float:
        return transfer(request, copy).seconds

    def speed(seconds: Callable[[], float], check: Callable[[Path, Path], None]) -> float:
        meter = towline.meter()
        rate = meter.transfer(file.stat().st_size / MB / seconds())
        check(copy, file)
        return rate

    def side(seconds: Callable[..., float], *arguments: object) -> Callable[[], float]:
        return partial(speed, partial(seconds, *arguments), check_and_remove)

    with start_towline(rig, link=DISTANT) as towline:
        cat = [*towline.command(rig), "exec", towline.instance_id, "--", "cat", str(file)]
        printing = f"{shlex.join(cat)} </dev/null >{shlex.quote(str(copy))}"
        scp = ["scp", *towline_login(rig, towline), f"{HOST}:{file}", copy]
        archive = partial(speed, partial(by_curl, towline.archive(folder)), _check_archive)
        channels: dict[str, tuple[float, Callable[[], float]]] = {
            "An archive": (0.8, archive),
            "From a port": (0.8, side(by_curl, towline.through_port(run.nginx.download(file)))),
            "A command's output": (0.8, side(wall_seconds, "sh", "-c", printing)),
            "`scp`": (0.5, side(wall_seconds, *scp)),
        }
        plain = side(by_curl, towline.download(file))
        # So that no side is the one that finds the link's speed for a new tunnel.
        plain()
        samples = run.interleave({PLAIN: plain, **{n: each for n, (_, each) in channels.items()}})
    shutil.rmtree(folder)
    for name, (bound, _) in channels.items():
        work = f"{name}, {SIZE_MB} MB at 50 ms round trip"
        yield ratio_at_least(bound, work, "MB/s", {**samples, TOWLINE: samples[name]}, PLAIN)


CASES = [distant, distant_channels]


def _check_archive(archive: Path, original: Path) -> None:
    output_of("tar", "--extract", "--file", archive, "--directory", archive.parent, original.name)
    archive.unlink()
    check_and_remove(archive.with_name(original.name), original)

"""What a case works with: servers and files made on first use, and interleaved rounds."""

import filecmp
import os
import tempfile
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path

from bench.link import LOOPBACK
from bench.peers import Nginx, behind_tunnels, start_nginx
from bench.report import TOWLINE, Samples
from bench.rig import MB, BenchError, Rig
from bench.towline import Towline, start_towline

Server = Towline | Nginx


class Run:
    def __init__(self, rig: Rig, rounds: int, disk: Path, static_executor: Path | None) -> None:
        self.rig = rig
        self.rounds = rounds
        self.disk = disk
        self.static_executor = static_executor
        self.data = rig.folder("data")

    def interleave(self, sides: Mapping[str, Callable[[], float]]) -> Samples:
        """Measure each side once a round, taking turns to go first."""
        samples: Samples = {name: [] for name in sides}
        order = list(sides)
        for _ in range(self.rounds):
            for name in order:
                samples[name].append(sides[name]())
            order.append(order.pop(0))
        return samples

    def race(self, measure: Callable[[Server], float]) -> Samples:
        """Interleave the same measurement of Towline and of each peer, on loopback."""
        servers: dict[str, Server] = {TOWLINE: self.towline, **self.peers}
        return self.interleave({name: partial(measure, each) for name, each in servers.items()})

    def disk_folder(self) -> Path:
        """Make a new folder on the disk, for daemons that may spill what memory should not hold."""
        return Path(tempfile.mkdtemp(dir=self._on_disk))

    @cached_property
    def _on_disk(self) -> Path:
        return self.rig.swept_folder(self.disk)

    @cached_property
    def towline(self) -> Towline:
        return self.rig.enter_context(start_towline(self.rig))

    @cached_property
    def nginx(self) -> Nginx:
        return self.rig.enter_context(start_nginx(self.rig, self.data))

    @cached_property
    def peers(self) -> dict[str, Nginx]:
        return self.rig.enter_context(behind_tunnels(self.rig, self.nginx, LOOPBACK))

    @cached_property
    def small_file(self) -> Path:
        file = self.data / "small"
        file.write_bytes(os.urandom(1024))
        return file

    @cached_property
    def bulk_file(self) -> Path:
        return random_file(self.data / "bulk", 512)


def random_file(file: Path, size_mb: int) -> Path:
    with file.open("wb") as writer:
        writer.writelines(os.urandom(MB) for _ in range(size_mb))
    return file


def check_and_remove(copy: Path, original: Path) -> None:
    filecmp.clear_cache()
    if not copy.exists() or not filecmp.cmp(copy, original, shallow=False):
        raise BenchError("the file that arrived is not the file that was sent")
    copy.unlink()

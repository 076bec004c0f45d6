"""What a case works with: servers and files made on first use, and interleaved rounds."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from bench.peers import Nginx, start_nginx_behind_ssh
from bench.report import Samples
from bench.rig import MB, Rig
from bench.towline import Towline, start_towline

Server = Towline | Nginx


class Run:
    def __init__(self, rig: Rig, bin_dir: Path, rounds: int) -> None:
        self.rig = rig
        self.bin_dir = bin_dir
        self.rounds = rounds
        self.data = rig.folder("data")

    def interleave(self, measure: Callable[[Server], float]) -> Samples:
        """Measure Towline and its peer once a round, taking turns to go first."""
        samples = Samples([], [])
        sides: list[tuple[Server, list[float]]] = [
            (self.towline, samples.towline),
            (self.nginx, samples.peer),
        ]
        for _ in range(self.rounds):
            for server, figures in sides:
                figures.append(measure(server))
            sides.reverse()
        return samples

    @cached_property
    def towline(self) -> Towline:
        return self.rig.enter_context(start_towline(self.rig, self.bin_dir))

    @cached_property
    def nginx(self) -> Nginx:
        return start_nginx_behind_ssh(self.rig, self.data)

    @cached_property
    def small_file(self) -> Path:
        file = self.data / "small"
        file.write_bytes(os.urandom(1024))
        return file

    @cached_property
    def bulk_file(self) -> Path:
        file = self.data / "bulk"
        with file.open("wb") as writer:
            writer.writelines(os.urandom(MB) for _ in range(512))
        return file

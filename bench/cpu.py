"""The CPU time of processes, in the kernel too, and of the work that a figure is for."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

MS, EACH_REQUEST = "ms", "µs each"


class Rate(float):
    """A figure that carries the CPU time of its work, so that a row can show both."""

    cpu: float
    cpu_unit: str


class Meter:
    """Counts what these processes use from now on."""

    def __init__(self, pids: Iterable[int], descendants: bool = False) -> None:
        self._pids = list(pids)
        self._seconds_of = _family_seconds if descendants else process_seconds
        self._start = self._read()

    def seconds(self) -> float:
        return self._read() - self._start

    def transfer(self, figure: float) -> Rate:
        return self._rate(figure, 1e3, MS)

    def requests(self, figure: float, count: int) -> Rate:
        return self._rate(figure, 1e6 / count, EACH_REQUEST)

    def _rate(self, figure: float, scale: float, unit: str) -> Rate:
        rate = Rate(figure)
        rate.cpu, rate.cpu_unit = self.seconds() * scale, unit
        return rate

    def _read(self) -> float:
        return sum(map(self._seconds_of, self._pids))


def process_seconds(pid: int) -> float:
    """Read the clock that `clock_getcpuclockid` names. It keeps the time of ended threads."""
    return time.clock_gettime(~pid << 3 | 2)


def _family_seconds(root: int) -> float:
    """Add its descendants' time, that of those that it has waited for included."""
    total = None
    while total is None:
        process_seconds(root)
        # A descendant that ends meanwhile moves its time to its parent, so count again.
        with suppress(OSError):
            total = sum(_waited_for_seconds(pid) + process_seconds(pid) for pid in family(root))
    return total


def family(root: int) -> Iterator[int]:
    """A process, and then its descendants."""
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            children.setdefault(int(_stat(pid)[1]), []).append(pid)
    waiting = [root]
    while waiting:
        yield (pid := waiting.pop())
        waiting += children.get(pid, [])


def _waited_for_seconds(pid: int) -> float:
    return sum(map(int, _stat(pid)[13:15])) / os.sysconf("SC_CLK_TCK")


def _stat(pid: int) -> list[bytes]:
    """The fields after the program's name."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()

"""The network between a sandbox and the outside: plain loopback, or a slow and distant link."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bench.rig import Rig


@dataclass(frozen=True)
class Link:
    round_trip_ms: int = 0
    # Zero is no limit.
    megabits_per_second: int = 0

    @contextmanager
    def to(self, rig: Rig, port: int) -> Iterator[int]:
        """Yield the port that reaches `port` across this link."""
        if self == LOOPBACK:
            yield port
            return
        settings = (port, self.round_trip_ms, self.megabits_per_second)
        with rig.start(rig.built("bench-relay"), *map(str, settings)) as relay:
            yield int(relay.first_line())


LOOPBACK = Link()

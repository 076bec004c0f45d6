"""Cases that weigh the daemons. Each round has new ones, so that the figure is this work's."""

import time
from collections.abc import Iterator
from pathlib import Path

from bench.files import download_speed, upload_speed
from bench.report import Row, never_above
from bench.run import Run
from bench.towline import Towline, start_towline

# Long enough for the work of starting, or of a transfer, to be over.
IDLE_SECONDS = 1


def memory(run: Run) -> Iterator[Row]:
    idle, frontend, executor, after = [], [], [], []
    for _ in range(run.rounds):
        with start_towline(run.rig) as towline:
            idle.append(resting_mb(towline))
            download_speed(run, towline)
            upload_speed(run, towline, run.data)
            frontend.append(towline.frontend.memory_mb("VmHWM"))
            executor.append(towline.executor.memory_mb("VmHWM"))
            after.append(resting_mb(towline))
    yield never_above(8, "Idle executor's resident memory", "MB", idle)
    if run.static_executor:
        static = [_idle_mb(run, run.static_executor) for _ in range(run.rounds)]
        yield never_above(8, "Idle static executor's resident memory", "MB", static)
    yield never_above(64, "Frontend's peak memory moving 512 MB each way", "MB", frontend)
    yield never_above(64, "Executor's peak memory moving 512 MB each way", "MB", executor)
    yield never_above(16, "Executor's resident memory after that", "MB", after)


CASES = [memory]


def resting_mb(towline: Towline) -> float:
    time.sleep(IDLE_SECONDS)
    return towline.executor.memory_mb("VmRSS")


def _idle_mb(run: Run, program: Path) -> float:
    with start_towline(run.rig, program=program) as towline:
        return resting_mb(towline)

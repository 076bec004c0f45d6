"""Cases that weigh the daemons under load: each load alone, and many together in a container."""

import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial

from bench.clients import transfer
from bench.loads import EXECUTOR_OPTIONS, Files, Loads, until_quiet
from bench.peers import start_nginx
from bench.report import Row, never_above
from bench.rig import BenchError
from bench.run import Run, check_and_remove
from bench.towline import start_towline

PEAK_MB = 128
CONTAINER_MB = 256

Load = Callable[[Loads], None]

STALLED = "150 stalled port downloads"
TOGETHER: dict[str, Load] = {
    "64 readers at 1 MB/s on a port": Loads.port_readers,
    "64 readers at 1 MB/s on an archive": Loads.archive_readers,
    STALLED: partial(Loads.stalled_ports, count=150),
    "16 commands that print 20 MB each": Loads.commands,
    "100 JSON inputs with a 9 MB file each": Loads.json_inputs,
    "four turns with 15 MB results": Loads.large_results,
    "one 100 MB prompt": Loads.large_prompt,
}
STALLS: dict[str, Load] = {
    "500 stalled file downloads": partial(Loads.stalled_files, count=500),
    "500 stalled port downloads": partial(Loads.stalled_ports, count=500),
    "200 uploads into a port that does not read": Loads.unread_uploads,
}


def loads(run: Run) -> Iterator[Row]:
    yield from _each_alone(run, TOGETHER)


def stalls(run: Run) -> Iterator[Row]:
    yield from _each_alone(run, STALLS)


def forms(run: Run) -> Iterator[Row]:
    yield from _each_alone(run, {"100 form inputs of 9 MB": Loads.form_inputs}, PEAK_MB)


def container(run: Run) -> Iterator[Row]:
    with _files(run) as files:
        rounds = [_together(run, files) for _ in range(run.rounds)]
    failures, executor, frontend = map(list, zip(*rounds, strict=True))
    work = f"Seven loads at once, with the executor in a {CONTAINER_MB} MB container"
    yield never_above(0, work, "failures", failures)
    yield Row("Executor's peak memory for that", "MB", executor)
    yield Row("Frontend's peak memory for that", "MB", frontend)


CASES = [loads, stalls, forms, container]


def _each_alone(run: Run, named: dict[str, Load], frontend_bound: int = 0) -> Iterator[Row]:
    with _files(run) as files:
        for name, load in named.items():
            rounds = [_alone(run, files, load) for _ in range(run.rounds)]
            executor, frontend = map(list, zip(*rounds, strict=True))
            yield never_above(PEAK_MB, f"Executor's peak memory under {name}", "MB", executor)
            row = partial(never_above, frontend_bound) if frontend_bound else Row
            yield row("Frontend's peak memory for that", "MB", frontend)


def _alone(run: Run, files: Files, load: Load) -> tuple[float, float]:
    """Return the executor's peak and the frontend's."""
    with start_towline(run.rig, *EXECUTOR_OPTIONS, home=run.disk_folder()) as towline:
        load(Loads(towline, files, partial(until_quiet, towline)))
        return towline.executor.memory_mb("VmHWM"), towline.frontend.memory_mb("VmHWM")


def _together(run: Run, files: Files) -> tuple[float, float, float]:
    """Return the number of failures, the executor's peak and the frontend's."""

    def still_serves() -> None:
        towline.executor.check_running()
        transfer(towline.download(run.small_file), run.data / "copy")
        check_and_remove(run.data / "copy", run.small_file)

    home, others_done, peak = run.disk_folder(), threading.Event(), 0.0
    with (
        start_towline(run.rig, *EXECUTOR_OPTIONS, home=home, limit_mb=CONTAINER_MB) as towline,
        ThreadPoolExecutor(len(TOGETHER)) as threads,
    ):
        each = Loads(towline, files, others_done.wait)
        results = {name: threads.submit(load, each) for name, load in TOGETHER.items()}
        try:
            while pending := [name for name, result in results.items() if not result.done()]:
                if pending == [STALLED]:
                    others_done.set()
                wait(results.values(), timeout=0.05)
                # Read as it goes, since an executor that is killed leaves no figure.
                with suppress(BenchError, IndexError, OSError):
                    peak = towline.executor.memory_mb("VmHWM")
        finally:
            others_done.set()
        results["the executor afterwards"] = threads.submit(still_serves)
        failed = {name: error for name, result in results.items() if (error := result.exception())}
        for name, error in failed.items():
            cause = str(error).partition("\n")[0].rstrip(":")
            print(f"bench: in the container, {name}: {cause}", file=sys.stderr)
        return len(failed), peak, towline.frontend.memory_mb("VmHWM")


@contextmanager
def _files(run: Run) -> Iterator[Files]:
    folder = run.rig.folder("loads")
    # Hundreds of full-sized buffers would use up the kernel's memory for TCP.
    with start_nginx(run.rig, folder, "sndbuf=128k") as nginx:
        yield Files(nginx)
    shutil.rmtree(folder)

"""Cases with many executors on one frontend."""

import json
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from bench.clients import CONNECTIONS, CURL, load, request_rate, transfer
from bench.cpu import Meter
from bench.files import discard
from bench.frontend import Frontend, Instance, start_frontend
from bench.memory import IDLE_SECONDS
from bench.report import TOWLINE, Row, Samples, never_above, ratio_at_least, ratio_at_most
from bench.rig import MB, BenchError, Rig, free_port, output_of
from bench.run import Run, check_and_remove, random_file
from bench.towline import Towline, attach_executor, start_towline

TUNNELS = 5000
BUSY = 8


def busy_tunnels(run: Run) -> Iterator[Row]:
    def megabytes() -> float:
        meter, started, size = Meter(pids), time.perf_counter(), file.stat().st_size
        list(callers.map(lambda towline: discard(towline.download(file), size), sandboxes))
        return meter.transfer(BUSY * size / MB / (time.perf_counter() - started))

    def requests() -> float:
        meter, each = Meter(pids), partial(load, expected=small, connections=CONNECTIONS // BUSY)
        loads = list(callers.map(each, [towline.download(small) for towline in sandboxes]))
        rate = sum(done.requests_per_second for done in loads)
        return meter.requests(rate, sum(done.requests for done in loads))

    rig, port, small = run.rig, free_port(), run.small_file
    file, copy = random_file(run.data / "busy", 128), run.data / "copy"
    with ExitStack() as stack, ThreadPoolExecutor(BUSY) as callers:
        frontend = stack.enter_context(start_frontend(rig, rig.folder("state"), port, port))
        sandboxes = [stack.enter_context(attach_executor(rig, frontend)) for _ in range(BUSY)]
        pids = [frontend.process.pid, *(towline.executor.pid for towline in sandboxes)]
        for towline in sandboxes:
            transfer(towline.download(file), copy)
            check_and_remove(copy, file)
        samples = run.interleave({"MB/s": megabytes, "requests/s": requests})
    file.unlink()
    yield Row("Download 128 MB on each of eight tunnels at once", "MB/s in all", samples["MB/s"])
    yield Row("1 KB downloads on eight tunnels at once", "requests/s in all", samples["requests/s"])


def idle_tunnels(run: Run) -> Iterator[Row]:
    def rate(towline: Towline) -> float:
        return request_rate(towline.meter(), towline.download(run.small_file), run.small_file)

    rig, port, alone = run.rig, free_port(), "with no others"
    allow_descriptors()
    with start_frontend(rig, rig.folder("state"), port, port) as frontend:
        instances = frontend.create(TUNNELS)
        empty = _resting_mb(frontend)
        with swarm(rig, instances):
            _wait_for_tunnels(frontend)
            each = (_resting_mb(frontend) - empty) * 1024 / TUNNELS
            with attach_executor(rig, frontend) as crowded, start_towline(rig) as single:
                sides = {TOWLINE: partial(rate, crowded), alone: partial(rate, single)}
                samples = run.interleave(sides)
    yield never_above(60, "Frontend's memory for each of 5,000 idle tunnels", "KB", [each])
    work = "1 KB downloads beside 5,000 idle tunnels"
    yield ratio_at_least(0.9, work, "requests/s", samples, alone)


def reconnect(run: Run) -> Iterator[Row]:
    rig, port, bare = run.rig, free_port(), "their bare TLS handshakes"
    allow_descriptors()
    start = partial(start_frontend, rig, rig.folder("state"), port, port)
    cpu: Samples = {TOWLINE: [], bare: []}
    lost: list[float] = []
    seconds, memory = [], []
    with ExitStack() as current:
        frontend = current.enter_context(start())
        instances = frontend.create(TUNNELS)
        empty = _resting_mb(frontend)
        with swarm(rig, instances):
            _wait_for_tunnels(frontend)
            for _ in range(run.rounds):
                cpu[bare].append(_handshakes_cpu_seconds(rig) * 1000)
                current.close()
                started = time.perf_counter()
                frontend = current.enter_context(start())
                _wait_for_tunnels(frontend)
                seconds.append(time.perf_counter() - started)
                # The rest also takes in the registry's writes, which follow in batches.
                memory.append((_resting_mb(frontend) - empty) * 1024 / TUNNELS)
                cpu[TOWLINE].append(frontend.process.cpu_seconds() * 1000)
                lost.append(TUNNELS - _answering(run, frontend, instances))
    yield never_above(0, "Lost of 5,000 when the frontend restarts", "tunnels", lost)
    yield Row("Until all 5,000 are back", "s", seconds)
    yield ratio_at_most(3, "Frontend's CPU time for that", "ms", cpu, bare)
    yield never_above(60, "Frontend's memory for each after that", "KB", memory)


CASES = [busy_tunnels, idle_tunnels, reconnect]


def allow_descriptors() -> None:
    # Both ends of the bare handshakes are in one process.
    needed, (_, most) = 2 * TUNNELS + 100, resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < needed:
        raise BenchError(f"this case needs {needed} open files, and `ulimit -Hn` is {most}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextmanager
def swarm(rig: Rig, instances: list[Instance]) -> Iterator[None]:
    joins = rig.folder("swarm") / "joins"
    joins.write_text("".join(f"{instance.join}\n" for instance in instances))
    with rig.start(rig.built("bench-swarm"), joins, "--workspace", rig.folder("work")) as process:
        yield
        process.check_running()


def _wait_for_tunnels(frontend: Frontend) -> None:
    """Follow the log, since asking the API would add to the frontend's CPU time."""
    log = frontend.process.logs / "stderr"

    def all_up() -> bool:
        time.sleep(0.05)
        return log.read_bytes().count(b"tunnel up") >= TUNNELS

    frontend.process.wait_until(f"get {TUNNELS} tunnels", all_up)


def _resting_mb(frontend: Frontend) -> float:
    time.sleep(IDLE_SECONDS)
    return frontend.process.memory_mb("VmRSS")


def _answering(run: Run, frontend: Frontend, instances: list[Instance]) -> int:
    """Count the instances whose executor lists a file through its tunnel."""
    urls, route = run.data / "urls", f"files/list?path={run.small_file}"
    urls.write_text("".join(f"url {frontend.instances_url}/{i.id}/{route}\n" for i in instances))
    printed = output_of(*CURL, "--no-fail", *frontend.auth, "--write-out", r"\n", "--config", urls)
    return sum(json.loads(answer)["code"] == 200 for answer in printed.splitlines())


def _handshakes_cpu_seconds(rig: Rig) -> float:
    with rig.start(rig.built("bench-handshakes"), str(TUNNELS)) as handshakes:
        handshakes.first_line()
        return handshakes.cpu_seconds(main_thread_only=True)

"""Cases that use a sandbox as a machine: commands, scp and a terminal."""

import json
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from bench.clients import CURL, JSON, Request, repeat, wall_seconds
from bench.cpu import Meter
from bench.link import LOOPBACK, Link
from bench.report import TOWLINE, Row, Samples, never_above, ratio_at_least, ratio_at_most
from bench.rig import MB, BenchError, Process
from bench.run import Run, check_and_remove, random_file
from bench.ssh import HOST, Login, control_connection, sshd_process, start_sshd, towline_login
from bench.towline import start_towline

OPENSSH = "OpenSSH's server"
COMMANDS = 50
NARROW = Link(round_trip_ms=50, megabits_per_second=20)


def exec_true(run: Run) -> Iterator[Row]:
    def by_http() -> float:
        request = [*run.towline.request("exec"), *JSON, "--data", '{"command":"true"}']
        answers = repeat(request, COMMANDS)
        if any(json.loads(answer)["returncode"] != 0 for answer, _ in answers):
            raise BenchError("`true` failed")
        return median(seconds for _, seconds in answers) * 1000

    def by_ssh(login: Login) -> float:
        return median(wall_seconds("ssh", *login, HOST, "true") for _ in range(COMMANDS)) * 1000

    with (
        start_sshd(run.rig, LOOPBACK) as sshd,
        control_connection(run.rig, sshd) as theirs,
        control_connection(run.rig, towline_login(run.rig, run.towline)) as ours,
    ):
        samples = run.interleave(
            {TOWLINE: by_http, OPENSSH: partial(by_ssh, theirs), "ssh": partial(by_ssh, ours)}
        )
    yield ratio_at_most(1 / 3, "`exec` of `true` (the peer's by `ssh`)", "ms", samples, OPENSSH)
    yield Row("`ssh host true`", "ms", samples["ssh"], OPENSSH, samples[OPENSSH])


def scp(run: Run) -> Iterator[Row]:
    file, copy = run.bulk_file, run.data / "copy"

    def speed(login: Login, start_meter: Callable[[], Meter], paths: list[str]) -> float:
        meter = start_meter()
        rate = meter.transfer(file.stat().st_size / MB / wall_seconds("scp", *login, *paths))
        check_and_remove(copy, file)
        return rate

    ways = {"from": [f"{HOST}:{file}", str(copy)], "to": [str(file), f"{HOST}:{copy}"]}
    with (
        sshd_process(run.rig, LOOPBACK) as (sshd, login),
        # The CPU time of a login that has ended is lost where sshd does not wait for it.
        control_connection(run.rig, login) as theirs,
        control_connection(run.rig, towline_login(run.rig, run.towline)) as ours,
    ):
        sides = {
            TOWLINE: partial(speed, ours, run.towline.meter),
            OPENSSH: partial(speed, theirs, partial(Meter, [sshd.pid], descendants=True)),
        }
        for way, paths in ways.items():
            samples = run.interleave({name: partial(side, paths) for name, side in sides.items()})
            yield ratio_at_least(0.7, f"`scp` 512 MB {way} the sandbox", "MB/s", samples, OPENSSH)


def stalled_reader(run: Run) -> Iterator[Row]:
    def growth_mb() -> float:
        with (
            start_towline(run.rig) as towline,
            run.rig.start("ssh", *towline_login(run.rig, towline), HOST, "yes", piped=True) as ssh,
        ):
            ssh.expect(b"y\n")
            totals = []
            # The first pause fills the windows on the way.
            for pause in (1, 3):
                time.sleep(pause)
                daemons = (towline.frontend, towline.executor)
                totals.append(sum(daemon.memory_mb("VmRSS") for daemon in daemons))
            ssh.check_running()
        return max(0, totals[1] - totals[0])

    work = "Both daemons' growth in 3 s of `yes` into a stalled reader"
    yield never_above(1, work, "MB", [growth_mb() for _ in range(run.rounds)])


def keystroke(run: Run) -> Iterator[Row]:
    rig, file, copy = run.rig, random_file(run.data / "narrow", 16), run.data / "copy"
    speeds: Samples = {"a download": [], "an upload": []}

    def idle() -> float:
        end = time.monotonic() + 4
        return _echo_p99_ms(terminal, lambda: time.monotonic() < end)

    def beside(name: str, request: Request) -> float:
        meter = towline.meter()
        with rig.start(*CURL, "--write-out", "%{stderr}%{time_total}", *request) as curl:
            p99 = _echo_p99_ms(terminal, lambda: curl.child.poll() is None)
        check_and_remove(copy, file)
        seconds = float((curl.logs / "stderr").read_text())
        speeds[name].append(meter.transfer(file.stat().st_size * 8 / 1e6 / seconds))
        return p99

    with start_towline(rig, link=NARROW) as towline:
        # Newer clients would hold each keystroke for up to 20 ms.
        plain = ["-oIgnoreUnknown=ObscureKeystrokeTiming", "-oObscureKeystrokeTiming=no"]
        command = ["-tt", HOST, "stty raw -echo; printf ready; exec cat"]
        with rig.start(
            "ssh", *towline_login(rig, towline), *plain, *command, piped=True
        ) as terminal:
            terminal.expect(b"ready")
            bulk = {
                "a download": [*towline.download(file), "--output", str(copy)],
                "an upload": towline.upload(file, copy),
            }
            sides = {name: partial(beside, name, request) for name, request in bulk.items()}
            samples = run.interleave({"idle": idle, **sides})
    file.unlink()
    for name, speed in speeds.items():
        work = f"p99 of a keystroke's echo beside {name} at 20 Mbit/s and 50 ms"
        yield ratio_at_most(2, work, "ms", {**samples, TOWLINE: samples[name]}, "idle")
        yield Row("That transfer", "Mbit/s", speed)


CASES = [exec_true, scp, stalled_reader, keystroke]


def _echo_p99_ms(terminal: Process, go_on: Callable[[], bool]) -> float:
    """Type one key at a time, each after the echo of the last."""
    echoes: list[float] = []
    while not echoes or go_on():
        started = time.perf_counter()
        terminal.send(b"k")
        terminal.expect(b"k")
        echoes.append(time.perf_counter() - started)
    return sorted(echoes)[math.ceil(0.99 * len(echoes)) - 1] * 1000

"""Cases for `towline cp`: a tree of small files, and a large file across cuts."""

import os
import shlex
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from bench.clients import wall_seconds
from bench.cuts import Cutter, start_cutter
from bench.frontend import start_frontend
from bench.link import LOOPBACK
from bench.report import TOWLINE, Row, never_above, ratio_at_most
from bench.rig import DEADLINE_SECONDS, MB, BenchError, Process, Rig, free_port, output_of
from bench.run import Run, check_and_remove, random_file
from bench.ssh import HOST, Login, control_connection, start_sshd
from bench.towline import Towline, attach_executor

FOLDERS = 200
FILES_IN_EACH = 100
LARGE_MB = 5 * 1024
TAR = "`tar` piped through `ssh`"
LOGGED_IN = "the same, already logged in"


def cp_tree(run: Run) -> Iterator[Row]:
    tree, copy = _small_files(run.data / "small-files"), run.data / "small-files-copy"
    cp, box = _cp(run.rig, run.towline, _api_port(run.towline)), run.towline.instance_id

    def milliseconds(*command: str | Path) -> float:
        seconds = wall_seconds(*command)
        output_of("diff", "--recursive", "--brief", tree, copy)
        shutil.rmtree(copy)
        return seconds * 1000

    def by_tar(login: Login, way: str) -> float:
        pack = shlex.join(["tar", "-C", str(tree), "-cf", "-", "."])
        unpack = shlex.join(["tar", "-C", str(copy), "-xf", "-"])
        ssh = shlex.join(["ssh", *login, HOST, unpack if way == "to" else pack])
        copy.mkdir()
        return milliseconds("sh", "-c", f"{pack} | {ssh}" if way == "to" else f"{ssh} | {unpack}")

    with start_sshd(run.rig, LOOPBACK) as sshd, control_connection(run.rig, sshd) as shared:
        for way, paths in _ways(box, tree, copy).items():
            samples = run.interleave(
                {
                    TOWLINE: partial(milliseconds, *cp, "-r", *paths),
                    TAR: partial(by_tar, sshd, way),
                    LOGGED_IN: partial(by_tar, shared, way),
                }
            )
            work = f"`towline cp -r` of {FOLDERS * FILES_IN_EACH:,} small files {way} the sandbox"
            yield ratio_at_most(1, work, "ms", samples, TAR)
            yield Row(work, "ms", samples[TOWLINE], LOGGED_IN, samples[LOGGED_IN])
    shutil.rmtree(tree)


def cp_cut(run: Run) -> Iterator[Row]:
    rig, size, port = run.rig, LARGE_MB * MB, free_port()
    if shutil.disk_usage(run.disk).free < 2.1 * size:
        raise BenchError(
            f"{run.disk} needs {2.1 * LARGE_MB:,.0f} MB free: name another with --disk"
        )
    folder = rig.swept_folder(run.disk)
    file, copy = random_file(folder / "large", LARGE_MB), folder / "copy"
    command_peaks = []
    with (
        start_cutter(port) as tunnel,
        start_frontend(rig, rig.folder("state"), port, tunnel.port) as frontend,
        attach_executor(rig, frontend) as towline,
        start_cutter(_api_port(towline)) as api,
    ):
        for way, paths in _ways(towline.instance_id, file, copy).items():
            tunnel.cut_after(size // 3)
            api.cut_after(size * 2 // 3)
            with rig.start(*_cp(rig, towline, api.port), *paths) as command:
                command_peaks.append(_peak_mb_at_end(command, api))
            if (tunnel.cuts, api.cuts) != (1, 1):
                raise BenchError("the copy was not cut twice")
            check_and_remove(copy, file)
            work = f"Sent beyond its size by `towline cp` of {LARGE_MB:,} MB {way} the sandbox"
            yield Row(f"{work}, cut twice", "MB", [(api.carried - size) / MB])
        peaks = {
            "The command": max(command_peaks),
            "Frontend": towline.frontend.memory_mb("VmHWM"),
            "Executor": towline.executor.memory_mb("VmHWM"),
        }
    file.unlink()
    for name, peak in peaks.items():
        yield never_above(64, f"{name}'s peak memory for those two copies", "MB", [peak])


CASES = [cp_tree, cp_cut]


def _cp(rig: Rig, towline: Towline, port: int) -> list[str | Path]:
    token = towline.auth[-1].removeprefix("X-Auth: ")
    settings = [f"TOWLINE_URL=http://{HOST}:{port}", f"TOWLINE_TOKEN={token}"]
    return ["env", f"HOME={rig.folder('home')}", *settings, rig.built("towline"), "cp"]


def _api_port(towline: Towline) -> int:
    return urlsplit(towline.instances_url).port or 80


def _ways(instance: str, original: Path, copy: Path) -> dict[str, list[str]]:
    return {
        "to": [str(original), f"{instance}:{copy}"],
        "from": [f"{instance}:{original}", str(copy)],
    }


def _small_files(tree: Path) -> Path:
    for number in range(FOLDERS):
        folder = tree / f"folder-{number}"
        folder.mkdir(parents=True)
        for index in range(FILES_IN_EACH):
            (folder / f"file-{index}").write_bytes(os.urandom(40 * (index + 1)))
    return tree


def _peak_mb_at_end(command: Process, api: Cutter) -> float:
    """Read while it runs, since the figure that `wait4` gives counts Python's memory too."""
    peak, carried, moved = 0.0, 0, time.monotonic()
    while command.child.poll() is None:
        # It may end between the two looks.
        with suppress(BenchError, IndexError, OSError):
            peak = command.memory_mb("VmHWM")
        if api.carried != carried:
            carried, moved = api.carried, time.monotonic()
        if time.monotonic() - moved > DEADLINE_SECONDS:
            raise BenchError(f"`towline cp` moved nothing in {DEADLINE_SECONDS} s")
        time.sleep(0.01)
    if command.child.returncode:
        raise BenchError(f"`towline cp` failed:\n{(command.logs / 'stderr').read_text()}")
    return peak

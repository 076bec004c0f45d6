"""Cases for `towline cp`: small files near and far, trees, and a large file across cuts."""

import asyncio
import json
import os
import shlex
import shutil
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Event, Thread
from urllib.parse import urlsplit

from bench.clients import CURL, JSON, wall_seconds
from bench.cuts import Cutter, start_cutter
from bench.frontend import Instance, start_frontend
from bench.link import LOOPBACK, Link
from bench.report import TOWLINE, Row, never_above, ratio_at_most
from bench.rig import DEADLINE_SECONDS, MB, BenchError, Process, Rig, free_port, output_of
from bench.run import Run, check_and_remove, random_file
from bench.ssh import HOST, Login, control_connection, start_sshd
from bench.towline import Towline, attach_executor, start_executor, start_towline

FOLDERS = 200
FILES_IN_EACH = 100
LARGE_MB = 5 * 1024
TAR = "`tar` piped through `ssh`"
RSYNC = "`rsync -a` through `ssh`"
TINY_FILES = 30
NARROW = Link(round_trip_ms=50, megabits_per_second=20)
# Longer than all of a command's other work, so that its time in whole trips is their number.
LONG_TRIP_SECONDS = 2
REPOSITORY = Path(__file__).resolve().parent.parent
LOGGED_IN = "the same, already logged in"


def cp_tree(run: Run) -> Iterator[Row]:
    tree = _small_files(run.data / "small-files")
    what = f"{FOLDERS * FILES_IN_EACH:,} small files"
    yield from _race_tar(run, run.towline, LOOPBACK, tree, what, "")


def cp_source(run: Run) -> Iterator[Row]:
    tree = run.data / "source"
    for name in output_of("git", "-C", REPOSITORY, "ls-files", "-z").split("\0"):
        if (REPOSITORY / name).is_file():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, tree / name)
    with start_towline(run.rig, link=NARROW) as towline:
        what = "this repository at 20 Mbit/s and 50 ms"
        yield from _race_tar(run, towline, NARROW, tree, what, "z")


def cp_update(run: Run) -> Iterator[Row]:
    tree = _small_files(run.data / "unchanged")
    yield from _race_rsync(run, run.towline, LOOPBACK, tree, "on loopback")
    with start_towline(run.rig, link=NARROW) as towline:
        yield from _race_rsync(run, towline, NARROW, tree, "at 20 Mbit/s and 50 ms")
    shutil.rmtree(tree)


def cp_round_trips(run: Run) -> Iterator[Row]:
    """The longest way: over HTTPS, to an instance by its name and a path in its workspace."""
    rig, port, tiny = run.rig, free_port(), run.rig.folder("tiny")
    names = [f"file-{number}" for number in range(TINY_FILES)]
    for name in names:
        (tiny / name).write_bytes(os.urandom(100))
    with start_frontend(rig, rig.folder("state"), port, port) as frontend:
        url, auth = frontend.instances_url, frontend.auth
        created = json.loads(output_of(*CURL, url, *auth, *JSON, "--data", '{"name": "box"}'))
        instance = Instance(created["instance_id"], created["join"])
        with start_executor(rig, instance), _ingress(rig, urlsplit(url).port or 80) as ingress:
            output_of(*CURL, f"{url}/{instance.id}/info", *auth)
            cp = [*_command(rig, auth, ingress.url, f"SSL_CERT_FILE={ingress.certificate}"), "cp"]
            back = rig.folder("back")
            copies = {
                "to": [*(str(tiny / name) for name in names), "box:named/"],
                "from": [*(f"box:named/{name}" for name in names), f"{back}/named/"],
                "in a folder, to": ["-r", f"{tiny}/.", "box:whole/"],
                "in a folder, from": ["-r", "box:whole/.", f"{back}/whole/"],
            }
            for way, words in copies.items():
                trips = [ingress.round_trips(*cp, *words) for _ in range(run.rounds)]
                work = f"`towline cp` of {TINY_FILES} tiny files {way} the sandbox, with handshakes"
                yield never_above(5, work, "round trips", trips)
            for name in ("named", "whole"):
                output_of("diff", "--recursive", "--brief", tiny, back / name)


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


CASES = [cp_tree, cp_source, cp_update, cp_round_trips, cp_cut]


def _race_tar(
    run: Run, towline: Towline, link: Link, tree: Path, what: str, gzip: str
) -> Iterator[Row]:
    """Copy `tree` each way and then remove it. `gzip` is tar's letter for that, or empty."""
    copy, piped = run.data / "tree-copy", "`tar -z` piped through `ssh`" if gzip else TAR
    cp, box = _cp(run.rig, towline, _api_port(towline)), towline.instance_id

    def milliseconds(*command: str | Path) -> float:
        seconds = wall_seconds(*command)
        output_of("diff", "--recursive", "--brief", tree, copy)
        shutil.rmtree(copy)
        return seconds * 1000

    def by_tar(login: Login, way: str) -> float:
        pack = shlex.join(["tar", "-C", str(tree), f"-c{gzip}f", "-", "."])
        unpack = shlex.join(["tar", "-C", str(copy), f"-x{gzip}f", "-"])
        ssh = shlex.join(["ssh", *login, HOST, unpack if way == "to" else pack])
        copy.mkdir()
        return milliseconds("sh", "-c", f"{pack} | {ssh}" if way == "to" else f"{ssh} | {unpack}")

    with start_sshd(run.rig, link) as sshd, control_connection(run.rig, sshd) as shared:
        for way, paths in _ways(box, tree, copy).items():
            samples = run.interleave(
                {
                    TOWLINE: partial(milliseconds, *cp, "-r", *paths),
                    piped: partial(by_tar, sshd, way),
                    LOGGED_IN: partial(by_tar, shared, way),
                }
            )
            work = f"`towline cp -r` of {what} {way} the sandbox"
            yield ratio_at_most(1, work, "ms", samples, piped)
            yield Row(work, "ms", samples[TOWLINE], LOGGED_IN, samples[LOGGED_IN])
    shutil.rmtree(tree)


def _race_rsync(run: Run, towline: Towline, link: Link, tree: Path, where: str) -> Iterator[Row]:
    """Copy `tree` each way over a copy that is already the same."""
    copy = run.data / "unchanged-copy"
    output_of("cp", "--archive", tree, copy)
    update = [*_cp(run.rig, towline, _api_port(towline)), "-r", "--update"]
    contents, box = f"{tree}/.", towline.instance_id

    def milliseconds(*command: str | Path) -> float:
        return wall_seconds(*command) * 1000

    def by_rsync(login: Login, way: str) -> float:
        ssh = shlex.join(["ssh", *login])
        return milliseconds("rsync", "-a", "-e", ssh, *_ways(HOST, contents, copy)[way])

    with start_sshd(run.rig, link) as sshd, control_connection(run.rig, sshd) as shared:
        for way, paths in _ways(box, contents, copy).items():
            work = f"`towline cp -r --update` of {FOLDERS * FILES_IN_EACH:,} unchanged files"
            work += f" {way} the sandbox, {where}"
            if json.loads(output_of(*update, "--json", *paths))["bytes"]:
                raise BenchError("`towline cp --update` sent a file that had not changed")
            samples = run.interleave(
                {
                    TOWLINE: partial(milliseconds, *update, *paths),
                    RSYNC: partial(by_rsync, sshd, way),
                    LOGGED_IN: partial(by_rsync, shared, way),
                }
            )
            yield ratio_at_most(1, work, "ms", samples, RSYNC)
            yield Row(work, "ms", samples[TOWLINE], LOGGED_IN, samples[LOGGED_IN])
    shutil.rmtree(copy)


def _cp(rig: Rig, towline: Towline, port: int) -> list[str | Path]:
    return [*_command(rig, towline.auth, f"http://{HOST}:{port}"), "cp"]


def _command(rig: Rig, auth: list[str], url: str, *variables: str) -> list[str | Path]:
    settings = [f"TOWLINE_URL={url}", f"TOWLINE_TOKEN={auth[-1].removeprefix('X-Auth: ')}"]
    return ["env", f"HOME={rig.folder('home')}", *settings, *variables, rig.built("towline")]


def _api_port(towline: Towline) -> int:
    return urlsplit(towline.instances_url).port or 80


def _ways(instance: str, original: str | Path, copy: Path) -> dict[str, list[str]]:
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


class _Ingress:
    """TLS before a port, across a link on which TCP's handshake takes a round trip too."""

    def __init__(self, certificate: Path, key: Path) -> None:
        self.certificate, self.url = certificate, ""
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._tls.load_cert_chain(certificate, key)

    def round_trips(self, *command: str | Path) -> float:
        return wall_seconds(*command) // LONG_TRIP_SECONDS

    async def listen(self, port: int) -> None:
        for tls in (self._tls, None):
            relay = partial(self._relay, port, tls is None)
            server = await asyncio.start_server(relay, HOST, 0, ssl=tls)
            port = server.sockets[0].getsockname()[1]
        self.url = f"https://{HOST}:{port}"

    async def _relay(
        self, port: int, is_link: bool, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        trip = LONG_TRIP_SECONDS if is_link else 0
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(trip)
            far_reader, far_writer = await asyncio.open_connection(HOST, port)
            await asyncio.gather(
                _carry(reader, far_writer, trip / 2), _carry(far_reader, writer, trip / 2)
            )


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    def deliver(data: bytes) -> None:
        if not writer.is_closing():
            writer.write(data)

    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while data := await reader.read(MB):
            loop.call_later(delay, deliver, data)
    loop.call_later(delay, writer.close)


@contextmanager
def _ingress(rig: Rig, port: int) -> Iterator[_Ingress]:
    folder = rig.folder("tls")
    certificate, key = folder / "certificate", folder / "key"
    options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=b"]
    options += ["-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"]
    output_of("openssl", "req", "-x509", *options, "-keyout", key, "-out", certificate)
    ingress, listening = _Ingress(certificate, key), Event()
    is_over = False

    async def serve() -> None:
        await ingress.listen(port)
        listening.set()
        while not is_over:
            await asyncio.sleep(0.1)

    thread = Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    if not listening.wait(DEADLINE_SECONDS):
        raise BenchError("the ingress did not start")
    try:
        yield ingress
    finally:
        is_over = True
        thread.join()

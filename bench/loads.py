"""What callers and children can do to make the daemons hold memory. Every answer is checked."""

import base64
import hashlib
import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.callers import Call, at_once, deaf_server, meanwhile
from bench.clients import Request, transfer
from bench.peers import Nginx
from bench.rig import MB, BenchError
from bench.run import random_file
from bench.towline import Towline

# The agent runs a prompt's first line. No input is refused for the number of turns.
EXECUTOR_OPTIONS = ("--agent", 'read -r line; eval "$line"', "--max-turns", "128")
# Far more than a stream's buffers and windows hold.
DOWNLOAD_MB = 16
SLOW_SECONDS = 5


class Files:
    """What the loads move, and the server on a port that has them."""

    def __init__(self, nginx: Nginx) -> None:
        self.nginx, folder = nginx, nginx.root
        self.packed = folder / "packed"
        self.packed.mkdir()
        self.download = random_file(self.packed / "download", DOWNLOAD_MB)
        # A file's entry has one more header while it is new, so two archives of it could differ.
        os.utime(self.download, (0, 0))
        self.attachment = random_file(folder / "attachment", 9)
        self.output = _text_file(folder / "output", 20)
        self.result = _text_file(folder / "result", 15)


@dataclass(frozen=True)
class Loads:
    towline: Towline
    files: Files
    # Returns when stalled callers may go on.
    hold: Callable[[], object]

    def port_readers(self) -> None:
        self._read_slowly(self._from_port(), self.files.download.read_bytes())

    def archive_readers(self) -> None:
        request, tar = self.towline.archive(self.files.packed), self.files.packed.with_name("tar")
        transfer(request, tar)
        expected = tar.read_bytes()
        if self.files.download.read_bytes() not in expected:
            raise BenchError("an archive lacks its file")
        self._read_slowly(request, expected)

    def stalled_ports(self, count: int) -> None:
        self._stall(self._from_port(), count)

    def stalled_files(self, count: int) -> None:
        self._stall(self.towline.download(self.files.download), count)

    def unread_uploads(self) -> None:
        def upload() -> None:
            Call(self.towline.request(f"ports/{port}/"), body, "text/plain").expect(b"")

        body, wake = os.urandom(4 * MB), threading.Event()
        with deaf_server(body, wake) as port, meanwhile([upload] * 200):
            try:
                self.hold()
            finally:
                wake.set()

    def commands(self) -> None:
        body = {"command": _printing(self.files.output), "max_output": 32 * MB}
        ask = partial(self._ask, "exec", json.dumps(body).encode())
        at_once([partial(ask, "stdout", self.files.output.read_text())] * 16)

    def json_inputs(self) -> None:
        data = base64.b64encode(self.files.attachment.read_bytes()).decode()
        body = json.dumps({"prompt": "echo ok", "files": [{"name": "a.bin", "data": data}]})
        self._attach(body.encode(), "application/json")

    def form_inputs(self) -> None:
        boundary = os.urandom(16).hex()
        part = f"--{boundary}\r\nContent-Disposition: form-data; name="
        head = f'{part}"prompt"\r\n\r\necho ok\r\n{part}"file"; filename="a.bin"\r\n\r\n'
        body = head.encode() + self.files.attachment.read_bytes() + f"\r\n--{boundary}--".encode()
        self._attach(body, f"multipart/form-data; boundary={boundary}")

    def large_results(self) -> None:
        body = json.dumps({"prompt": _printing(self.files.result)}).encode()
        at_once([partial(self._ask, "input", body, "result", self.files.result.read_text())] * 4)

    def large_prompt(self) -> None:
        text = os.urandom(50 * MB).hex()
        body = json.dumps({"prompt": f"head -c {len(text)} | sha256sum\n{text}"}).encode()
        digest = f"{hashlib.sha256(text.encode()).hexdigest()}  -"
        at_once([partial(self._ask, "input", body, "result", digest)])

    def _from_port(self) -> Request:
        return self.towline.through_port(self.files.nginx.download(self.files.download))

    def _read_slowly(self, request: Request, expected: bytes) -> None:
        at_once([lambda: Call(request).expect(expected, slow_mb=SLOW_SECONDS)] * 64)

    def _stall(self, request: Request, count: int) -> None:
        """Afterwards every 25th caller reads to the end, and the others leave after 1 MB."""
        whole = self.files.download.read_bytes()
        start = whole[:MB]
        with ExitStack() as stack:
            calls = [stack.enter_context(closing(Call(request))) for _ in range(count)]
            self.hold()
            at_once(
                partial(call.expect, start, whole=False) if n % 25 else partial(call.expect, whole)
                for n, call in enumerate(calls)
            )

    def _ask(self, route: str, body: bytes, field: str, expected: str) -> None:
        if Call(self.towline.request(route), body).json()[field].strip() != expected:
            raise BenchError(f"the `{field}` of an answer from `{route}` is wrong")

    def _attach(self, body: bytes, content_type: str) -> None:
        def send() -> None:
            answer = Call(self.towline.input(), body, content_type).json()
            saved = Path(answer["files"][0]["path"])
            if answer["result"].strip() != "ok" or saved.read_bytes() != expected:
                raise BenchError("an input's result or its saved file is wrong")
            saved.unlink()

        expected = self.files.attachment.read_bytes()
        at_once([send] * 100)


def until_quiet(towline: Towline) -> None:
    """Wait until both daemons have filled every buffer that they will."""

    def quiet() -> bool:
        meter = towline.meter()
        time.sleep(2)
        return meter.seconds() < 0.02

    towline.executor.wait_until("come to rest", quiet)


def _printing(file: Path) -> str:
    """The pause makes commands that start together hold their output together."""
    return f"cat {file}; sleep 1"


def _text_file(file: Path, size_mb: int) -> Path:
    file.write_text(os.urandom(size_mb * MB // 2).hex())
    return file

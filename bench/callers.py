"""Callers and a server that can be slow on purpose, hundreds at once, a thread each."""

import json
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from bench.clients import Request
from bench.rig import MB, BenchError

CHUNK = 128 * 1024
# An input may wait its turn behind all the others.
PATIENCE_SECONDS = 300


class Call:
    """One request, on a connection of its own. It is sent at once, and its answer waits."""

    def __init__(
        self, request: Request, body: bytes | None = None, content_type: str = "application/json"
    ) -> None:
        url, (name, _, token) = urlsplit(request[0]), request[-1].partition(": ")
        self._connection = HTTPConnection(url.netloc)
        self._connection.sock = socket.socket() if body else _narrow(socket.socket())
        self._connection.sock.settimeout(PATIENCE_SECONDS)
        self._connection.sock.connect((url.hostname, url.port))
        headers = {name: token, **({"Content-Type": content_type} if body else {})}
        target = request[0].removeprefix(f"http://{url.netloc}")
        self._connection.request("POST" if body else "GET", target, body, headers)

    def close(self) -> None:
        self._connection.close()

    def json(self) -> Any:  # noqa: ANN401
        with self._answer() as answer:
            return json.load(answer)

    def expect(self, expected: bytes, slow_mb: int = 0, whole: bool = True) -> None:
        """Read these bytes, the first `slow_mb` at 1 MB/s. Unless `whole`, more may follow."""
        with self._answer() as answer:
            for start in range(0, len(expected), CHUNK):
                if start < slow_mb * MB:
                    time.sleep(CHUNK / MB)
                part = expected[start : start + CHUNK]
                if answer.read(len(part)) != part:
                    raise BenchError(f"an answer is wrong or cut short after {start} bytes")
            if whole and answer.read(1):
                raise BenchError("an answer is too long")

    @contextmanager
    def _answer(self) -> Iterator[HTTPResponse]:
        try:
            with self._connection.getresponse() as answer:
                if answer.status != 200:
                    raise BenchError(f"a caller got {answer.status}: {answer.read(500)!r}")
                yield answer
        finally:
            self.close()


@contextmanager
def meanwhile(tasks: Iterable[Callable[[], object]]) -> Iterator[None]:
    """Run them all during the block, and then wait for them."""
    tasks = list(tasks)
    with ThreadPoolExecutor(len(tasks)) as threads:
        results = [threads.submit(task) for task in tasks]
        yield
    try:
        for result in results:
            result.result()
    except (OSError, HTTPException) as error:
        raise BenchError(f"a caller's connection failed: {error!r}") from None


def at_once(tasks: Iterable[Callable[[], object]]) -> None:
    with meanwhile(tasks):
        pass


@contextmanager
def deaf_server(expected: bytes, wake: threading.Event) -> Iterator[int]:
    """Yield the port of a server that reads no body until `wake`, and then checks each."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            wake.wait()
            parts = (expected[start : start + CHUNK] for start in range(0, len(expected), CHUNK))
            right = all(self.rfile.read(len(part)) == part for part in parts)
            self.send_response_only(200 if right else 400)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        _narrow(server.socket).listen(1024)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _narrow(tcp: socket.socket) -> socket.socket:
    """With loopback's large segments, the kernel would hold megabytes that Towline should."""
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1460)
    tcp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, CHUNK)
    return tcp

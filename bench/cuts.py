"""A relay on loopback that breaks its connections once, at a chosen byte."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock, Thread

from bench.rig import MB


class Cutter:
    def __init__(self, port: int) -> None:
        self.port = port
        # Both ways, since `cut_after`.
        self.carried = 0
        self.cuts = 0
        self._limit: int | None = None
        self._lock = Lock()

    def cut_after(self, count: int) -> None:
        with self._lock:
            self.carried, self.cuts, self._limit = 0, 0, count

    def serve(self, listener: socket.socket, target: int) -> None:
        with suppress(OSError):
            while True:
                Thread(target=self._join, args=(listener.accept()[0], target), daemon=True).start()

    def _join(self, near: socket.socket, target: int) -> None:
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", target)) as far:
            back = Thread(target=self._carry, args=(far, near), daemon=True)
            back.start()
            self._carry(near, far)
            back.join()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        buffer = memoryview(bytearray(MB))
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (count := source.recv_into(buffer)) and not self._is_due(count):
                sink.sendall(buffer[:count])
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _is_due(self, count: int) -> bool:
        with self._lock:
            self.carried += count
            if self._limit is None or self.carried < self._limit:
                return False
            self._limit = None
            self.cuts += 1
            return True


@contextmanager
def start_cutter(target: int) -> Iterator[Cutter]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        cutter = Cutter(listener.getsockname()[1])
        Thread(target=cutter.serve, args=(listener, target), daemon=True).start()
        try:
            yield cutter
        finally:
            # Closing alone would not wake the thread that waits in `accept`.
            listener.shutdown(socket.SHUT_RDWR)

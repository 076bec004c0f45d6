"""Real daemons on loopback, and a relay that cuts connections."""

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parents[3]
BINARIES = Path(os.environ.get("TOWLINE_BIN_DIR") or ROOT / "target" / "debug").resolve()
ENVIRONMENT = {
    key: value
    for key, value in os.environ.items()
    if not key.startswith("TOWLINE_") and not key.upper().endswith("_PROXY")
}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(64))


@contextmanager
def running(program, *arguments, under=(), binaries=BINARIES, **environment):
    command = [*under, binaries / program, *arguments, "--log-level=warn", "--shutdown-grace=1s"]
    with subprocess.Popen(command, env=ENVIRONMENT | environment, stdout=subprocess.PIPE) as child:
        try:
            yield child
        finally:
            child.terminate()


class Frontend:
    def __init__(self, ready, state, binaries):
        self.url = ready["url"]
        self.tunnel_port = int(ready["tunnel"].rpartition(":")[2])
        self._state = state
        self._program = binaries / "towline-frontend"

    @classmethod
    @contextmanager
    def start(cls, state, *options, binaries=BINARIES):
        listeners = ["--listen=127.0.0.1:0", "--tunnel-listen=127.0.0.1:0"]
        options = [f"--state-dir={state}", *listeners, "--json", *options]
        settings = {"binaries": binaries, "TOWLINE_SSH_LISTEN": "127.0.0.1:0"}
        with running("towline-frontend", *options, **settings) as child:
            yield cls(json.loads(child.stdout.readline()), state, binaries)

    def token(self, *options):
        command = [self._program, "token", f"--state-dir={self._state}", *options]
        return subprocess.check_output(command, env=ENVIRONMENT, text=True).strip()


def executor(join, workspace, *options, **settings):
    """`settings` are variables, and `under`: a command that executes its arguments."""
    options = f"--workspace={workspace}", *options
    return running("towline-executor", *options, TOWLINE_JOIN=join, **settings)


def at(marks, action):
    """A progress callback that acts on passing each of `marks`, and uses them up."""

    def progress(done, _):
        if marks and done >= marks[0]:
            marks.pop(0)
            action()

    return progress


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


class Relay:
    """Passes TCP on to `url`. With `cut_at` set, it drops the next answer that holds those bytes,
    in the middle of them. The caller notices only once `on_cut` has returned."""

    def __init__(self, url):
        self.target = url
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.cut_at = None
        self.on_cut = lambda: None
        self.cuts = 0
        self.drops_upgrades = False
        # Routes, by their last names, that the frontend is to seem to lack.
        self.hides = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        ends, self._sockets = self._sockets, []
        _hang_up(*ends)
        # A sender that has filled its window is woken only by the reset that closing sends.
        for end in ends:
            end.close()

    def close(self):
        _hang_up(self._listener, *self._sockets)
        for end in [self._listener, *self._sockets]:
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", urlsplit(self.target).port))
                self._sockets += [caller, server]
                for ends in [(caller, server, False), (server, caller, True)]:
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, is_answer):
        with suppress(OSError):
            while data := source.recv(65536):
                if is_answer and self.cut_at and self.cut_at in data:
                    end = data.index(self.cut_at) + len(self.cut_at) // 2
                    self.cut_at = None
                    self.cuts += 1
                    sink.sendall(data[:end])
                    self.on_cut()
                    break
                if self.drops_upgrades and not is_answer:
                    data = data.replace(b"Upgrade: websocket\r\n", b"")
                for name in self.hides:
                    data = data.replace(b"/" + name, b"/no-" + name)
                sink.sendall(data)
        _hang_up(source, sink)


def _hang_up(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)

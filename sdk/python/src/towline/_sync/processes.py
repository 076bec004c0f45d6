# Written by generate.py from _async/processes.py. Edit that file.
"""An instance's processes, which outlive their callers."""

import io
import math
import time
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from itertools import chain

from .._address import segment
from .._commands import Command, Output, ProcessRecord, spec
from .._errors import LOG, ApiError, ConnectionLost, TowlineError
from .._local import Source
from .._models import Json
from .._sse import EventParser
from .attach import follow, send
from .http import Http, Request, SandboxHttp, idempotency
from .retry import SILENCE, RetryPolicy, is_transient

# Shorter than the silence at which load balancers cut a request.
_POLL = 20.0
# What an answer gets on top of that, which covers the frontend's wait for a tunnel.
_SLACK = 15.0
# The answers when a proxy drops the upgrade, or refuses it.
_NO_WEBSOCKETS = ("websocket_required", "unexpected_response")
_STDIN = b"\0"
_INPUT_PIECE = 512 * 1024


class Processes:
    def __init__(self, http: Http, base: str) -> None:
        self._http = http
        self._base = f"{base}/processes"

    def start(
        self,
        command: Command | None = None,
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        pty: tuple[int, int] | None = None,
        idempotency_key: str | None = None,
        timeout: float | None = None,
        user: str | None = None,
    ) -> str:
        """Returns the process's ID. `pty` gives it a terminal of that many columns and rows.

        It is killed after `timeout` seconds, if that is given.
        """
        body = spec(command, cwd, env, user)
        if timeout is not None:
            body["timeout"] = timeout
        if pty is not None:
            body["pty"] = {"cols": pty[0], "rows": pty[1]}
        request = Request("POST", self._base, headers=idempotency(idempotency_key), json=body)
        return str((self._http.json(request))["process_id"])

    def get(self, process_id: str) -> ProcessRecord:
        answer = self._http.json(Request("GET", self._path(process_id)))
        return ProcessRecord.parse(answer["process"])

    def output(self, process_id: str, *, after: int = 0) -> Generator[Output, None, None]:
        """Yields output as it comes, across lost connections. The last has the `returncode`.

        The process waits for a caller who keeps reading. What is lost anyway is in `dropped`.
        """
        with closing(self._follow(process_id, after)) as pages:
            for page in pages:
                if page.dropped:
                    message = "%d bytes of the output of process %s are lost"
                    LOG.warning(message, page.dropped, process_id)
                yield page

    def logs(self, process_id: str, *, after: int = 0) -> Output:
        """The output that is kept so far, without waiting for more."""
        return self._poll(process_id, after, 0)

    def write(self, process_id: str, data: str | bytes) -> None:
        """Returns once its input has taken `data`. It is never sent twice. Text goes as UTF-8."""
        content = memoryview(data.encode() if isinstance(data, str) else data).cast("B")
        starts = range(0, len(content) or 1, _INPUT_PIECE)
        pieces = (content[start : start + _INPUT_PIECE] for start in starts)
        for piece in pieces:
            request = Request("POST", f"{self._path(process_id)}/input")
            request.headers["Content-Type"] = "application/octet-stream"
            request.body = [Source(io.BytesIO(piece), len(piece))]
            frames = (_STDIN + it for it in chain([piece], pieces))
            if not self._send(process_id, request, frames):
                raise TowlineError(f"process {process_id} has exited", "process_exited")

    def close_stdin(self, process_id: str) -> None:
        """Ends its input. A terminal gets Ctrl-D."""
        request = Request("POST", f"{self._path(process_id)}/eof")
        self._send(process_id, request, [{"type": "eof"}])

    def resize(self, process_id: str, cols: int, rows: int) -> None:
        """Sets the size of its terminal, if it has one."""
        size = {"cols": cols, "rows": rows}
        request = Request("POST", f"{self._path(process_id)}/resize", size)
        self._send(process_id, request, [{"type": "resize", **size}])

    def wait(self, process_id: str, *, timeout: float | None = None) -> int:
        """Returns its return code. After `timeout` seconds it raises `TimeoutError`."""
        after, deadline = 0, math.inf if timeout is None else time.monotonic() + timeout
        while True:
            left = max(deadline - time.monotonic(), 0)
            page = self._poll(process_id, after, min(left, _POLL))
            if page.returncode is not None:
                return page.returncode
            if time.monotonic() >= deadline:
                raise TimeoutError(f"process {process_id} is still running after {timeout} s")
            after = page.next

    def signal(self, process_id: str, signal: str | int = "TERM") -> None:
        """Signals its group. `signal` is a name, or a number as Linux has it."""
        query = {"signal": signal if isinstance(signal, str) else int(signal)}
        self._http.json(Request("POST", f"{self._path(process_id)}/signal", query))

    def kill(self, process_id: str) -> None:
        """Kills it and its children, and forgets it and its output."""
        self._http.json(Request("DELETE", self._path(process_id)))

    def list(self) -> list[ProcessRecord]:
        answer = self._http.json(Request("GET", self._base))
        return [ProcessRecord.parse(record) for record in answer["processes"]]

    def _follow(self, process_id: str, after: int) -> Generator[Output, None, None]:
        """Only an attached reader holds a process back, so polling is the last resort."""
        try:
            with closing(follow(self._http, self._path(process_id), after)) as pages:
                for page in pages:
                    after = page.next
                    yield page
            return
        except ApiError as error:
            if error.reason not in _NO_WEBSOCKETS or is_transient(error):
                raise
        while True:
            page = self._poll(process_id, after, _POLL)
            if page.next > after or page.returncode is not None:
                yield page
            if page.returncode is not None:
                return
            after = page.next

    def _send(self, process_id: str, request: Request, messages: Iterable[bytes | Json]) -> bool:
        """Whether the process ran for long enough. Older daemons get `messages` on a WebSocket."""
        try:
            self._http.json(request)
            return True
        except ApiError as error:
            if error.reason in ("input_closed", "no_terminal"):
                return (self.get(process_id)).returncode is None
            if error.reason not in ("executor_too_old", "route_not_found"):
                raise
        # On the WebSocket, an earlier exit looks the same as one that the last message causes.
        if (self.get(process_id)).returncode is not None:
            return False
        return send(self._http, self._path(process_id), messages)

    def _poll(self, process_id: str, after: int, wait: float) -> Output:
        path, query = f"{self._path(process_id)}/output", {"after": str(after), "wait": f"{wait:f}"}
        request = Request("GET", path, query, min_timeout=wait + _SLACK)
        retry = RetryPolicy(self._http.resume_timeout)
        while True:
            try:
                return Output.parse(self._http.json(request))
            except TowlineError as error:
                retry.wait_or_raise(error)

    def _path(self, process_id: str) -> str:
        return f"{self._base}/{segment(process_id)}"


def streamed(http: SandboxHttp, request: Request) -> Generator[Output, None, None]:
    """The output of the command that `request` runs, which ends with its connection."""
    http.require_checks("exec_stream")
    request.headers["Accept"], request.min_timeout = "text/event-stream", SILENCE
    nothing = {"stdout": "", "stderr": "", "next": 0, "dropped": 0, "returncode": None}
    with http.open(request) as response:
        parser = EventParser()
        for chunk in response.iter_bytes():
            for event in parser.feed(chunk):
                if event["type"] in ("stdout", "stderr"):
                    yield Output.parse(nothing | {event["type"]: event["data"]})
                elif event["type"] == "error":
                    raise ApiError(event["message"], event["reason"], event["code"])
                elif event["type"] == "exit":
                    yield Output.parse(nothing | event)
                    return
    raise ConnectionLost("the command's output ended early", "connection_lost")

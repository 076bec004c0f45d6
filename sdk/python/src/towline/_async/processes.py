"""An instance's processes, which outlive their callers."""

import io
import math
import time
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from itertools import chain

from .._address import segment
from .._commands import Command, Output, ProcessRecord, spec
from .._errors import LOG, ApiError, ConnectionLost, TowlineError
from .._local import Source
from .._models import Json
from .._sse import EventParser
from .attach import follow, send
from .http import AsyncHttp, AsyncSandboxHttp, Request, idempotency
from .retry import SILENCE, AsyncRetryPolicy, is_transient

# Shorter than the silence at which load balancers cut a request.
_POLL = 20.0
# What an answer gets on top of that, which covers the frontend's wait for a tunnel.
_SLACK = 15.0
# The answers when a proxy drops the upgrade, or refuses it.
_NO_WEBSOCKETS = ("websocket_required", "unexpected_response")
_STDIN = b"\0"
_INPUT_PIECE = 512 * 1024


class AsyncProcesses:
    def __init__(self, http: AsyncHttp, base: str) -> None:
        self._http = http
        self._base = f"{base}/processes"

    async def start(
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
        return str((await self._http.json(request))["process_id"])

    async def get(self, process_id: str) -> ProcessRecord:
        answer = await self._http.json(Request("GET", self._path(process_id)))
        return ProcessRecord.parse(answer["process"])

    async def output(self, process_id: str, *, after: int = 0) -> AsyncGenerator[Output, None]:
        """Yields output as it comes, across lost connections. The last has the `returncode`.

        The process waits for a caller who keeps reading. What is lost anyway is in `dropped`.
        """
        async with aclosing(self._follow(process_id, after)) as pages:
            async for page in pages:
                if page.dropped:
                    message = "%d bytes of the output of process %s are lost"
                    LOG.warning(message, page.dropped, process_id)
                yield page

    async def logs(self, process_id: str, *, after: int = 0) -> Output:
        """The output that is kept so far, without waiting for more."""
        return await self._poll(process_id, after, 0)

    async def write(self, process_id: str, data: str | bytes) -> None:
        """Returns once its input has taken `data`. It is never sent twice. Text goes as UTF-8."""
        content = memoryview(data.encode() if isinstance(data, str) else data).cast("B")
        starts = range(0, len(content) or 1, _INPUT_PIECE)
        pieces = (content[start : start + _INPUT_PIECE] for start in starts)
        for piece in pieces:
            request = Request("POST", f"{self._path(process_id)}/input")
            request.headers["Content-Type"] = "application/octet-stream"
            request.body = [Source(io.BytesIO(piece), len(piece))]
            frames = (_STDIN + it for it in chain([piece], pieces))
            if not await self._send(process_id, request, frames):
                raise TowlineError(f"process {process_id} has exited", "process_exited")

    async def close_stdin(self, process_id: str) -> None:
        """Ends its input. A terminal gets Ctrl-D."""
        request = Request("POST", f"{self._path(process_id)}/eof")
        await self._send(process_id, request, [{"type": "eof"}])

    async def resize(self, process_id: str, cols: int, rows: int) -> None:
        """Sets the size of its terminal, if it has one."""
        size = {"cols": cols, "rows": rows}
        request = Request("POST", f"{self._path(process_id)}/resize", size)
        await self._send(process_id, request, [{"type": "resize", **size}])

    async def wait(self, process_id: str, *, timeout: float | None = None) -> int:
        """Returns its return code. After `timeout` seconds it raises `TimeoutError`."""
        after, deadline = 0, math.inf if timeout is None else time.monotonic() + timeout
        while True:
            left = max(deadline - time.monotonic(), 0)
            page = await self._poll(process_id, after, min(left, _POLL))
            if page.returncode is not None:
                return page.returncode
            if time.monotonic() >= deadline:
                raise TimeoutError(f"process {process_id} is still running after {timeout} s")
            after = page.next

    async def signal(self, process_id: str, signal: str | int = "TERM") -> None:
        """Signals its group. `signal` is a name, or a number as Linux has it."""
        query = {"signal": signal if isinstance(signal, str) else int(signal)}
        await self._http.json(Request("POST", f"{self._path(process_id)}/signal", query))

    async def kill(self, process_id: str) -> None:
        """Kills it and its children, and forgets it and its output."""
        await self._http.json(Request("DELETE", self._path(process_id)))

    async def list(self) -> list[ProcessRecord]:
        answer = await self._http.json(Request("GET", self._base))
        return [ProcessRecord.parse(record) for record in answer["processes"]]

    async def _follow(self, process_id: str, after: int) -> AsyncGenerator[Output, None]:
        """Only an attached reader holds a process back, so polling is the last resort."""
        try:
            async with aclosing(follow(self._http, self._path(process_id), after)) as pages:
                async for page in pages:
                    after = page.next
                    yield page
            return
        except ApiError as error:
            if error.reason not in _NO_WEBSOCKETS or is_transient(error):
                raise
        while True:
            page = await self._poll(process_id, after, _POLL)
            if page.next > after or page.returncode is not None:
                yield page
            if page.returncode is not None:
                return
            after = page.next

    async def _send(
        self, process_id: str, request: Request, messages: Iterable[bytes | Json]
    ) -> bool:
        """Whether the process ran for long enough. Older daemons get `messages` on a WebSocket."""
        try:
            await self._http.json(request)
            return True
        except ApiError as error:
            if error.reason in ("input_closed", "no_terminal"):
                return (await self.get(process_id)).returncode is None
            if error.reason not in ("executor_too_old", "route_not_found"):
                raise
        # On the WebSocket, an earlier exit looks the same as one that the last message causes.
        if (await self.get(process_id)).returncode is not None:
            return False
        return await send(self._http, self._path(process_id), messages)

    async def _poll(self, process_id: str, after: int, wait: float) -> Output:
        path, query = f"{self._path(process_id)}/output", {"after": str(after), "wait": f"{wait:f}"}
        request = Request("GET", path, query, min_timeout=wait + _SLACK)
        retry = AsyncRetryPolicy(self._http.resume_timeout)
        while True:
            try:
                return Output.parse(await self._http.json(request))
            except TowlineError as error:
                await retry.wait_or_raise(error)

    def _path(self, process_id: str) -> str:
        return f"{self._base}/{segment(process_id)}"


async def streamed(http: AsyncSandboxHttp, request: Request) -> AsyncGenerator[Output, None]:
    """The output of the command that `request` runs, which ends with its connection."""
    await http.require_checks("exec_stream")
    request.headers["Accept"], request.min_timeout = "text/event-stream", SILENCE
    nothing = {"stdout": "", "stderr": "", "next": 0, "dropped": 0, "returncode": None}
    async with http.open(request) as response:
        parser = EventParser()
        async for chunk in response.aiter_bytes():
            for event in parser.feed(chunk):
                if event["type"] in ("stdout", "stderr"):
                    yield Output.parse(nothing | {event["type"]: event["data"]})
                elif event["type"] == "error":
                    raise ApiError(event["message"], event["reason"], event["code"])
                elif event["type"] == "exit":
                    yield Output.parse(nothing | event)
                    return
    raise ConnectionLost("the command's output ended early", "connection_lost")

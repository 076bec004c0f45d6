"""An instance's processes, which outlive their callers."""

import math
import time
from collections.abc import AsyncGenerator, Mapping

from .._address import segment
from .._commands import Command, Output, ProcessRecord, spec
from .._errors import TowlineError
from .http import AsyncHttp, Request, idempotency
from .patience import AsyncPatience

# Shorter than the silence at which load balancers cut a request.
_POLL = 20.0
# What an answer gets on top of that, which covers the frontend's wait for a tunnel.
_SLACK = 15.0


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
    ) -> str:
        """Returns the process's ID. `pty` gives it a terminal of that many columns and rows."""
        body = spec(command, cwd, env)
        if pty is not None:
            body["pty"] = {"cols": pty[0], "rows": pty[1]}
        request = Request("POST", self._base, headers=idempotency(idempotency_key), json=body)
        return str((await self._http.json(request))["process_id"])

    async def get(self, process_id: str) -> ProcessRecord:
        answer = await self._http.json(Request("GET", self._path(process_id)))
        return ProcessRecord.parse(answer["process"])

    async def output(self, process_id: str, *, after: int = 0) -> AsyncGenerator[Output, None]:
        """Yields output as it comes, across lost connections. The last has the `returncode`."""
        while True:
            page = await self._poll(process_id, after, _POLL)
            if page.next > after or page.returncode is not None:
                yield page
            if page.returncode is not None:
                return
            after = page.next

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

    async def _poll(self, process_id: str, after: int, wait: float) -> Output:
        path, query = f"{self._path(process_id)}/output", {"after": str(after), "wait": f"{wait:f}"}
        request = Request("GET", path, query, min_timeout=wait + _SLACK)
        patience = AsyncPatience(self._http.resume_timeout)
        while True:
            try:
                return Output.parse(await self._http.json(request))
            except TowlineError as error:
                await patience.bear(error)

    def _path(self, process_id: str) -> str:
        return f"{self._base}/{segment(process_id)}"

"""One sandbox: its record, its agent, and the way to its files, sessions, processes and ports."""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import ExitStack, aclosing, asynccontextmanager
from dataclasses import asdict
from time import monotonic
from types import EllipsisType
from typing import overload

from .._attachments import Attachment, Form
from .._commands import Command, Completed, Output, spec
from .._errors import ApiError, TowlineError
from .._launch import Snapshot, Stats
from .._models import Event, Gateway, Info, InstanceRecord, Reply
from .._runtime import async_shielded, async_sleep
from .events import AsyncFollower, as_asked, output_options
from .files import AsyncFiles
from .http import LAUNCHER_TIMEOUT, AsyncHttp, AsyncSandboxHttp, Request, idempotency
from .ports import AsyncPorts, AsyncPreviews
from .processes import AsyncProcesses, streamed
from .retry import AsyncRetryPolicy
from .sessions import AsyncSessions

# The server's default, and what an answer gets beyond it for a tunnel to come back.
_EXEC_TIMEOUT, _EXEC_SLACK = 300.0, 60.0
# Between two looks at an instance that is not running yet.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 1.0


class AsyncInstance:
    def __init__(
        self, http: AsyncHttp, instance_id: str, record: InstanceRecord | None = None
    ) -> None:
        self._http = http
        self._base = f"/api/agent/{instance_id}"
        self._sandbox = AsyncSandboxHttp(http, self._base)
        self.id = instance_id
        self.files = AsyncFiles(self._sandbox, self._base)
        self.ports = AsyncPorts(self._sandbox, self._base)
        self.previews = AsyncPreviews(self._sandbox, self._base)
        self.processes = AsyncProcesses(self._sandbox, self._base)
        self.sessions = AsyncSessions(self._sandbox, self._base)
        if record is not None:
            self._note(record)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def input(
        self,
        prompt: str,
        *,
        images: Iterable[Attachment] | None = None,
        files: Iterable[Attachment] | None = None,
        session_id: str | None = None,
        idempotency_key: str | None = None,
        history: bool = True,
        changes: bool = False,
    ) -> Reply:
        """Runs one turn, however long it takes. The agent's questions are declined.

        With `history=False` the reply has no `messages`, which a long session is slow to send.
        With `changes=True` it lists the workspace's files that the turn changed.
        """
        async with self._input(
            prompt, images, files, session_id, idempotency_key, changes
        ) as request:
            request.patient, request.optional = True, output_options(history)
            return Reply.parse(as_asked(await self._sandbox.json(request), history))

    async def stream(
        self,
        prompt: str,
        *,
        images: Iterable[Attachment] | None = None,
        files: Iterable[Attachment] | None = None,
        session_id: str | None = None,
        idempotency_key: str | None = None,
        history: bool = True,
        changes: bool = False,
    ) -> AsyncGenerator[Event, None]:
        """Runs one turn and yields its events, each once, across lost connections.

        The last one has the `reply`; a turn that fails raises. Leaving early does not cancel it.
        """
        async with self._input(
            prompt, images, files, session_id, idempotency_key, changes
        ) as request:
            follower = AsyncFollower(self._sandbox, self._base, history)
            async with aclosing(follower.start(request, prompt)) as events:
                async for event in events:
                    yield event

    @overload
    async def start(self) -> InstanceRecord: ...

    @overload
    async def start(
        self,
        prompt: str,
        *,
        images: Iterable[Attachment] | None = None,
        files: Iterable[Attachment] | None = None,
        session_id: str | None = None,
        idempotency_key: str | None = None,
        changes: bool = False,
    ) -> str: ...

    async def start(
        self,
        prompt: str | EllipsisType = ...,
        *,
        images: Iterable[Attachment] | None = None,
        files: Iterable[Attachment] | None = None,
        session_id: str | None = None,
        idempotency_key: str | None = None,
        changes: bool = False,
    ) -> InstanceRecord | str:
        """With no arguments, starts a stopped or failed sandbox and returns once it runs.

        With a prompt, starts a turn and returns its session's ID without waiting.
        """
        if isinstance(prompt, EllipsisType):
            options = images, files, session_id, idempotency_key
            if changes or any(option is not None for option in options):
                raise TypeError("a turn needs a prompt, and starting the sandbox takes no options")
            return await self._change_status("start")
        async with self._input(
            prompt, images, files, session_id, idempotency_key, changes
        ) as request:
            request.headers["Prefer"] = "respond-async"
            return str((await self._sandbox.json(request))["session_id"])

    async def stop(self) -> InstanceRecord:
        """Stops a launched sandbox and keeps its files. Only `start` brings it back."""
        return await self._change_status("stop")

    async def snapshot(self, name: str | None = None) -> Snapshot:
        """Saves its files and settings for `create(snapshot=)`. It goes on running."""
        path, body = f"{self._base}/snapshots", {"name": name}
        request = Request("POST", path, json=body, min_timeout=LAUNCHER_TIMEOUT)
        return Snapshot.parse(await self._http.json(request))

    async def answer(self, question: Event, answer: object) -> None:
        """Answers an `ask_user` event with any JSON value."""
        await self.sessions.answer(question.session_id, answer, request_id=question.id)

    async def exec(
        self,
        command: Command,
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | None = None,
        timeout: float = _EXEC_TIMEOUT,
        max_output: int | None = None,
        user: str | None = None,
    ) -> Completed:
        """Runs a shell command or a list of arguments. Its failure or timeout does not raise."""
        body = spec(command, cwd, env, user)
        body |= {"stdin": stdin, "timeout": timeout, "max_output": max_output}
        request = Request(
            "POST", f"{self._base}/exec", json=body, min_timeout=timeout + _EXEC_SLACK
        )
        return Completed.parse(await self._sandbox.json(request))

    async def exec_stream(
        self,
        command: Command,
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | None = None,
        timeout: float = _EXEC_TIMEOUT,
        user: str | None = None,
    ) -> AsyncGenerator[Output, None]:
        """Runs a command and yields its output as it comes. The last has the `returncode`.

        It is killed after `timeout` seconds, and when the generator is closed.
        """
        body = spec(command, cwd, env, user) | {"stdin": stdin, "timeout": timeout}
        request = Request("POST", f"{self._base}/exec", json=body)
        async with aclosing(streamed(self._sandbox, request)) as pages:
            async for page in pages:
                yield page

    async def info(self) -> Info:
        """What the executor says of itself."""
        return Info.parse(await self._sandbox.json(Request("GET", f"{self._base}/info")))

    async def stats(self) -> Stats:
        """Its use of CPU, memory and disk. Asking is not activity, and does not wake it."""
        return Stats.parse(await self._http.json(Request("GET", f"{self._base}/stats")))

    async def record(self) -> InstanceRecord:
        """What the frontend knows of it now."""
        answer = await self._http.json(Request("GET", self._base))
        return self._note(InstanceRecord.parse(answer["instance"]))

    async def wait_until_running(self, timeout: float | None = None) -> None:
        """Raises with the cause if the instance fails or is stopped, or after `timeout` seconds."""
        began, limit = monotonic(), math.inf if timeout is None else timeout
        while True:
            left = limit - (monotonic() - began)
            record = await self._persist(Request("GET", self._base), left)
            if record.status == "running":
                return
            cause = f": {record.status_reason}" if record.status_reason else ""
            message, waited = f"instance {self.id} is {record.status}{cause}", monotonic() - began
            if record.status in ("failed", "stopped"):
                raise ApiError(message, f"instance_{record.status}")
            if waited >= limit:
                raise TowlineError(message, "not_running")
            # So the pauses add at most a tenth to the wait.
            await async_sleep(min(max(waited / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    async def renew(self, ttl: int) -> None:
        """Moves its deletion to `ttl` seconds from now."""
        await self._http.json(Request("POST", f"{self._base}/renew", {"ttl": ttl}))

    async def set_gateway(self, gateway: Gateway) -> Gateway:
        """Replaces what it may reach, at once. `Gateway()` takes everything away."""
        request = Request("PUT", f"{self._base}/gateway", json=asdict(gateway))
        return Gateway.parse((await self._http.json(request))["gateway"])

    async def rotate(self) -> str:
        """Returns a new join string. The old one and its tunnel stop working."""
        return str((await self._http.json(Request("POST", f"{self._base}/rotate")))["join"])

    async def delete(self) -> None:
        await self._http.json(Request("DELETE", self._base))

    async def _change_status(self, verb: str) -> InstanceRecord:
        request = Request("POST", f"{self._base}/{verb}", min_timeout=LAUNCHER_TIMEOUT)
        deadline = monotonic() + LAUNCHER_TIMEOUT
        while True:
            try:
                return await self._persist(request)
            except ApiError as error:
                # It is still under way, and asking again waits for the same change.
                if error.reason != "launcher_timeout" or monotonic() >= deadline:
                    raise
            await async_sleep(_LONGEST_PAUSE)

    async def _persist(self, request: Request, limit: float = math.inf) -> InstanceRecord:
        """Sends a request that is safe to repeat until it answers with the record."""
        retry = AsyncRetryPolicy(min(self._http.resume_timeout, limit))
        while True:
            try:
                answer = await self._http.json(request)
                return self._note(InstanceRecord.parse(answer["instance"]))
            except TowlineError as error:
                await retry.wait_or_raise(error)

    def _note(self, record: InstanceRecord) -> InstanceRecord:
        self._sandbox.has_idle_stop = record.idle_stop is not None
        return record

    @asynccontextmanager
    async def _input(
        self,
        prompt: str,
        images: Iterable[Attachment] | None,
        files: Iterable[Attachment] | None,
        session_id: str | None,
        idempotency_key: str | None,
        changes: bool,
    ) -> AsyncIterator[Request]:
        request = Request("POST", f"{self._base}/input", headers=idempotency(idempotency_key))
        if changes:
            await self._sandbox.require_checks("changes")
            request.query = {"changes": True}
        with ExitStack() as cleanup:
            if images or files:
                form = Form(cleanup)
                form.text("prompt", prompt)
                if session_id is not None:
                    form.text("session_id", session_id)
                form.attach("file", files or ())
                form.attach("image", images or ())
                request.headers["Content-Type"] = form.content_type
                request.body = form.finish()
            else:
                request.json = {"prompt": prompt, "session": {"session_id": session_id}}
            yield request


class AsyncCreatedInstance(AsyncInstance):
    """A new instance, with its `join` string. A `with` block deletes it at the end."""

    def __init__(self, http: AsyncHttp, instance_id: str, join: str) -> None:
        super().__init__(http, instance_id)
        self.join = join

    async def rotate(self) -> str:
        self.join = await super().rotate()
        return self.join

    async def __aenter__(self) -> "AsyncCreatedInstance":
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await async_shielded(self.delete)
        except ApiError as error:
            if error.reason != "instance_not_found":
                raise

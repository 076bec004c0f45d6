"""One sandbox: its record, its agent, and the way to its files, sessions, processes and ports."""

from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from contextlib import ExitStack, aclosing, contextmanager
from time import monotonic

from .._attachments import Attachment, Form
from .._commands import Command, Completed, spec
from .._errors import ApiError, TowlineError
from .._models import Event, Info, InstanceRecord, Reply
from .._runtime import async_shielded, async_sleep
from .events import AsyncFollower, as_asked, output_options
from .files import AsyncFiles
from .http import AsyncHttp, Request, idempotency
from .ports import AsyncPorts, AsyncPreviews
from .processes import AsyncProcesses
from .sessions import AsyncSessions

# The server's default, and what an answer gets beyond it for a tunnel to come back.
_EXEC_TIMEOUT, _EXEC_SLACK = 300.0, 60.0


class AsyncInstance:
    def __init__(self, http: AsyncHttp, instance_id: str) -> None:
        self._http = http
        self._base = f"/api/agent/{instance_id}"
        self.id = instance_id
        self.files = AsyncFiles(http, self._base)
        self.ports = AsyncPorts(http, self._base)
        self.previews = AsyncPreviews(http, self._base)
        self.processes = AsyncProcesses(http, self._base)
        self.sessions = AsyncSessions(http, self._base)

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
    ) -> Reply:
        """Runs one turn, however long it takes. The agent's questions are declined.

        With `history=False` the reply has no `messages`, which a long session is slow to send.
        """
        with self._input(prompt, images, files, session_id, idempotency_key) as request:
            request.patient, request.optional = True, output_options(history)
            return Reply.parse(as_asked(await self._http.json(request), history))

    async def stream(
        self,
        prompt: str,
        *,
        images: Iterable[Attachment] | None = None,
        files: Iterable[Attachment] | None = None,
        session_id: str | None = None,
        idempotency_key: str | None = None,
        history: bool = True,
    ) -> AsyncGenerator[Event, None]:
        """Runs one turn and yields its events, each once, across lost connections.

        The last one has the `reply`; a turn that fails raises. Leaving early does not cancel it.
        """
        with self._input(prompt, images, files, session_id, idempotency_key) as request:
            follower = AsyncFollower(self._http, self._base, history)
            async with aclosing(follower.start(request, prompt)) as events:
                async for event in events:
                    yield event

    async def start(
        self,
        prompt: str,
        *,
        images: Iterable[Attachment] | None = None,
        files: Iterable[Attachment] | None = None,
        session_id: str | None = None,
        idempotency_key: str | None = None,
    ) -> str:
        """Starts a turn and returns its session's ID without waiting."""
        with self._input(prompt, images, files, session_id, idempotency_key) as request:
            request.headers["Prefer"] = "respond-async"
            return str((await self._http.json(request))["session_id"])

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
    ) -> Completed:
        """Runs a shell command or a list of arguments. Its failure or timeout does not raise."""
        body = spec(command, cwd, env)
        body |= {"stdin": stdin, "timeout": timeout, "max_output": max_output}
        request = Request(
            "POST", f"{self._base}/exec", json=body, min_timeout=timeout + _EXEC_SLACK
        )
        return Completed.parse(await self._http.json(request))

    async def info(self) -> Info:
        """What the executor says of itself."""
        return Info.parse(await self._http.json(Request("GET", f"{self._base}/info")))

    async def record(self) -> InstanceRecord:
        """What the frontend knows of it now."""
        answer = await self._http.json(Request("GET", self._base))
        return InstanceRecord.parse(answer["instance"])

    async def wait_until_running(self, timeout: float | None = None) -> None:
        """Raises with the cause if the instance fails, or after `timeout` seconds."""
        began, pause = monotonic(), 0.05
        while (record := await self.record()).status != "running":
            message = f"instance {self.id} is {record.status}: {record.status_reason}"
            if record.status == "failed":
                raise ApiError(message, "instance_failed")
            if timeout is not None and monotonic() - began >= timeout:
                raise TowlineError(message, "not_running")
            await async_sleep(pause)
            pause = min(pause * 1.25, 1)

    async def renew(self, ttl: int) -> None:
        """Moves its deletion to `ttl` seconds from now."""
        await self._http.json(Request("POST", f"{self._base}/renew", {"ttl": ttl}))

    async def rotate(self) -> str:
        """Returns a new join string. The old one and its tunnel stop working."""
        return str((await self._http.json(Request("POST", f"{self._base}/rotate")))["join"])

    async def delete(self) -> None:
        await self._http.json(Request("DELETE", self._base))

    @contextmanager
    def _input(
        self,
        prompt: str,
        images: Iterable[Attachment] | None,
        files: Iterable[Attachment] | None,
        session_id: str | None,
        idempotency_key: str | None,
    ) -> Iterator[Request]:
        request = Request("POST", f"{self._base}/input", headers=idempotency(idempotency_key))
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

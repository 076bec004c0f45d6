# Written by generate.py from _async/instance.py. Edit that file.
"""One sandbox: its record, its agent, and the way to its files, sessions, processes and ports."""

import math
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from time import monotonic
from types import EllipsisType
from typing import overload

from .._attachments import Attachment, Form
from .._commands import Command, Completed, Output, spec
from .._errors import ApiError, TowlineError
from .._launch import Snapshot, Stats
from .._models import Event, Gateway, Info, InstanceRecord, Reply
from .._runtime import sync_shielded, sync_sleep
from .events import Follower, as_asked, output_options
from .files import Files
from .http import LAUNCHER_TIMEOUT, Http, Request, SandboxHttp, idempotency
from .ports import Ports, Previews
from .processes import Processes, streamed
from .retry import RetryPolicy
from .sessions import Sessions

# The server's default, and what an answer gets beyond it for a tunnel to come back.
_EXEC_TIMEOUT, _EXEC_SLACK = 300.0, 60.0
# Between two looks at an instance that is not running yet.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 1.0


class Instance:
    def __init__(self, http: Http, instance_id: str, record: InstanceRecord | None = None) -> None:
        self._http = http
        self._base = f"/api/agent/{instance_id}"
        self._sandbox = SandboxHttp(http, self._base)
        self.id = instance_id
        self.files = Files(self._sandbox, self._base)
        self.ports = Ports(self._sandbox, self._base)
        self.previews = Previews(self._sandbox, self._base)
        self.processes = Processes(self._sandbox, self._base)
        self.sessions = Sessions(self._sandbox, self._base)
        if record is not None:
            self._note(record)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def input(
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
        with self._input(prompt, images, files, session_id, idempotency_key, changes) as request:
            request.patient, request.optional = True, output_options(history)
            return Reply.parse(as_asked(self._sandbox.json(request), history))

    def stream(
        self,
        prompt: str,
        *,
        images: Iterable[Attachment] | None = None,
        files: Iterable[Attachment] | None = None,
        session_id: str | None = None,
        idempotency_key: str | None = None,
        history: bool = True,
        changes: bool = False,
    ) -> Generator[Event, None, None]:
        """Runs one turn and yields its events, each once, across lost connections.

        The last one has the `reply`; a turn that fails raises. Leaving early does not cancel it.
        """
        with self._input(prompt, images, files, session_id, idempotency_key, changes) as request:
            follower = Follower(self._sandbox, self._base, history)
            with closing(follower.start(request, prompt)) as events:
                yield from events

    @overload
    def start(self) -> InstanceRecord: ...

    @overload
    def start(
        self,
        prompt: str,
        *,
        images: Iterable[Attachment] | None = None,
        files: Iterable[Attachment] | None = None,
        session_id: str | None = None,
        idempotency_key: str | None = None,
        changes: bool = False,
    ) -> str: ...

    def start(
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
            return self._change_status("start")
        with self._input(prompt, images, files, session_id, idempotency_key, changes) as request:
            request.headers["Prefer"] = "respond-async"
            return str((self._sandbox.json(request))["session_id"])

    def stop(self) -> InstanceRecord:
        """Stops a launched sandbox and keeps its files. Only `start` brings it back."""
        return self._change_status("stop")

    def snapshot(self, name: str | None = None) -> Snapshot:
        """Saves its files and settings for `create(snapshot=)`. It goes on running."""
        path, body = f"{self._base}/snapshots", {"name": name}
        request = Request("POST", path, json=body, min_timeout=LAUNCHER_TIMEOUT)
        return Snapshot.parse(self._http.json(request))

    def answer(self, question: Event, answer: object) -> None:
        """Answers an `ask_user` event with any JSON value."""
        self.sessions.answer(question.session_id, answer, request_id=question.id)

    def exec(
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
        return Completed.parse(self._sandbox.json(request))

    def exec_stream(
        self,
        command: Command,
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | None = None,
        timeout: float = _EXEC_TIMEOUT,
        user: str | None = None,
    ) -> Generator[Output, None, None]:
        """Runs a command and yields its output as it comes. The last has the `returncode`.

        It is killed after `timeout` seconds, and when the generator is closed.
        """
        body = spec(command, cwd, env, user) | {"stdin": stdin, "timeout": timeout}
        request = Request("POST", f"{self._base}/exec", json=body)
        with closing(streamed(self._sandbox, request)) as pages:
            yield from pages

    def info(self) -> Info:
        """What the executor says of itself."""
        return Info.parse(self._sandbox.json(Request("GET", f"{self._base}/info")))

    def stats(self) -> Stats:
        """Its use of CPU, memory and disk. Asking is not activity, and does not wake it."""
        return Stats.parse(self._http.json(Request("GET", f"{self._base}/stats")))

    def record(self) -> InstanceRecord:
        """What the frontend knows of it now."""
        answer = self._http.json(Request("GET", self._base))
        return self._note(InstanceRecord.parse(answer["instance"]))

    def wait_until_running(self, timeout: float | None = None) -> None:
        """Raises with the cause if the instance fails or is stopped, or after `timeout` seconds."""
        began, limit = monotonic(), math.inf if timeout is None else timeout
        while True:
            left = limit - (monotonic() - began)
            record = self._persist(Request("GET", self._base), left)
            if record.status == "running":
                return
            cause = f": {record.status_reason}" if record.status_reason else ""
            message, waited = f"instance {self.id} is {record.status}{cause}", monotonic() - began
            if record.status in ("failed", "stopped"):
                raise ApiError(message, f"instance_{record.status}")
            if waited >= limit:
                raise TowlineError(message, "not_running")
            # So the pauses add at most a tenth to the wait.
            sync_sleep(min(max(waited / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    def renew(self, ttl: int) -> None:
        """Moves its deletion to `ttl` seconds from now."""
        self._http.json(Request("POST", f"{self._base}/renew", {"ttl": ttl}))

    def set_gateway(self, gateway: Gateway) -> Gateway:
        """Replaces what it may reach, at once. `Gateway()` takes everything away."""
        request = Request("PUT", f"{self._base}/gateway", json=asdict(gateway))
        return Gateway.parse((self._http.json(request))["gateway"])

    def rotate(self) -> str:
        """Returns a new join string. The old one and its tunnel stop working."""
        return str((self._http.json(Request("POST", f"{self._base}/rotate")))["join"])

    def delete(self) -> None:
        self._http.json(Request("DELETE", self._base))

    def _change_status(self, verb: str) -> InstanceRecord:
        request = Request("POST", f"{self._base}/{verb}", min_timeout=LAUNCHER_TIMEOUT)
        deadline = monotonic() + LAUNCHER_TIMEOUT
        while True:
            try:
                return self._persist(request)
            except ApiError as error:
                # It is still under way, and asking again waits for the same change.
                if error.reason != "launcher_timeout" or monotonic() >= deadline:
                    raise
            sync_sleep(_LONGEST_PAUSE)

    def _persist(self, request: Request, limit: float = math.inf) -> InstanceRecord:
        """Sends a request that is safe to repeat until it answers with the record."""
        retry = RetryPolicy(min(self._http.resume_timeout, limit))
        while True:
            try:
                answer = self._http.json(request)
                return self._note(InstanceRecord.parse(answer["instance"]))
            except TowlineError as error:
                retry.wait_or_raise(error)

    def _note(self, record: InstanceRecord) -> InstanceRecord:
        self._sandbox.has_idle_stop = record.idle_stop is not None
        return record

    @contextmanager
    def _input(
        self,
        prompt: str,
        images: Iterable[Attachment] | None,
        files: Iterable[Attachment] | None,
        session_id: str | None,
        idempotency_key: str | None,
        changes: bool,
    ) -> Iterator[Request]:
        request = Request("POST", f"{self._base}/input", headers=idempotency(idempotency_key))
        if changes:
            self._sandbox.require_checks("changes")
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


class CreatedInstance(Instance):
    """A new instance, with its `join` string. A `with` block deletes it at the end."""

    def __init__(self, http: Http, instance_id: str, join: str) -> None:
        super().__init__(http, instance_id)
        self.join = join

    def rotate(self) -> str:
        self.join = super().rotate()
        return self.join

    def __enter__(self) -> "CreatedInstance":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            sync_shielded(self.delete)
        except ApiError as error:
            if error.reason != "instance_not_found":
                raise

"""Following one turn's events to their end, over as many connections as that takes."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from time import monotonic

from .._address import segment
from .._errors import ApiError, ConnectionLost, TowlineError, from_response, session_of
from .._models import Event, Json
from .._sse import EventParser
from .http import AsyncHttp, Request
from .retry import SILENCE, AsyncRetryPolicy

# A stream that stayed open for this many seconds was working, even if the agent said nothing.
_STEADY = 1.0


class AsyncFollower:
    def __init__(self, http: AsyncHttp, base: str, history: bool) -> None:
        self._http = http
        self._base = base
        self._history = history
        self._session_id = ""
        self._last_id: str | None = None
        self._has_opened = False
        # Whether `_last_id` is known to be the ID that this turn's next event follows.
        self._knows_turn = False
        self._prompt: str | None = None
        self._ended = False
        self._retry = AsyncRetryPolicy(http.resume_timeout)

    def start(self, request: Request, prompt: str) -> AsyncGenerator[Event, None]:
        """The events of the turn that `request` starts. It is never sent twice."""
        self._prompt = prompt
        return self._follow(request)

    def join(self, session_id: str, after: str | None) -> AsyncGenerator[Event, None]:
        """The events of a session's latest turn."""
        self._session_id, self._last_id = session_id, after
        return self._follow(self._resumption())

    async def _follow(self, request: Request) -> AsyncGenerator[Event, None]:
        status = "running"
        while True:
            try:
                async with aclosing(self._read(request)) as events:
                    async for event in events:
                        yield event
                if self._ended or status == "done":
                    return
                if status != "running":
                    self._ended = True
                    raise ApiError(f"the turn ended as {status}", f"turn_{status}")
                # The turn may be over with nothing left to send. It may also have ended just now,
                # so its events are read once more before the status is believed.
                status = (await self._http.json(Request("GET", self._session())))["status"]
                raise ConnectionLost("the events ended early", "connection_lost")
            except TowlineError as error:
                error.session_id = self._session_id or error.session_id
                if self._ended or not self._session_id:
                    raise
                await self._retry.wait_or_raise(error)
            request = self._resumption()

    async def _read(self, request: Request) -> AsyncGenerator[Event, None]:
        request.headers["Accept"] = "text/event-stream"
        request.min_timeout = SILENCE
        request.optional = output_options(self._history)
        async with self._http.open(request) as response:
            if not response.headers.get("content-type", "").startswith("text/event-stream"):
                await response.aread()
                raise from_response(response)
            if not self._knows_turn:
                await self._identify_turn(response.headers.get("x-resume-after"))
            self._session_id = self._session_id or session_of(response)
            parser, opened = EventParser(), monotonic()
            notices: list[Json] = []
            try:
                async for chunk in response.aiter_bytes():
                    self._retry.reset()
                    for data in parser.feed(chunk):
                        # Only the event after it tells which turn a notice is about.
                        if data["type"] == "dropped":
                            notices.append(data)
                            continue
                        self._check_number(data, sum(notice["count"] for notice in notices))
                        while notices:
                            yield self._accept(notices.pop(0))
                        yield self._accept(data)
                        if self._ended:
                            return
            finally:
                if monotonic() - opened >= _STEADY:
                    self._retry.reset()

    def _accept(self, data: Json) -> Event:
        self._session_id = data.get("session_id") or self._session_id
        self._last_id, self._knows_turn = data.get("id", self._last_id), True
        self._ended = data["type"] in ("OUTPUT", "ERROR")
        if data["type"] == "ERROR":
            raise ApiError(data["message"], data["reason"], data["code"])
        if data["type"] == "OUTPUT":
            data = as_asked(data, self._history)
        return Event(data["type"], data.get("id"), self._session_id, data)

    def _check_number(self, data: Json, dropped: int) -> None:
        """The server resumes whichever turn is latest. A later one shows as a gap in the IDs."""
        # A caller's `after` may be from an earlier turn.
        if not self._knows_turn or self._last_id is None or "id" not in data:
            return
        # How many events an interrupted turn had is not known, so its end skips far ahead.
        if data["type"] == "ERROR" and data["reason"] == "turn_interrupted" and not dropped:
            return
        if int(data["id"]) != int(self._last_id) + 1 + dropped:
            raise _superseded()

    async def _identify_turn(self, resume_after: str | None) -> None:
        """Before its first event, a turn is known by the place that its first stream began at."""
        is_first, self._has_opened = not self._has_opened, True
        if is_first and resume_after is not None:
            self._last_id, self._knows_turn = resume_after, True
        elif not is_first and self._prompt is not None:
            # An older executor names no place, which leaves only the prompt.
            latest = await self._http.json(Request("GET", self._session()))
            if latest["prompt"] != self._prompt:
                raise _superseded()

    def _resumption(self) -> Request:
        headers = {} if self._last_id is None else {"Last-Event-ID": self._last_id}
        return Request("GET", f"{self._session()}/events", headers=headers)

    def _session(self) -> str:
        return f"{self._base}/sessions/{segment(self._session_id)}"


def output_options(history: bool) -> dict[str, str]:
    return {} if history else {"omit_history": "true"}


def as_asked(output: Json, history: bool) -> Json:
    """An older executor sends the history whether or not it is wanted."""
    if not history:
        output["session"].pop("messages", None)
    return output


def _superseded() -> TowlineError:
    message = (
        "the turn ended while its connection was cut, and the session has begun another; "
        "if the input had an idempotency_key, repeat it to get the outcome"
    )
    return TowlineError(message, "turn_superseded")

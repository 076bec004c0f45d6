# Written by generate.py from _async/events.py. Edit that file.
"""Following one turn's events to their end, over as many connections as that takes."""

import time
from collections.abc import Generator
from contextlib import closing

from .._address import segment
from .._errors import ApiError, ConnectionLost, TowlineError, from_response, session_of
from .._models import Event
from .._runtime import sync_sleep
from .._sse import EventParser
from .http import Http, Request

# The server sends a comment every 15 s, so a longer silence than this is a dead connection.
_SILENCE = 45
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_GATEWAY_STATUSES = (502, 503, 504)


class Follower:
    def __init__(self, http: Http, base: str) -> None:
        self._http = http
        self._base = base
        self._session_id = ""
        self._last_id: str | None = None
        self._ended = False
        self._failing_since: float | None = None

    def start(self, request: Request) -> Generator[Event, None, None]:
        """The events of the turn that `request` starts. It is never sent twice."""
        return self._follow(request)

    def join(self, session_id: str, after: str | None) -> Generator[Event, None, None]:
        """The events of a session's latest turn."""
        self._session_id, self._last_id = session_id, after
        return self._follow(self._resumption())

    def _follow(self, request: Request) -> Generator[Event, None, None]:
        status = "running"
        while True:
            try:
                with closing(self._read(request)) as events:
                    yield from events
                if self._ended or status == "done":
                    return
                if status != "running":
                    self._ended = True
                    raise ApiError(f"the turn ended as {status}", f"turn_{status}")
                # The turn may be over with nothing left to send. It may also have ended just now,
                # so its events are read once more before the status is believed.
                status = (self._http.json(Request("GET", self._session())))["status"]
                cut: TowlineError = ConnectionLost("the events ended early", "connection_lost")
            except TowlineError as error:
                error.session_id = self._session_id or error.session_id
                passing = isinstance(error, ConnectionLost) or error.status in _GATEWAY_STATUSES
                if self._ended or not passing or not self._session_id:
                    raise
                cut = error
            self._pause(cut)
            request = self._resumption()

    def _read(self, request: Request) -> Generator[Event, None, None]:
        request.headers["Accept"] = "text/event-stream"
        request.min_timeout = _SILENCE
        with self._http.open(request) as response:
            if not response.headers.get("content-type", "").startswith("text/event-stream"):
                response.read()
                raise from_response(response)
            self._session_id = self._session_id or session_of(response)
            parser = EventParser()
            for chunk in response.iter_bytes():
                self._failing_since = None
                for data in parser.feed(chunk):
                    self._session_id = data.get("session_id") or self._session_id
                    self._last_id = data.get("id", self._last_id)
                    self._ended = data["type"] in ("OUTPUT", "ERROR")
                    if data["type"] == "ERROR":
                        raise ApiError(data["message"], data["reason"], data["code"])
                    yield Event(data["type"], data.get("id"), self._session_id, data)
                    if self._ended:
                        return

    def _pause(self, cut: TowlineError) -> None:
        """Waits as long again as it has been failing, or gives up with `cut`."""
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
        failing = now - self._failing_since
        if failing >= self._http.resume_timeout:
            cut.session_id = self._session_id
            raise cut
        sync_sleep(min(max(failing, _FIRST_PAUSE), _LONGEST_PAUSE))

    def _resumption(self) -> Request:
        headers = {} if self._last_id is None else {"Last-Event-ID": self._last_id}
        return Request("GET", f"{self._session()}/events", headers=headers)

    def _session(self) -> str:
        return f"{self._base}/sessions/{segment(self._session_id)}"

# Written by generate.py from _async/sessions.py. Edit that file.
"""An instance's sessions, and the turns running in them."""

from collections.abc import Generator, Iterator
from contextlib import closing

from .._address import segment
from .._errors import ApiError
from .._models import Event, Json, Reply, Session
from .events import Follower
from .http import Http, Request


class Sessions:
    def __init__(self, http: Http, base: str) -> None:
        self._http = http
        self._base = base

    def get(self, session_id: str) -> Session:
        return Session.parse(self._http.json(Request("GET", self._path(session_id))))

    def messages(self, session_id: str) -> list[Json]:
        """The history, which has the turns that ended well."""
        answer = self._http.json(Request("GET", f"{self._path(session_id)}/messages"))
        return list(answer["messages"])

    def events(
        self, session_id: str, *, after: str | int | None = None, history: bool = True
    ) -> Generator[Event, None, None]:
        """The latest turn's events, from its start or after the event with that ID."""
        last_id = None if after is None else str(int(after))
        return Follower(self._http, self._base, history).join(session_id, last_id)

    def wait(self, session_id: str, *, history: bool = True) -> Reply:
        """The latest turn's reply. A question holds it up until someone answers."""
        with closing(self.events(session_id, history=history)) as events:
            for event in events:
                if reply := event.reply:
                    return reply
        raise ApiError("the turn's events ended without its result", "unexpected_response")

    def answer(self, session_id: str, answer: object, *, request_id: str | None = None) -> None:
        """Answers the open question; with `request_id`, only if it is that one."""
        body = {"answer": answer, "request_id": request_id}
        self._http.json(Request("POST", f"{self._path(session_id)}/answer", json=body))

    def cancel(self, session_id: str) -> None:
        """Ends the running turn and what it started."""
        self._http.json(Request("POST", f"{self._path(session_id)}/cancel"))

    def newest(self, *, page_size: int = 100) -> Iterator[Session]:
        """Each session, newest first, fetched a page at a time. An older executor has one page."""
        paging = {"limit": str(page_size)}
        while True:
            page = self._http.json(Request("GET", f"{self._base}/sessions", optional=paging))
            for record in page["sessions"]:
                yield Session.parse(record)
            if (after := page.get("next")) is None:
                return
            paging["after"] = after

    def list(self) -> list[Session]:
        answer = self._http.json(Request("GET", f"{self._base}/sessions"))
        return [Session.parse(record) for record in answer["sessions"]]

    def _path(self, session_id: str) -> str:
        return f"{self._base}/sessions/{segment(session_id)}"

"""The exceptions, and how an answer becomes one."""

import logging
from urllib.parse import unquote

import httpx

LOG = logging.getLogger("towline")
"""For losses that are no reason to raise."""

NO_ROUTE = ("route_not_found", "unexpected_response")
"""The reasons of an older frontend, or of a proxy that passes only the routes that it knows."""


class TowlineError(Exception):
    """`reason` is stable, for programs; `message` is for people; `status` is HTTP's, if any."""

    def __init__(self, message: str, reason: str, status: int | None = None) -> None:
        super().__init__(message, reason, status)
        self.message = message
        self.reason = reason
        self.status = status
        self.trace_id: str | None = None
        self.retry_after: int | None = None
        self.session_id: str | None = None

    def __str__(self) -> str:
        label = self.reason if self.status is None else f"{self.status} {self.reason}"
        return f"{self.message} ({label})"


class ApiError(TowlineError):
    """The server refused the request, or the turn failed."""


class ConnectionLost(TowlineError):
    """No whole answer came. The request may have run, unless `reason` is `unreachable`."""


def from_response(response: httpx.Response) -> ApiError:
    """The error in an answer whose body has been read. A gateway's may have no envelope."""
    try:
        envelope = response.json()
        error = ApiError(envelope["message"], envelope["reason"], response.status_code)
    except (ValueError, KeyError, TypeError):
        detail = response.text[:200]
        if response.has_redirect_location:
            detail = f"a redirect to {response.headers['location']}, which is never followed"
        message = f"not an answer from Towline: {detail or response.reason_phrase}"
        error = ApiError(message, "unexpected_response", response.status_code)
    error.trace_id = response.headers.get("x-trace-id")
    error.session_id = session_of(response) or None
    wait = response.headers.get("retry-after", "")
    error.retry_after = int(wait) if wait.isdecimal() else None
    return error


def too_old(options: list[str]) -> TowlineError:
    message = f"this frontend is too old for {', '.join(options)}; upgrade it"
    return TowlineError(message, "frontend_too_old")


def session_of(response: httpx.Response) -> str:
    return unquote(response.headers.get("x-session-id", ""))


def from_transport(cause: httpx.RequestError, url: httpx.URL) -> ConnectionLost:
    host, detail = url.netloc.decode(), str(cause) or type(cause).__name__
    if isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout):
        return ConnectionLost(f"cannot reach {host}: {detail}", "unreachable")
    reason = "timeout" if isinstance(cause, httpx.TimeoutException) else "connection_lost"
    return ConnectionLost(f"the connection to {host} broke: {detail}", reason)

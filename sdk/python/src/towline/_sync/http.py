# Written by generate.py from _async/http.py. Edit that file.
"""Requests to the frontend. Every failure leaves here as a `TowlineError`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace

import httpx

from .._errors import ApiError, from_response, from_transport, too_old
from .._local import Progress, Source
from .._models import Json
from .._pools import Pools
from .._runtime import sync_disk

# What a stop, start, snapshot or wake may take. It can include the pull of an image.
LAUNCHER_TIMEOUT = 900.0


@dataclass
class Request:
    """`body` is sent piece after piece. A `patient` request waits for its answer without limit.

    `optional` is more of the query, which is left out if the executor is too old for it, or if
    the body could not be sent again after that refusal.
    """

    method: str
    path: str
    query: Mapping[str, str | int | list[str] | None] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    json: Json | None = None
    body: Sequence[Source] = ()
    progress: Progress | None = None
    patient: bool = False
    min_timeout: float = 0
    optional: Mapping[str, str] = field(default_factory=dict)


class Http:
    def __init__(self, pools: Pools, timeout: float, resume_timeout: float) -> None:
        self._pools = pools
        self.timeout = timeout
        self.resume_timeout = resume_timeout

    def json(self, request: Request) -> Json:
        with self.open(request) as response:
            response.read()
        return json_of(response)

    @contextmanager
    def open(self, request: Request) -> Iterator[httpx.Response]:
        """A successful answer whose body is still to be read, or an upgrade."""
        if _total(request.body) is None:
            request = replace(request, optional={})
        with ExitStack() as stack:
            try:
                response = stack.enter_context(self._open(request))
            except ApiError as error:
                if not (request.optional and error.reason == "executor_too_old"):
                    raise
                body = [source.after(0) for source in request.body]
                plain = replace(request, optional={}, body=body)
                response = stack.enter_context(self._open(plain))
            yield response

    @contextmanager
    def _open(self, request: Request) -> Iterator[httpx.Response]:
        query = {**request.query, **request.optional}
        headers, total = dict(request.headers), _total(request.body)
        if request.body and total is not None:
            headers["Content-Length"] = str(total)
        read = None if request.patient else max(self.timeout, request.min_timeout)
        wake = self._wake_timeout()
        timeout = httpx.Timeout(self.timeout, write=self.timeout + wake, read=read and read + wake)
        pool = self._pools.current()
        try:
            with pool.stream(
                request.method,
                request.path,
                params={key: value for key, value in query.items() if value is not None},
                headers=headers,
                json=request.json,
                content=_chunks(request.body, request.progress) if request.body else None,
                timeout=timeout,
            ) as response:
                # The sandbox is awake now. httpcore looks this up again when the body is read.
                response.request.extensions["timeout"]["read"] = read
                if not (response.is_success or response.status_code == 101):
                    response.read()
                    raise from_response(response)
                yield response
        except httpx.RequestError as cause:
            raise from_transport(cause, pool.base_url) from cause

    def close(self) -> None:
        self._pools.close()

    def _wake_timeout(self) -> float:
        """How much longer than `timeout` the start of an answer may take."""
        return 0


class SandboxHttp(Http):
    """Requests into one sandbox, which may have to be woken first if it has an `idle_stop`."""

    def __init__(self, frontend: Http, base: str) -> None:
        super().__init__(frontend._pools, frontend.timeout, frontend.resume_timeout)
        self._frontend = frontend
        self._base = base
        self.has_idle_stop: bool | None = None
        self._checks_options = False

    def require_checks(self, option: str) -> None:
        """Raises unless the frontend refuses a query's option that the executor would pass over.

        One that does so also names the parameters that it does not know.
        """
        if not self._checks_options:
            with self.open(Request("GET", f"{self._base}/info", {"probe": 1})) as response:
                response.read()
            if "towline-unknown-parameters" not in response.headers:
                raise too_old([option])
            self._checks_options = True

    def _wake_timeout(self) -> float:
        if self.has_idle_stop is None:
            # After a refusal, the request itself gets the error that suits it.
            with suppress(ApiError):
                answer = self._frontend.json(Request("GET", self._base))
                self.has_idle_stop = answer.get("instance", {}).get("idle_stop") is not None
        return LAUNCHER_TIMEOUT if self.has_idle_stop else 0


def json_of(response: httpx.Response) -> Json:
    """Of an answer whose body has been read. One that is not JSON is not Towline's."""
    try:
        answer: Json = response.json()
    except ValueError:
        raise from_response(response) from None
    return answer


def idempotency(key: str | None) -> dict[str, str]:
    """The header that carries `key`, if there is one."""
    if key is None:
        return {}
    if not (key.isascii() and key.isprintable()):
        raise ValueError("idempotency_key must be printable ASCII")
    return {"Idempotency-Key": key.strip()}


def _total(body: Sequence[Source]) -> int | None:
    sizes = [source.size for source in body if source.size is not None]
    return sum(sizes) if len(sizes) == len(body) else None


def _chunks(body: Sequence[Source], progress: Progress | None) -> Iterator[bytes]:
    sent, total = 0, _total(body)
    if progress:
        progress(sent, total)
    for source in body:
        while chunk := sync_disk(source.read):
            yield chunk
            sent += len(chunk)
            if progress:
                progress(sent, total)

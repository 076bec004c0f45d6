# Written by generate.py from _async/http.py. Edit that file.
"""Requests to the frontend. Every failure leaves here as a `TowlineError`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import httpx

from .._errors import from_response, from_transport
from .._local import Progress, Source
from .._models import Json
from .._runtime import sync_disk


@dataclass
class Request:
    """`body` is sent piece after piece. A `patient` request waits for its answer without limit."""

    method: str
    path: str
    query: Mapping[str, str | int | list[str] | None] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    json: Json | None = None
    body: Sequence[Source] = ()
    progress: Progress | None = None
    patient: bool = False
    min_timeout: float = 0


class Http:
    def __init__(self, client: httpx.Client, timeout: float, resume_timeout: float) -> None:
        self._client = client
        self._timeout = timeout
        self.resume_timeout = resume_timeout

    def json(self, request: Request) -> Json:
        with self.open(request) as response:
            response.read()
        return json_of(response)

    @contextmanager
    def open(self, request: Request) -> Iterator[httpx.Response]:
        """A successful answer whose body is still to be read."""
        headers, total = dict(request.headers), _total(request.body)
        if request.body and total is not None:
            headers["Content-Length"] = str(total)
        read = None if request.patient else max(self._timeout, request.min_timeout)
        try:
            with self._client.stream(
                request.method,
                request.path,
                params={key: value for key, value in request.query.items() if value is not None},
                headers=headers,
                json=request.json,
                content=_chunks(request.body, request.progress) if request.body else None,
                timeout=httpx.Timeout(self._timeout, read=read),
            ) as response:
                if not response.is_success:
                    response.read()
                    raise from_response(response)
                yield response
        except httpx.RequestError as cause:
            raise from_transport(cause, self._client.base_url) from cause

    def close(self) -> None:
        self._client.close()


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

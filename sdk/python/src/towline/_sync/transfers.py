# Written by generate.py from _async/transfers.py. Edit that file.
"""Transfers that go on from where a cut left them."""

import base64
from collections.abc import Generator, Mapping
from contextlib import suppress
from pathlib import PurePosixPath

from .._address import segment
from .._errors import ConnectionLost, TowlineError
from .._local import Progress, Source
from .._models import Change
from .._runtime import sync_disk
from .._sse import EventParser
from .http import Http, Request
from .retry import SILENCE, RetryPolicy, is_transient

# An upload is answered only when all of it has reached the sandbox's disk.
COMMIT_TIMEOUT = 600
# Tries in a row that may reach the sandbox and yet add nothing to an upload.
_MOST_STALLS = 10
_TUS = {"Tus-Resumable": "1.0.0"}


def send(
    http: Http,
    uploads: str,
    source: Source,
    metadata: Mapping[str, str | None],
    user: str | None,
    progress: Progress | None,
) -> None:
    """Uploads by tus. The size of `source` must be known."""
    pairs = [f"{k} {base64.b64encode(v.encode()).decode()}" for k, v in metadata.items() if v]
    headers = _TUS | {"Upload-Length": str(source.size), "Upload-Metadata": ",".join(pairs)}
    created = http.json(Request("POST", uploads, {"user": user}, headers=headers))
    upload = f"{uploads}/{segment(created['upload_id'])}"
    try:
        _fill(http, upload, source, progress)
    except Exception as error:
        # Nobody can go on with it, so it need not take up the sandbox's disk until it expires.
        if not (isinstance(error, TowlineError) and is_transient(error)):
            with suppress(TowlineError):
                with http.open(Request("DELETE", upload, headers=_TUS)):
                    pass
        raise


def _fill(http: Http, upload: str, source: Source, progress: Progress | None) -> None:
    retry, offset, stalls, was_cut = RetryPolicy(http.resume_timeout), 0, 0, False

    def report(sent: int, _: int | None) -> None:
        if progress:
            progress(offset + sent, source.size)

    while True:
        try:
            if was_cut:
                asking = Request("GET", upload, headers=_TUS, min_timeout=COMMIT_TIMEOUT)
                reached = (http.json(asking))["offset"]
                offset, stalls = reached, 0 if reached > offset else stalls + 1
                if offset == source.size:
                    return report(0, None)
                retry.reset()
            request = Request("PATCH", upload, progress=report, min_timeout=COMMIT_TIMEOUT)
            request.body = [sync_disk(source.after, offset)]
            request.headers = _TUS | {
                "Upload-Offset": str(offset),
                "Content-Type": "application/offset+octet-stream",
            }
            with http.open(request):
                return
        except TowlineError as error:
            if stalls >= _MOST_STALLS:
                raise
            retry.wait_or_raise(error)
            was_cut = True


def receive(
    http: Http, request: Request, chunk_size: int, progress: Progress | None
) -> Generator[bytes, None, None]:
    """The content of one version of a file, in chunks of at least `chunk_size` but for the last."""
    # Kept across a cut, so that the next try starts at a byte that cannot be read, and is told why.
    held = bytearray()
    retry, received, total, etag = RetryPolicy(http.resume_timeout), 0, None, None
    while True:
        try:
            with http.open(request) as response:
                if not received:
                    length = response.headers.get("content-length")
                    total = None if length is None else int(length)
                    etag = response.headers.get("etag")
                    if progress:
                        progress(received, total)
                elif response.status_code != 206:
                    message = f"{request.query['path']} changed while it was being read"
                    raise TowlineError(message, "file_changed")
                for chunk in response.iter_bytes():
                    held += chunk
                    received += len(chunk)
                    retry.reset()
                    if len(held) >= chunk_size:
                        yield bytes(held)
                        held.clear()
                        if progress:
                            progress(received, total)
            break
        except TowlineError as error:
            if etag is None:
                raise
            retry.wait_or_raise(error)
            if received:
                request.headers = {"Range": f"bytes={received}-", "If-Range": etag}
    if held:
        yield bytes(held)
        if progress:
            progress(received, total)


def changes(http: Http, request: Request) -> Generator[Change, None, None]:
    """Follows a watch until what it watches is gone."""
    path = str(PurePosixPath(str(request.query["path"])))
    retry, last = RetryPolicy(http.resume_timeout), None
    request.min_timeout = SILENCE
    while True:
        try:
            with http.open(request) as response:
                retry.reset()
                last = Change("ready" if last is None else "overflow", path)
                yield last
                parser = EventParser()
                for chunk in response.iter_bytes():
                    for data in parser.feed(chunk):
                        last = Change(data["type"], data["path"])
                        yield last
            if last == Change("removed", path):
                return
            raise ConnectionLost("the watch ended early", "connection_lost")
        except TowlineError as error:
            if last is None:
                raise
            retry.wait_or_raise(error)

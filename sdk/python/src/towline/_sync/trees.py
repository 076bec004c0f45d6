# Written by generate.py from _async/trees.py. Edit that file.
"""A directory as one archive, of all that is in it or of what its target lacks."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .. import _manifest
from .._errors import LOG, too_old
from .._local import CHUNK_SIZE, Progress, Source
from .._models import Unpacked
from .._packing import Packer
from .._runtime import sync_disk
from .._selection import Entry, Filter, walk, with_parents
from .._unpacking import Unpacker
from .http import Http, Request
from .transfers import COMMIT_TIMEOUT


@dataclass
class TreeCopy:
    """`routes` is the path of the instance's file routes, and `path` the remote directory."""

    http: Http
    routes: str
    path: str
    user: str | None
    keep: Filter
    update: bool
    compress: bool
    progress: Progress | None

    def upload(self, source: Path) -> Unpacked | None:
        """`None` if there was nothing to send."""
        entries: Iterable[Entry] = walk(source, self.keep)
        if self.update:
            if not (missing := self._missing_there(source, entries)):
                return None
            entries = with_parents(missing)
        request, packer = self._request("PUT", "archive"), Packer(source, self.compress, entries)
        with io.BufferedReader(packer) as archive:
            request.body, request.progress = [Source(archive, None)], self.progress
            request.min_timeout = COMMIT_TIMEOUT
            answer = self.http.json(request)
        _warn([*packer.warnings, *packer.errors[1:]])
        if packer.errors:
            raise packer.errors[0]
        return Unpacked(answer["path"], answer["files"], answer["size"], tuple(packer.warnings))

    def download(self, target: Path, max_size: int) -> Unpacked:
        if not self.update:
            request = self._filtered("archive", self.compress)
            # The archive then names what cannot be read, and the connection stays whole.
            request.optional = {"partial": "true"}
        elif missing := self._missing_here(target):
            request = self._with_manifest("pack", [missing], self.compress)
        else:
            return Unpacked(os.path.realpath(target), 0, 0)
        received = 0
        with Unpacker(target, max_size, self.compress, self.keep) as unpacker:
            with self.http.open(request) as response:
                if not (self.update or self.keep.is_empty() or "x-filtered" in response.headers):
                    raise too_old(["gitignore", "exclude"])
                for chunk in response.iter_bytes(CHUNK_SIZE):
                    sync_disk(unpacker.write, chunk)
                    received += len(chunk)
                    if self.progress:
                        self.progress(received, None)
            unpacked = sync_disk(unpacker.commit)
        _warn(unpacked.warnings)
        return unpacked

    def _missing_there(self, source: Path, entries: Iterable[Entry]) -> list[Entry]:
        offered = sync_disk(_manifest.describe, source, entries)
        reader, missing = _manifest.Reader(), []
        with self.http.open(self._with_manifest("compare", offered, True)) as response:
            for chunk in response.iter_bytes():
                for record in reader.feed(chunk):
                    # Otherwise a sandbox could ask for a file that was left out.
                    if record[0] not in offered:
                        raise _manifest.invalid("it asks for a file that was not offered")
                    missing.append(offered.pop(record[0]))
        reader.finish()
        return missing

    def _missing_here(self, target: Path) -> bytes:
        reader, found = _manifest.Reader(), _manifest.Target(target, self.keep)
        missing = bytearray()
        with self.http.open(self._filtered("manifest", True)) as response:
            for chunk in response.iter_bytes():
                missing += sync_disk(found.lacking, reader.feed(chunk))
        reader.finish()
        return bytes(missing)

    def _with_manifest(self, route: str, records: Iterable[bytes], gzip: bool) -> Request:
        request = self._request("POST", f"manifest/{route}", gzip=gzip or None)
        manifest = sync_disk(_manifest.encode, records)
        request.headers["Content-Type"] = _manifest.MEDIA_TYPE
        request.body = [Source(io.BytesIO(manifest), len(manifest))]
        return request

    def _filtered(self, route: str, gzip: bool) -> Request:
        gitignore, exclude = self.keep.gitignore or None, self.keep.exclude or None
        return self._request("GET", route, gzip=gzip or None, gitignore=gitignore, exclude=exclude)

    def _request(self, method: str, route: str, **query: str | int | None) -> Request:
        query |= {"path": self.path, "user": self.user}
        return Request(method, f"{self.routes}/{route}", query)


def _warn(problems: Iterable[object]) -> None:
    for problem in problems:
        # As a repr, so that a name with control characters cannot forge a line.
        LOG.warning("%r", str(problem))

# Written by generate.py from _async/files.py. Edit that file.
"""An instance's files. A relative remote path is under its workspace, and `~` is home."""

import io
import os
import posixpath
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from .._errors import LOG, TowlineError
from .._local import (
    CHUNK_SIZE,
    Destination,
    LocalPath,
    Progress,
    Source,
    is_in_a_home,
    local_path,
    open_source,
)
from .._models import Change, FileItem, Listing, Unpacked, Uploaded
from .._packing import Packer
from .._runtime import sync_disk
from .._unpacking import Unpacker
from .http import Http, Request, json_of
from .transfers import COMMIT_TIMEOUT, changes, receive, send

RemotePath = str | PurePosixPath

# A smaller file is soon sent again, and spares the requests and syncs of a resumable upload.
_RESUMABLE_FROM = 32 * 1024 * 1024


class Files:
    def __init__(self, http: Http, base: str) -> None:
        self._http = http
        self._base = base
        self._workspace: str | None = None

    def upload(
        self,
        source: LocalPath | bytes | IO[bytes],
        path: RemotePath,
        *,
        mode: str | None = None,
        sha256: str | None = None,
        if_match: str | None = None,
        overwrite: bool = True,
        in_place: bool = False,
        resume: bool = True,
        progress: Progress | None = None,
    ) -> Uploaded:
        """Replaces `path` whole or not at all. If it ends in `/`, a local file keeps its name.

        With `in_place`, the content is copied over the file once all of it has arrived.
        """
        if str(path).endswith("/") and isinstance(source, str | os.PathLike):
            path = f"{path}{os.path.basename(source)}"
        path, mode = self._absolute(str(path)), _mode(mode)
        conditions = {} if overwrite else {"If-None-Match": "*"}
        if if_match is not None:
            conditions["If-Match"] = if_match
        options = {"mode": mode, "sha256": sha256, "in_place": "true" if in_place else None}
        with open_source(source) as content:
            if resume and not conditions and content.size and content.size > _RESUMABLE_FROM:
                metadata = {"path": path, **options}
                send(self._http, f"{self._base}/files/uploads", content, metadata, progress)
                return Uploaded(self._expanded(path), content.size)
            request = self._request("PUT", "upload", path, **options)
            request.body, request.progress = [content], progress
            request.headers, request.min_timeout = conditions, COMMIT_TIMEOUT
            with self._http.open(request) as response:
                response.read()
        answer = json_of(response)
        return Uploaded(answer["path"], answer["size"], response.headers.get("etag"))

    def download(
        self, path: RemotePath, to: LocalPath, *, progress: Progress | None = None
    ) -> Path:
        """Replaces `to` whole or not at all. In a directory, the file keeps its name."""
        target = local_path(to)
        if target.is_dir() or os.fspath(to).endswith(("/", os.sep)):
            target /= PurePosixPath(path).name
        destination = Destination(target)
        request = self._request("GET", "download", path)
        with closing(receive(self._http, request, CHUNK_SIZE, progress)) as chunks:
            # A refusal comes before any local directory is made.
            first = b""
            for chunk in chunks:
                first = chunk
                break
            with destination:
                sync_disk(destination.write, first)
                for chunk in chunks:
                    sync_disk(destination.write, chunk)
                sync_disk(destination.commit)
        return target

    def upload_tree(
        self,
        source: LocalPath,
        path: RemotePath,
        *,
        compress: bool = False,
        progress: Progress | None = None,
    ) -> Unpacked:
        """Merges what is in the directory `source` into `path`, as one archive.

        If a file cannot be read, the rest is sent and then its `OSError` is raised.
        """
        if not local_path(source).is_dir():
            raise NotADirectoryError(f"{os.fspath(source)} is not a directory")
        request = self._request("PUT", "archive", path)
        packer = Packer(local_path(source), compress)
        with io.BufferedReader(packer) as archive:
            request.body, request.progress = [Source(archive, None)], progress
            request.min_timeout = COMMIT_TIMEOUT
            answer = self._http.json(request)
        _warn([*packer.warnings, *packer.errors[1:]])
        if packer.errors:
            raise packer.errors[0]
        return Unpacked(answer["path"], answer["files"], answer["size"], tuple(packer.warnings))

    def download_tree(
        self,
        path: RemotePath,
        to: LocalPath,
        *,
        max_size: int = 64 * 1024**3,
        compress: bool = False,
        progress: Progress | None = None,
    ) -> Unpacked:
        """Merges what is in the directory `path` into `to`, and writes nothing outside it.

        If the sandbox cannot read a file, the rest is merged and then an `ApiError` names it.
        """
        received = 0
        request = self._request("GET", "archive", path, gzip=compress or None)
        # The archive then names what cannot be read, and the connection stays whole.
        request.optional = {"partial": "true"}
        with Unpacker(local_path(to), max_size, compress) as unpacker:
            with self._http.open(request) as response:
                for chunk in response.iter_bytes(CHUNK_SIZE):
                    sync_disk(unpacker.write, chunk)
                    received += len(chunk)
                    if progress:
                        progress(received, None)
            unpacked = sync_disk(unpacker.commit)
        _warn(unpacked.warnings)
        return unpacked

    def stream(self, path: RemotePath) -> Generator[bytes, None, None]:
        """The file's content as it arrives. A broken transfer raises; it never just ends."""
        request = self._request("GET", "download", path)
        with closing(receive(self._http, request, 1, None)) as chunks:
            yield from chunks

    def watch(
        self, path: RemotePath = ".", *, recursive: bool = False
    ) -> Generator[Change, None, None]:
        """`ready`, and then each change after it. A cut shows as `overflow`."""
        path = self._expanded(self._absolute(str(path)))
        request = self._request("GET", "watch", path, recursive=recursive)
        with closing(changes(self._http, request)) as events:
            yield from events

    def stat(self, path: RemotePath) -> FileItem:
        answer = self._http.json(self._request("GET", "stat", path))
        return FileItem.parse(answer["item"])

    def etag(self, path: RemotePath) -> str:
        """The file's version, for `if_match`. Ask for it before reading the file."""
        # Not HEAD, whose errors have no reason. The content is left unread.
        request = self._request("GET", "download", path)
        with self._http.open(request) as response:
            return str(response.headers.get("etag", ""))

    def remove(self, path: RemotePath, *, recursive: bool = False) -> None:
        self._http.json(self._request("POST", "remove", path, recursive=recursive))

    def move(self, path: RemotePath, to: RemotePath, *, overwrite: bool = False) -> None:
        to = self._absolute(str(to))
        self._http.json(self._request("POST", "move", path, to=to, overwrite=overwrite))

    def chmod(self, path: RemotePath, mode: str) -> None:
        self._http.json(self._request("POST", "chmod", path, mode=_mode(mode)))

    def read(self, path: RemotePath) -> bytes:
        """The whole file, in memory."""
        return b"".join([chunk for chunk in self.stream(path)])

    def list(
        self, path: RemotePath = ".", *, recursive: bool = False, max_depth: int | None = None
    ) -> Listing:
        """Every item, over as many pages as there are."""
        listing, after = Listing(), None
        while True:
            request = self._request(
                "GET", "list", path, recursive=recursive, max_depth=max_depth, after=after
            )
            page = self._http.json(request)
            listing.extend(map(FileItem.parse, page["items"]))
            listing.unreadable += page.get("unreadable", [])
            if (after := page.get("next")) is None:
                return listing

    def mkdir(self, path: RemotePath, *, mode: str | None = None, recursive: bool = False) -> bool:
        """Whether the directory is new."""
        request = self._request("POST", "mkdir", path, mode=_mode(mode), recursive=recursive)
        return bool((self._http.json(request))["created"])

    def _request(
        self, method: str, route: str, path: RemotePath, **query: str | int | None
    ) -> Request:
        absolute = self._absolute(str(path))
        return Request(method, f"{self._base}/files/{route}", {"path": absolute, **query})

    def _expanded(self, path: str) -> str:
        """As the sandbox spells it, if the token may ask."""
        if is_in_a_home(path):
            with suppress(TowlineError):
                return (self.stat(path)).path
        return path

    def _absolute(self, path: str) -> str:
        # An empty path is more likely a slip than the workspace, so the server gets to refuse it.
        if not path or path.startswith("/") or is_in_a_home(path):
            return path
        if self._workspace is None:
            info = self._http.json(Request("GET", f"{self._base}/info"))
            self._workspace = str(info["workspace"])
        if path == ".":
            return self._workspace
        return posixpath.join(self._workspace, path.removeprefix("./").lstrip("/"))


def _warn(problems: Iterable[object]) -> None:
    for problem in problems:
        # As a repr, so that a name with control characters cannot forge a line.
        LOG.warning("%r", str(problem))


def _mode(mode: str | None) -> str | None:
    # 0o644 would be sent as 420, which is a valid mode and the wrong one.
    if mode is not None and not isinstance(mode, str):
        raise TypeError('mode must be a string of octal digits, such as "644"')
    return mode

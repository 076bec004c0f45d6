"""An instance's files. A relative remote path is under its workspace, and `~` is home."""

import io
import os
import posixpath
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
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
from .._runtime import async_disk
from .._unpacking import Unpacker
from .http import AsyncHttp, Request, json_of
from .transfers import COMMIT_TIMEOUT, changes, receive, send

RemotePath = str | PurePosixPath

# A smaller file is soon sent again, and spares the requests and syncs of a resumable upload.
_RESUMABLE_FROM = 32 * 1024 * 1024


class AsyncFiles:
    def __init__(self, http: AsyncHttp, base: str) -> None:
        self._http = http
        self._base = base
        self._workspace: str | None = None

    async def upload(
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
        path, mode = await self._absolute(str(path)), _mode(mode)
        conditions = {} if overwrite else {"If-None-Match": "*"}
        if if_match is not None:
            conditions["If-Match"] = if_match
        options = {"mode": mode, "sha256": sha256, "in_place": "true" if in_place else None}
        with open_source(source) as content:
            if resume and not conditions and content.size and content.size > _RESUMABLE_FROM:
                metadata = {"path": path, **options}
                await send(self._http, f"{self._base}/files/uploads", content, metadata, progress)
                return Uploaded(await self._expanded(path), content.size)
            request = await self._request("PUT", "upload", path, **options)
            request.body, request.progress = [content], progress
            request.headers, request.min_timeout = conditions, COMMIT_TIMEOUT
            async with self._http.open(request) as response:
                await response.aread()
        answer = json_of(response)
        return Uploaded(answer["path"], answer["size"], response.headers.get("etag"))

    async def download(
        self, path: RemotePath, to: LocalPath, *, progress: Progress | None = None
    ) -> Path:
        """Replaces `to` whole or not at all. In a directory, the file keeps its name."""
        target = local_path(to)
        if target.is_dir() or os.fspath(to).endswith(("/", os.sep)):
            target /= PurePosixPath(path).name
        destination = Destination(target)
        request = await self._request("GET", "download", path)
        async with aclosing(receive(self._http, request, CHUNK_SIZE, progress)) as chunks:
            # A refusal comes before any local directory is made.
            first = b""
            async for chunk in chunks:
                first = chunk
                break
            with destination:
                await async_disk(destination.write, first)
                async for chunk in chunks:
                    await async_disk(destination.write, chunk)
                await async_disk(destination.commit)
        return target

    async def upload_tree(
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
        request = await self._request("PUT", "archive", path)
        packer = Packer(local_path(source), compress)
        with io.BufferedReader(packer) as archive:
            request.body, request.progress = [Source(archive, None)], progress
            request.min_timeout = COMMIT_TIMEOUT
            answer = await self._http.json(request)
        _warn([*packer.warnings, *packer.errors[1:]])
        if packer.errors:
            raise packer.errors[0]
        return Unpacked(answer["path"], answer["files"], answer["size"], tuple(packer.warnings))

    async def download_tree(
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
        request = await self._request("GET", "archive", path, gzip=compress or None)
        # The archive then names what cannot be read, and the connection stays whole.
        request.optional = {"partial": "true"}
        with Unpacker(local_path(to), max_size, compress) as unpacker:
            async with self._http.open(request) as response:
                async for chunk in response.aiter_bytes(CHUNK_SIZE):
                    await async_disk(unpacker.write, chunk)
                    received += len(chunk)
                    if progress:
                        progress(received, None)
            unpacked = await async_disk(unpacker.commit)
        _warn(unpacked.warnings)
        return unpacked

    async def stream(self, path: RemotePath) -> AsyncGenerator[bytes, None]:
        """The file's content as it arrives. A broken transfer raises; it never just ends."""
        request = await self._request("GET", "download", path)
        async with aclosing(receive(self._http, request, 1, None)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def watch(
        self, path: RemotePath = ".", *, recursive: bool = False
    ) -> AsyncGenerator[Change, None]:
        """`ready`, and then each change after it. A cut shows as `overflow`."""
        path = await self._expanded(await self._absolute(str(path)))
        request = await self._request("GET", "watch", path, recursive=recursive)
        async with aclosing(changes(self._http, request)) as events:
            async for change in events:
                yield change

    async def stat(self, path: RemotePath) -> FileItem:
        answer = await self._http.json(await self._request("GET", "stat", path))
        return FileItem.parse(answer["item"])

    async def etag(self, path: RemotePath) -> str:
        """The file's version, for `if_match`. Ask for it before reading the file."""
        # Not HEAD, whose errors have no reason. The content is left unread.
        request = await self._request("GET", "download", path)
        async with self._http.open(request) as response:
            return str(response.headers.get("etag", ""))

    async def remove(self, path: RemotePath, *, recursive: bool = False) -> None:
        await self._http.json(await self._request("POST", "remove", path, recursive=recursive))

    async def move(self, path: RemotePath, to: RemotePath, *, overwrite: bool = False) -> None:
        to = await self._absolute(str(to))
        await self._http.json(await self._request("POST", "move", path, to=to, overwrite=overwrite))

    async def chmod(self, path: RemotePath, mode: str) -> None:
        await self._http.json(await self._request("POST", "chmod", path, mode=_mode(mode)))

    async def read(self, path: RemotePath) -> bytes:
        """The whole file, in memory."""
        return b"".join([chunk async for chunk in self.stream(path)])

    async def list(
        self, path: RemotePath = ".", *, recursive: bool = False, max_depth: int | None = None
    ) -> Listing:
        """Every item, over as many pages as there are."""
        listing, after = Listing(), None
        while True:
            request = await self._request(
                "GET", "list", path, recursive=recursive, max_depth=max_depth, after=after
            )
            page = await self._http.json(request)
            listing.extend(map(FileItem.parse, page["items"]))
            listing.unreadable += page.get("unreadable", [])
            if (after := page.get("next")) is None:
                return listing

    async def mkdir(
        self, path: RemotePath, *, mode: str | None = None, recursive: bool = False
    ) -> bool:
        """Whether the directory is new."""
        request = await self._request("POST", "mkdir", path, mode=_mode(mode), recursive=recursive)
        return bool((await self._http.json(request))["created"])

    async def _request(
        self, method: str, route: str, path: RemotePath, **query: str | int | None
    ) -> Request:
        absolute = await self._absolute(str(path))
        return Request(method, f"{self._base}/files/{route}", {"path": absolute, **query})

    async def _expanded(self, path: str) -> str:
        """As the sandbox spells it, if the token may ask."""
        if is_in_a_home(path):
            with suppress(TowlineError):
                return (await self.stat(path)).path
        return path

    async def _absolute(self, path: str) -> str:
        # An empty path is more likely a slip than the workspace, so the server gets to refuse it.
        if not path or path.startswith("/") or is_in_a_home(path):
            return path
        if self._workspace is None:
            info = await self._http.json(Request("GET", f"{self._base}/info"))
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

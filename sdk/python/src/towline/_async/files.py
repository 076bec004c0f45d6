"""An instance's files. A relative remote path is under its workspace."""

import os
import posixpath
from collections.abc import AsyncGenerator
from pathlib import Path, PurePosixPath
from typing import IO

from .._local import CHUNK_SIZE, Destination, LocalPath, Progress, open_source
from .._models import FileItem, Listing, Uploaded
from .._runtime import async_disk
from .http import AsyncHttp, Request

RemotePath = str | PurePosixPath

# An upload is answered only when all of it has reached the sandbox's disk.
_COMMIT_TIMEOUT = 600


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
        progress: Progress | None = None,
    ) -> Uploaded:
        """Replaces `path` whole or not at all. If it ends in `/`, a local file keeps its name."""
        if str(path).endswith("/") and isinstance(source, str | os.PathLike):
            path = f"{path}{os.path.basename(source)}"
        with open_source(source) as content:
            request = await self._request("PUT", "upload", path, mode=_mode(mode))
            request.body, request.progress = [content], progress
            request.min_timeout = _COMMIT_TIMEOUT
            answer = await self._http.json(request)
        return Uploaded(answer["path"], answer["size"])

    async def download(
        self, path: RemotePath, to: LocalPath, *, progress: Progress | None = None
    ) -> Path:
        """Replaces `to` whole or not at all. In a directory, the file keeps its name."""
        target = Path(to)
        if target.is_dir() or os.fspath(to).endswith(("/", os.sep)):
            target /= PurePosixPath(path).name
        destination = Destination(target)
        async with self._http.open(await self._request("GET", "download", path)) as response:
            length = response.headers.get("content-length")
            received, total = 0, None if length is None else int(length)
            with destination:
                if progress:
                    progress(received, total)
                async for chunk in response.aiter_bytes(CHUNK_SIZE):
                    await async_disk(destination.write, chunk)
                    received += len(chunk)
                    if progress:
                        progress(received, total)
                await async_disk(destination.commit)
        return target

    async def stream(self, path: RemotePath) -> AsyncGenerator[bytes, None]:
        """The file's content as it arrives. A broken transfer raises; it never just ends."""
        async with self._http.open(await self._request("GET", "download", path)) as response:
            async for chunk in response.aiter_bytes():
                yield chunk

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

    async def _absolute(self, path: str) -> str:
        # An empty path is more likely a slip than the workspace, so the server gets to refuse it.
        if not path or path.startswith("/"):
            return path
        if self._workspace is None:
            info = await self._http.json(Request("GET", f"{self._base}/info"))
            self._workspace = str(info["workspace"])
        if path == ".":
            return self._workspace
        return posixpath.join(self._workspace, path.removeprefix("./").lstrip("/"))


def _mode(mode: str | None) -> str | None:
    # 0o644 would be sent as 420, which is a valid mode and the wrong one.
    if mode is not None and not isinstance(mode, str):
        raise TypeError('mode must be a string of octal digits, such as "644"')
    return mode

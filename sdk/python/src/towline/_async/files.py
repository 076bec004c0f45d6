"""An instance's files. A relative remote path is under its workspace, and `~` is home."""

import os
import posixpath
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from .._errors import TowlineError
from .._local import (
    CHUNK_SIZE,
    Destination,
    LocalPath,
    Progress,
    is_in_a_home,
    local_path,
    open_source,
)
from .._models import Change, FileItem, Listing, Match, Matches, Unpacked, Uploaded
from .._runtime import async_disk
from .._selection import Filter
from .http import AsyncSandboxHttp, Request, json_of
from .transfers import COMMIT_TIMEOUT, changes, receive, send
from .trees import AsyncTreeCopy

RemotePath = str | PurePosixPath

# A smaller file is soon sent again, and spares the requests and syncs of a resumable upload.
_RESUMABLE_FROM = 32 * 1024 * 1024


class AsyncFiles:
    def __init__(self, http: AsyncSandboxHttp, base: str) -> None:
        self._http = http
        self._base = base
        self._routes = f"{base}/files"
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
        user: str | None = None,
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
        if in_place:
            await self._http.require_checks("in_place")
        options = {"mode": mode, "sha256": sha256, "in_place": "true" if in_place else None}
        with open_source(source) as content:
            if resume and not conditions and content.size and content.size > _RESUMABLE_FROM:
                metadata = {"path": path, **options}
                await self._check_frontend(user)
                await send(self._http, f"{self._routes}/uploads", content, metadata, user, progress)
                return Uploaded(await self._expanded(path, user), content.size)
            request = await self._request("PUT", "upload", path, user, **options)
            request.body, request.progress = [content], progress
            request.headers, request.min_timeout = conditions, COMMIT_TIMEOUT
            async with self._http.open(request) as response:
                await response.aread()
        answer = json_of(response)
        return Uploaded(answer["path"], answer["size"], response.headers.get("etag"))

    async def download(
        self,
        path: RemotePath,
        to: LocalPath,
        *,
        progress: Progress | None = None,
        user: str | None = None,
    ) -> Path:
        """Replaces `to` whole or not at all. In a directory, the file keeps its name."""
        target = local_path(to)
        if target.is_dir() or os.fspath(to).endswith(("/", os.sep)):
            target /= PurePosixPath(path).name
        destination = Destination(target)
        request = await self._request("GET", "download", path, user)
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
        gitignore: bool = False,
        exclude: str | Iterable[str] = (),
        update: bool = False,
        compress: bool = False,
        progress: Progress | None = None,
        user: str | None = None,
    ) -> Unpacked:
        """Merges what is in the directory `source` into `path`, as one archive.

        `gitignore` leaves out what git ignores, and `.git`. `exclude` leaves out what matches,
        written as in `.gitignore`. `update` sends only files whose size, time or mode differs.
        If a file cannot be read, the rest is sent and then its `OSError` is raised.
        """
        if not local_path(source).is_dir():
            raise NotADirectoryError(f"{os.fspath(source)} is not a directory")
        keep, path = Filter(gitignore, exclude), await self._absolute(str(path))
        await self._check_frontend(user)
        copy = AsyncTreeCopy(self._http, self._routes, path, user, keep, update, compress, progress)
        sent = await copy.upload(local_path(source))
        return sent or Unpacked(await self._expanded(path, user), 0, 0)

    async def download_tree(
        self,
        path: RemotePath,
        to: LocalPath,
        *,
        gitignore: bool = False,
        exclude: str | Iterable[str] = (),
        update: bool = False,
        max_size: int = 64 * 1024**3,
        compress: bool = False,
        progress: Progress | None = None,
        user: str | None = None,
    ) -> Unpacked:
        """Merges what is in the directory `path` into `to`, and writes nothing outside it.

        `gitignore`, `exclude` and `update` are as for `upload_tree`. If the sandbox cannot read a
        file, the rest is merged and then an `ApiError` names it.
        """
        keep, path = Filter(gitignore, exclude), await self._absolute(str(path))
        await self._check_frontend(user)
        copy = AsyncTreeCopy(self._http, self._routes, path, user, keep, update, compress, progress)
        return await copy.download(local_path(to), max_size)

    async def search(
        self,
        pattern: str | None = None,
        path: RemotePath = ".",
        *,
        glob: str | None = None,
        literal: bool = False,
        ignore_case: bool = False,
        gitignore: bool = True,
        limit: int | None = None,
        user: str | None = None,
    ) -> Matches:
        """The lines that match a regular expression. With only a `glob`, the files that do."""
        options = {"literal": literal, "ignore_case": ignore_case, "gitignore": gitignore}
        request = await self._request(
            "GET", "search", path, user, pattern=pattern, glob=glob, limit=limit, **options
        )
        answer = await self._http.json(request)
        matches = Matches(map(Match.parse, answer["matches"]))
        matches.truncated, matches.unreadable = answer["truncated"], answer.get("unreadable", [])
        return matches

    async def edit(
        self, path: RemotePath, old: str, new: str, *, all: bool = False, user: str | None = None
    ) -> int:
        """Replaces the one place where `old` stands, or `all` of them. Returns how many."""
        request = await self._request("POST", "edit", path, user)
        request.json, request.min_timeout = {"old": old, "new": new, "all": all}, COMMIT_TIMEOUT
        return int((await self._http.json(request))["replacements"])

    async def stream(
        self, path: RemotePath, *, user: str | None = None
    ) -> AsyncGenerator[bytes, None]:
        """The file's content as it arrives. A broken transfer raises; it never just ends."""
        request = await self._request("GET", "download", path, user)
        async with aclosing(receive(self._http, request, 1, None)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def watch(
        self, path: RemotePath = ".", *, recursive: bool = False, user: str | None = None
    ) -> AsyncGenerator[Change, None]:
        """`ready`, and then each change after it. A cut shows as `overflow`."""
        path = await self._expanded(await self._absolute(str(path)), user)
        request = await self._request("GET", "watch", path, user, recursive=recursive)
        async with aclosing(changes(self._http, request)) as events:
            async for change in events:
                yield change

    async def stat(self, path: RemotePath, *, user: str | None = None) -> FileItem:
        answer = await self._http.json(await self._request("GET", "stat", path, user))
        return FileItem.parse(answer["item"])

    async def etag(self, path: RemotePath, *, user: str | None = None) -> str:
        """The file's version, for `if_match`. Ask for it before reading the file."""
        # Not HEAD, whose errors have no reason. The content is left unread.
        request = await self._request("GET", "download", path, user)
        async with self._http.open(request) as response:
            return str(response.headers.get("etag", ""))

    async def remove(
        self, path: RemotePath, *, recursive: bool = False, user: str | None = None
    ) -> None:
        await self._http.json(
            await self._request("POST", "remove", path, user, recursive=recursive)
        )

    async def move(
        self, path: RemotePath, to: RemotePath, *, overwrite: bool = False, user: str | None = None
    ) -> None:
        to = await self._absolute(str(to))
        await self._http.json(
            await self._request("POST", "move", path, user, to=to, overwrite=overwrite)
        )

    async def chmod(self, path: RemotePath, mode: str, *, user: str | None = None) -> None:
        await self._http.json(await self._request("POST", "chmod", path, user, mode=_mode(mode)))

    async def read(self, path: RemotePath, *, user: str | None = None) -> bytes:
        """The whole file, in memory."""
        return b"".join([chunk async for chunk in self.stream(path, user=user)])

    async def list(
        self,
        path: RemotePath = ".",
        *,
        recursive: bool = False,
        max_depth: int | None = None,
        user: str | None = None,
    ) -> Listing:
        """Every item, over as many pages as there are."""
        listing, after = Listing(), None
        while True:
            request = await self._request(
                "GET", "list", path, user, recursive=recursive, max_depth=max_depth, after=after
            )
            page = await self._http.json(request)
            listing.extend(map(FileItem.parse, page["items"]))
            listing.unreadable += page.get("unreadable", [])
            if (after := page.get("next")) is None:
                return listing

    async def mkdir(
        self,
        path: RemotePath,
        *,
        mode: str | None = None,
        recursive: bool = False,
        user: str | None = None,
    ) -> bool:
        """Whether the directory is new."""
        request = await self._request(
            "POST", "mkdir", path, user, mode=_mode(mode), recursive=recursive
        )
        return bool((await self._http.json(request))["created"])

    async def _request(
        self, method: str, route: str, path: RemotePath, user: str | None, **query: str | int | None
    ) -> Request:
        absolute = await self._absolute(str(path))
        await self._check_frontend(user)
        return Request(method, f"{self._routes}/{route}", {"path": absolute, "user": user, **query})

    async def _check_frontend(self, user: str | None) -> None:
        if user is not None:
            await self._http.require_checks("user")

    async def _expanded(self, path: str, user: str | None) -> str:
        """As the sandbox spells it, if the token may ask."""
        if is_in_a_home(path):
            with suppress(TowlineError):
                return (await self.stat(path, user=user)).path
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


def _mode(mode: str | None) -> str | None:
    # 0o644 would be sent as 420, which is a valid mode and the wrong one.
    if mode is not None and not isinstance(mode, str):
        raise TypeError('mode must be a string of octal digits, such as "644"')
    return mode

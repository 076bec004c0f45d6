# Written by generate.py from _async/files.py. Edit that file.
"""An instance's files. A relative remote path is under its workspace, and `~` is home."""

import os
import posixpath
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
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
from .._runtime import sync_disk
from .._selection import Filter
from .http import Request, SandboxHttp, json_of
from .transfers import COMMIT_TIMEOUT, changes, receive, send
from .trees import TreeCopy

RemotePath = str | PurePosixPath

# A smaller file is soon sent again, and spares the requests and syncs of a resumable upload.
_RESUMABLE_FROM = 32 * 1024 * 1024


class Files:
    def __init__(self, http: SandboxHttp, base: str) -> None:
        self._http = http
        self._base = base
        self._routes = f"{base}/files"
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
        user: str | None = None,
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
        if in_place:
            self._http.require_checks("in_place")
        options = {"mode": mode, "sha256": sha256, "in_place": "true" if in_place else None}
        with open_source(source) as content:
            if resume and not conditions and content.size and content.size > _RESUMABLE_FROM:
                metadata = {"path": path, **options}
                self._check_frontend(user)
                send(self._http, f"{self._routes}/uploads", content, metadata, user, progress)
                return Uploaded(self._expanded(path, user), content.size)
            request = self._request("PUT", "upload", path, user, **options)
            request.body, request.progress = [content], progress
            request.headers, request.min_timeout = conditions, COMMIT_TIMEOUT
            with self._http.open(request) as response:
                response.read()
        answer = json_of(response)
        return Uploaded(answer["path"], answer["size"], response.headers.get("etag"))

    def download(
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
        request = self._request("GET", "download", path, user)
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
        keep, path = Filter(gitignore, exclude), self._absolute(str(path))
        self._check_frontend(user)
        copy = TreeCopy(self._http, self._routes, path, user, keep, update, compress, progress)
        sent = copy.upload(local_path(source))
        return sent or Unpacked(self._expanded(path, user), 0, 0)

    def download_tree(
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
        keep, path = Filter(gitignore, exclude), self._absolute(str(path))
        self._check_frontend(user)
        copy = TreeCopy(self._http, self._routes, path, user, keep, update, compress, progress)
        return copy.download(local_path(to), max_size)

    def search(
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
        request = self._request(
            "GET", "search", path, user, pattern=pattern, glob=glob, limit=limit, **options
        )
        answer = self._http.json(request)
        matches = Matches(map(Match.parse, answer["matches"]))
        matches.truncated, matches.unreadable = answer["truncated"], answer.get("unreadable", [])
        return matches

    def edit(
        self, path: RemotePath, old: str, new: str, *, all: bool = False, user: str | None = None
    ) -> int:
        """Replaces the one place where `old` stands, or `all` of them. Returns how many."""
        request = self._request("POST", "edit", path, user)
        request.json, request.min_timeout = {"old": old, "new": new, "all": all}, COMMIT_TIMEOUT
        return int((self._http.json(request))["replacements"])

    def stream(self, path: RemotePath, *, user: str | None = None) -> Generator[bytes, None, None]:
        """The file's content as it arrives. A broken transfer raises; it never just ends."""
        request = self._request("GET", "download", path, user)
        with closing(receive(self._http, request, 1, None)) as chunks:
            yield from chunks

    def watch(
        self, path: RemotePath = ".", *, recursive: bool = False, user: str | None = None
    ) -> Generator[Change, None, None]:
        """`ready`, and then each change after it. A cut shows as `overflow`."""
        path = self._expanded(self._absolute(str(path)), user)
        request = self._request("GET", "watch", path, user, recursive=recursive)
        with closing(changes(self._http, request)) as events:
            yield from events

    def stat(self, path: RemotePath, *, user: str | None = None) -> FileItem:
        answer = self._http.json(self._request("GET", "stat", path, user))
        return FileItem.parse(answer["item"])

    def etag(self, path: RemotePath, *, user: str | None = None) -> str:
        """The file's version, for `if_match`. Ask for it before reading the file."""
        # Not HEAD, whose errors have no reason. The content is left unread.
        request = self._request("GET", "download", path, user)
        with self._http.open(request) as response:
            return str(response.headers.get("etag", ""))

    def remove(self, path: RemotePath, *, recursive: bool = False, user: str | None = None) -> None:
        self._http.json(self._request("POST", "remove", path, user, recursive=recursive))

    def move(
        self, path: RemotePath, to: RemotePath, *, overwrite: bool = False, user: str | None = None
    ) -> None:
        to = self._absolute(str(to))
        self._http.json(self._request("POST", "move", path, user, to=to, overwrite=overwrite))

    def chmod(self, path: RemotePath, mode: str, *, user: str | None = None) -> None:
        self._http.json(self._request("POST", "chmod", path, user, mode=_mode(mode)))

    def read(self, path: RemotePath, *, user: str | None = None) -> bytes:
        """The whole file, in memory."""
        return b"".join([chunk for chunk in self.stream(path, user=user)])

    def list(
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
            request = self._request(
                "GET", "list", path, user, recursive=recursive, max_depth=max_depth, after=after
            )
            page = self._http.json(request)
            listing.extend(map(FileItem.parse, page["items"]))
            listing.unreadable += page.get("unreadable", [])
            if (after := page.get("next")) is None:
                return listing

    def mkdir(
        self,
        path: RemotePath,
        *,
        mode: str | None = None,
        recursive: bool = False,
        user: str | None = None,
    ) -> bool:
        """Whether the directory is new."""
        request = self._request("POST", "mkdir", path, user, mode=_mode(mode), recursive=recursive)
        return bool((self._http.json(request))["created"])

    def _request(
        self, method: str, route: str, path: RemotePath, user: str | None, **query: str | int | None
    ) -> Request:
        absolute = self._absolute(str(path))
        self._check_frontend(user)
        return Request(method, f"{self._routes}/{route}", {"path": absolute, "user": user, **query})

    def _check_frontend(self, user: str | None) -> None:
        if user is not None:
            self._http.require_checks("user")

    def _expanded(self, path: str, user: str | None) -> str:
        """As the sandbox spells it, if the token may ask."""
        if is_in_a_home(path):
            with suppress(TowlineError):
                return (self.stat(path, user=user)).path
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


def _mode(mode: str | None) -> str | None:
    # 0o644 would be sent as 420, which is a valid mode and the wrong one.
    if mode is not None and not isinstance(mode, str):
        raise TypeError('mode must be a string of octal digits, such as "644"')
    return mode

"""The local ends of transfers."""

import io
import os
import re
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

CHUNK_SIZE = 1024 * 1024

LocalPath = str | os.PathLike[str]
Progress = Callable[[int, int | None], object]
"""Called with the bytes moved so far, and the total if it is known."""


def local_path(path: LocalPath) -> Path:
    """With a leading `~` or `~user` expanded, unless there is such a file as it stands."""
    # A listing gives such names, and `Path` cannot spell `./~`.
    if os.path.lexists(path):
        return Path(path)
    expanded = Path(os.path.expanduser(path))
    is_unknown = is_in_a_home(os.fspath(path)) and is_in_a_home(str(expanded))
    if is_unknown and not os.path.lexists(expanded.parts[0]):
        raise FileNotFoundError(f"the home directory in {os.fspath(path)} is not known")
    return expanded


def is_in_a_home(path: str) -> bool:
    """Whether it begins with `~` or `~user`, and not with a file's name such as `~$report.docx`."""
    return bool(re.match(r"~([\w.-]*/|[\w-]*\Z)", path, re.ASCII))


class Source:
    """Bytes to send, from the file's present position on."""

    def __init__(self, file: IO[bytes], size: int | None) -> None:
        self._file = file
        self.size = size
        self.sent = 0
        self._written: int | None = None

    def after(self, offset: int) -> "Source":
        """What follows `offset` in a file of known size, unless it changed since the last call."""
        if isinstance(self._file, io.BufferedReader):
            written = os.fstat(self._file.fileno()).st_mtime_ns
            if self._written not in (None, written):
                raise OSError(f"{self._file.name} changed while it was being sent")
            self._written = written
        self._file.seek(offset)
        return Source(self._file, None if self.size is None else self.size - offset)

    def read(self) -> bytes:
        """The next chunk, or nothing at the end."""
        chunk = self._file.read(CHUNK_SIZE)
        self.sent += len(chunk)
        if self.size is None:
            return chunk
        # The last byte completes the request, so growth must be found before it is sent.
        grew = self.sent > self.size or (self.sent == self.size and self._file.read(1))
        if grew or (not chunk and self.sent < self.size):
            name = getattr(self._file, "name", "the file")
            raise OSError(f"{name} changed size while it was being sent")
        return chunk


@contextmanager
def open_source(content: LocalPath | bytes | IO[bytes]) -> Iterator[Source]:
    if isinstance(content, bytes | bytearray | memoryview):
        yield Source(io.BytesIO(content), memoryview(content).nbytes)
    elif isinstance(content, str | os.PathLike):
        with open(local_path(content), "rb") as file:
            # Pipes and the files of /proc claim a size of 0.
            yield Source(file, os.fstat(file.fileno()).st_size or None)
    elif isinstance(content, io.TextIOBase):
        raise TypeError("open the file in binary mode")
    else:
        yield Source(content, None)


def temporary_beside(path: Path) -> Path:
    """A new name in the same directory, from which a rename to `path` is atomic."""
    return path.with_name(f".towline-{secrets.token_hex(8)}.part")


class Destination:
    """A download, which has a temporary name until `commit`. A link is written through."""

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))
        self._mode = 0o666
        self._replaces = False
        with suppress(FileNotFoundError):
            mode = self._path.stat().st_mode
            if not stat.S_ISREG(mode):
                raise OSError(f"cannot download to {path}: it is not a regular file")
            self._mode, self._replaces = mode & 0o777, True
        self._temporary = temporary_beside(self._path)

    def __enter__(self) -> "Destination":
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = open(
            self._temporary, "xb", opener=lambda path, flags: os.open(path, flags, self._mode)
        )
        return self

    def write(self, chunk: bytes) -> None:
        self._file.write(chunk)

    def commit(self) -> None:
        self._file.flush()
        if self._replaces:
            self._temporary.chmod(self._mode)
        os.fsync(self._file.fileno())
        self._file.close()
        self._temporary.replace(self._path)

    def __exit__(self, *_: object) -> None:
        try:
            self._file.close()
        finally:
            self._temporary.unlink(missing_ok=True)

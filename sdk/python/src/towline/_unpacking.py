"""A sandbox's archive as a local directory. The archive is not to be trusted."""

import io
import json
import os
import shutil
import stat
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from ._errors import ApiError, TowlineError
from ._local import CHUNK_SIZE, temporary_beside
from ._models import Unpacked
from ._packing import GZIP_WINDOW
from ._selection import Filter

# The keys of the global pax header in which the sandbox's packer reports.
_CHANGED_KEY = "TOWLINE.changed"
_FAILURE_KEY = "TOWLINE.failure"
_REASON_KEY = "TOWLINE.reason"
_DAMAGED_KEY = "TOWLINE.damaged"


class Unpacker:
    """Keeps an archive in an unnamed file, so that a cut transfer changes nothing in `target`."""

    def __init__(
        self, target: Path, max_size: int, is_gzip: bool = False, keep: Filter | None = None
    ) -> None:
        self._gzip = zlib.decompressobj(GZIP_WINDOW) if is_gzip else None
        self._root = Path(os.path.realpath(target))
        self._max_size = max_size
        self._keep = keep or Filter()

    def __enter__(self) -> "Unpacker":
        nearest = next(path for path in (self._root, *self._root.parents) if path.exists())
        with self._writable_root():
            self._spool = tempfile.TemporaryFile(dir=nearest)
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def write(self, chunk: bytes) -> None:
        for piece in inflated(self._gzip, chunk) if self._gzip else [chunk]:
            self._check_size(self._spool.tell() + len(piece))
            self._spool.write(piece)

    def commit(self) -> Unpacked:
        if self._gzip and not self._gzip.eof:
            raise _not_whole("it is cut short")
        self._spool.flush()
        self._spool.seek(0)
        try:
            with (
                self._writable_root(),
                _Limited(io.FileIO(self._spool.fileno(), closefd=False)) as file,
                tarfile.open(fileobj=file, mode="r:") as archive,
            ):
                unpacked = self._unpack(archive)
                # `tarfile` takes a damaged or missing header for the end.
                file.seek(archive.offset)
                if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError("it is cut short")
                return unpacked
        except (tarfile.TarError, ValueError, TypeError, OverflowError, RecursionError) as cause:
            raise _not_whole(cause) from cause

    def _unpack(self, archive: tarfile.TarFile) -> Unpacked:
        is_new, files, size = not self._root.exists(), 0, 0
        directories: dict[Path, tuple[int, float]] = {}
        self._root.mkdir(parents=True, exist_ok=True)
        try:
            for entry in _entries(archive):
                path = self._place(entry)
                if entry.isdir():
                    path.mkdir(parents=True, exist_ok=True)
                    if is_new or path != self._root:
                        _make_writable(path)
                        directories[path] = entry.mode, entry.mtime
                    continue
                if entry.isreg():
                    files, size = files + 1, size + max(entry.size, 0)
                    self._check_size(size)
                path.parent.mkdir(parents=True, exist_ok=True)
                _put(path, entry, archive.extractfile(entry) if entry.isreg() else None)
        finally:
            # Children first, since a parent's mode may shut them off.
            for path in sorted(directories, reverse=True):
                _describe(path, *directories[path])
        warnings = json.loads(archive.pax_headers.get(_CHANGED_KEY, "[]"))
        return Unpacked(str(self._root), files, size, tuple(map(str, warnings)))

    @contextmanager
    def _writable_root(self) -> Iterator[None]:
        """A target that exists keeps its mode, which an earlier download may have set."""
        mode = _make_writable(self._root) if self._root.is_dir() else None
        try:
            yield
        finally:
            if mode is not None:
                self._root.chmod(mode)

    def _place(self, entry: tarfile.TarInfo) -> Path:
        """Where `entry` goes, with no link on the way there."""
        name, why = PurePosixPath(entry.name), "it would land outside the target"
        path = self._root / name
        # A file or link replaces a link of its own name, whereas a directory is entered.
        directory = Path(os.path.realpath(path if entry.isdir() else path.parent))
        if not (entry.isdir() or entry.isreg() or entry.issym()):
            why = "it is not a file, a directory or a symbolic link"
        elif not name.is_absolute() and ".." not in path.parts:
            # Past a loop of links, `realpath` resolves no more, so its result is checked too.
            is_real = not any(step.is_symlink() for step in (directory, *directory.parents))
            if is_real and directory.is_relative_to(self._root):
                place, why = (
                    directory if entry.isdir() else directory / path.name,
                    "it was to be left out",
                )
                if not self._is_left_out(place, entry.isdir()):
                    return place
        raise TowlineError(f"the entry {entry.name!r} is refused: {why}", "unsafe_entry")

    def _is_left_out(self, place: Path, is_directory: bool) -> bool:
        """The sandbox may not have kept to the filter. A link would lead around a mere name."""
        parts = () if self._keep.is_empty() else place.relative_to(self._root).parts
        return any(
            self._keep.leaves_out("/".join(parts[:count]), is_directory or count < len(parts))
            for count in range(1, len(parts) + 1)
        )

    def _check_size(self, size: int) -> None:
        if size > self._max_size:
            message = f"the archive is over max_size, {self._max_size} bytes"
            raise TowlineError(message, "too_large")


class _Limited(io.BufferedReader):
    """`tarfile` holds a long name whole, however long its header says that it is."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or not 0 <= size <= CHUNK_SIZE:
            raise tarfile.ReadError("it has a header of over 1 MB")
        return super().read(size)


def _entries(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Reads one header ahead, since the report after a file may say that it is damaged."""
    held, report = None, archive.pax_headers
    try:
        while (entry := archive.next()) and _FAILURE_KEY not in report:
            # `tarfile` would keep every header that it has read.
            archive.members.clear()  # type: ignore[attr-defined]
            if held:
                yield held
            held = entry
    except tarfile.TarError:
        if held:
            yield held
        raise
    if held and _DAMAGED_KEY not in report:
        yield held
    if _FAILURE_KEY in report:
        message = f"the copy is incomplete: {report[_FAILURE_KEY]}"
        raise ApiError(message, report.get(_REASON_KEY, "io_error"), 500)


def _make_writable(directory: Path) -> int | None:
    """Returns the mode that it had, if that had to change."""
    mode = stat.S_IMODE(directory.stat().st_mode)
    if mode & stat.S_IRWXU == stat.S_IRWXU:
        return None
    directory.chmod(mode | stat.S_IRWXU)
    return mode


def _put(path: Path, entry: tarfile.TarInfo, content: IO[bytes] | None) -> None:
    temporary = temporary_beside(path)
    try:
        if content is None:
            temporary.symlink_to(entry.linkname)
        else:
            with open(temporary, "xb", opener=lambda to, flags: os.open(to, flags, 0o600)) as file:
                shutil.copyfileobj(content, file, CHUNK_SIZE // 4)
                # Only a file that replaces another has something to lose in a power cut.
                if os.path.lexists(path):
                    file.flush()
                    os.fsync(file.fileno())
            _describe(temporary, entry.mode, entry.mtime)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _describe(path: Path, mode: int, mtime: float) -> None:
    os.utime(path, (mtime, mtime))
    path.chmod(mode & 0o777)


def inflated(gzip: "zlib._Decompress", chunk: bytes) -> Iterator[bytes]:
    """A piece at a time, since a chunk may grow a thousandfold."""
    try:
        while not gzip.eof and (piece := gzip.decompress(chunk, CHUNK_SIZE)):
            yield piece
            chunk = gzip.unconsumed_tail
    except zlib.error as cause:
        raise _not_whole(cause) from cause


def _not_whole(cause: object) -> TowlineError:
    return TowlineError(f"the archive is not a whole tar: {cause}", "invalid_archive")

"""A local directory, which may be in use, as an archive for a sandbox."""

import errno
import io
import os
import stat
import tarfile
import time
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, TYPE_CHECKING

from ._local import CHUNK_SIZE
from ._selection import ROOT, Entry

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# As `wbits`, it asks zlib for the gzip format.
GZIP_WINDOW = 16 + zlib.MAX_WBITS
# How often a large file is packed if it shrinks each time. The last entry of a name wins.
_MAX_TRIES = 3
# What the directory listed is gone, or something of another kind has taken its name.
_VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ESTALE)
# A link or a FIFO may have taken a file's name. Windows has neither flag.
_OPEN_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class Packer(io.RawIOBase):
    """A directory as a tar, made as it is read. Devices, FIFOs and sockets are left out.

    `warnings` names the files that vanished or changed, and `errors` those that cannot be read.
    """

    def __init__(self, root: Path, compress: bool, entries: Iterable[Entry]) -> None:
        self.warnings: list[str] = []
        self.errors: list[OSError] = []
        self._root, self._entries = root, entries
        # A file from this second on could change again within the second of its time, and then seem
        # unchanged. So its time keeps its fraction, for which a tar needs two more blocks.
        self._recent_from = int(time.time()) - 1
        self._pieces = _gzipped(self._walk()) if compress else self._walk()
        self._piece = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        self._piece = self._piece or memoryview(next(filter(None, self._pieces), b""))
        room = memoryview(buffer)
        count = min(len(room), len(self._piece))
        room[:count], self._piece = self._piece[:count], self._piece[count:]
        return count

    def close(self) -> None:
        self._pieces.close()
        super().close()

    def _walk(self) -> Generator[bytes, None, None]:
        for name, error in self._entries:
            path = self._root / name
            if error:
                self._leave_out(path, error)
                continue
            try:
                found = path.stat() if name == ROOT else path.lstat()
                if stat.S_ISDIR(found.st_mode):
                    yield self._header(path, found, tarfile.DIRTYPE)
                elif stat.S_ISLNK(found.st_mode):
                    yield self._header(path, found, tarfile.SYMTYPE, link=os.readlink(path))
            except OSError as cause:
                self._leave_out(path, cause)
                continue
            if stat.S_ISREG(found.st_mode):
                yield from self._file(path)
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _file(self, path: Path) -> Iterator[bytes]:
        # An entry that fell short is filled up only once another can follow, or it would be stored.
        owed = 0
        for _ in range(_MAX_TRIES):
            with ExitStack() as cleanup:
                try:
                    file = cleanup.enter_context(open(path, "rb", opener=_open))
                    before = os.fstat(file.fileno())
                    # Read before the header is made, so that a small file's has its true size.
                    piece = file.read(min(before.st_size, CHUNK_SIZE))
                except OSError as error:
                    if owed:
                        break
                    self._leave_out(path, error)
                    return
                for zeros in range(owed, 0, -CHUNK_SIZE):
                    yield bytes(min(zeros, CHUNK_SIZE))
                owed = yield from self._entry(path, file, before, piece)
            if not owed:
                return
            self.warnings.append(f"{path} shrank while it was read")
        raise OSError(errno.EIO, "it shrank, and could not be read whole", str(path))

    def _entry(
        self, path: Path, file: IO[bytes], before: os.stat_result, piece: bytes
    ) -> Generator[bytes, None, int]:
        """Returns the bytes that the entry lacks, if the file ended before its header's size."""
        left = size = len(piece) if len(piece) < CHUNK_SIZE else before.st_size
        yield self._header(path, before, tarfile.REGTYPE, size)
        while piece:
            yield piece
            left -= len(piece)
            try:
                piece = file.read(min(left, CHUNK_SIZE))
            except OSError as error:
                raise _naming(path, error) from error
        padding = -size % tarfile.BLOCKSIZE
        if left:
            return left + padding
        yield bytes(padding)
        after = os.fstat(file.fileno())
        if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
            self.warnings.append(f"{path} changed while it was read")
        return 0

    def _leave_out(self, path: Path, error: OSError) -> None:
        if error.errno in _VANISHED:
            self.warnings.append(f"{path} vanished before it was read")
        else:
            self.errors.append(_naming(path, error))

    def _header(
        self, path: Path, found: os.stat_result, kind: bytes, size: int = 0, link: str = ""
    ) -> bytes:
        entry = tarfile.TarInfo(path.relative_to(self._root).as_posix())
        entry.mode, entry.mtime = stat.S_IMODE(found.st_mode), found.st_mtime_ns // 10**9
        entry.type, entry.size, entry.linkname = kind, size, link
        if kind != tarfile.REGTYPE or entry.mtime < self._recent_from:
            return entry.tobuf(tarfile.GNU_FORMAT)
        exact = {"mtime": f"{entry.mtime}.{found.st_mtime_ns % 10**9:09}"}
        return _pax_header(exact) + entry.tobuf(tarfile.GNU_FORMAT)


def _pax_header(records: dict[str, str]) -> bytes:
    """For the next entry. Its name and size stay in GNU's format, which has no limit on either."""
    carrier = tarfile.TarInfo()
    carrier.pax_headers = records
    return carrier.tobuf(tarfile.PAX_FORMAT)[: -tarfile.BLOCKSIZE]


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | _OPEN_FLAGS)


def _naming(path: Path, error: OSError) -> OSError:
    return OSError(error.errno, error.strerror, str(path))


def _gzipped(pieces: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    gzip = zlib.compressobj(wbits=GZIP_WINDOW)
    with closing(pieces):
        yield from map(gzip.compress, pieces)
    yield gzip.flush()

"""A local directory as an archive, for a sandbox."""

import io
import os
import stat
import tarfile
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

from ._local import Source

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class Packer(io.RawIOBase):
    """A directory as a tar, made as it is read. Devices, FIFOs and sockets are left out."""

    def __init__(self, root: Path) -> None:
        self._pieces = _pieces(root)
        self._piece = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        self._piece = self._piece or memoryview(next(self._pieces, b""))
        room = memoryview(buffer)
        count = min(len(room), len(self._piece))
        room[:count], self._piece = self._piece[:count], self._piece[count:]
        return count

    def close(self) -> None:
        self._pieces.close()
        super().close()


def _pieces(root: Path) -> Generator[bytes, None, None]:
    waiting = [root]
    while waiting:
        path = waiting.pop()
        found = path.stat() if path == root else path.lstat()
        entry = tarfile.TarInfo(path.relative_to(root).as_posix())
        entry.mode, entry.mtime = stat.S_IMODE(found.st_mode), int(found.st_mtime)
        if stat.S_ISDIR(found.st_mode):
            entry.type = tarfile.DIRTYPE
            waiting += path.iterdir()
        elif stat.S_ISLNK(found.st_mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
        elif stat.S_ISREG(found.st_mode):
            entry.size = found.st_size
        else:
            continue
        yield entry.tobuf(tarfile.GNU_FORMAT)
        if entry.size:
            with open(path, "rb") as file:
                yield from iter(Source(file, entry.size).read, b"")
            if padding := -entry.size % tarfile.BLOCKSIZE:
                yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)

"""A tree's names, sizes and times, by which a copy leaves out what its target already has."""

import os
import posixpath
import re
import stat
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from ._errors import TowlineError
from ._packing import GZIP_WINDOW
from ._selection import ROOT, Entry, Filter
from ._unpacking import inflated

MEDIA_TYPE = "application/octet-stream"
# As in the sandbox: about two million files.
_MAX_SIZE = 128 * 1024 * 1024
_MAX_RECORD = 16 * 1024
_RECORD = re.compile(
    rb"(?P<kind>[fd?]|(?P<is_link>l)) (?P<mode>[0-7]{1,4}) (?P<size>\d{1,20}) (?P<time>-?\d{1,20}) "
    rb"(?P<name>[^\0]+)\0(?(is_link)(?P<link>[^\0]*)\0)"
)

Record = re.Match[bytes]


def describe(root: Path, entries: Iterable[Entry]) -> dict[bytes, Entry]:
    """Each entry by its record. One that cannot be read always differs, so that packing says so."""
    records = {}
    for name, error in entries:
        try:
            record = None if error else _record(os.path.join(root, name), os.fsencode(name))
        except OSError as cause:
            error = cause
        if error:
            record = b"? 0 0 0 %s\0" % os.fsencode(name)
        if record:
            records[record] = name, error
    return records


def encode(records: Iterable[bytes]) -> bytes:
    gzip = zlib.compressobj(wbits=GZIP_WINDOW)
    return gzip.compress(b"".join(records)) + gzip.flush()


class Reader:
    """Reads a gzipped manifest from a sandbox, which is not to be trusted."""

    def __init__(self) -> None:
        self._gzip = zlib.decompressobj(GZIP_WINDOW)
        self._rest, self._size = b"", 0

    def feed(self, chunk: bytes) -> Iterator[Record]:
        for piece in inflated(self._gzip, chunk):
            self._size += len(piece)
            if self._size > _MAX_SIZE:
                raise TowlineError("the sandbox's manifest is over 128 MB", "too_large")
            text, position = self._rest + piece, 0
            while record := _RECORD.match(text, position):
                if not _leads_down(record["name"]):
                    raise invalid(f"{record['name'][:200]!r} is not inside the directory")
                yield record
                position = record.end()
            self._rest = text[position:]
            if len(self._rest) > _MAX_RECORD:
                self.finish()

    def finish(self) -> None:
        if self._rest or not self._gzip.eof:
            raise invalid(f"{self._rest[:200]!r} is no whole record")


class Target:
    """It follows no link and looks at nothing left out, so a manifest learns of no other files."""

    def __init__(self, root: Path, keep: Filter) -> None:
        self._root = root
        self._keep = keep
        self._entered = {""}

    def lacking(self, records: Iterable[Record]) -> bytes:
        return b"".join(record[0] for record in records if not self._has(record))

    def _has(self, record: Record) -> bool:
        name, kind = os.fsdecode(record["name"]), record["kind"]
        if name == ROOT:
            return kind == b"d" and os.path.isdir(self._root)
        is_reached = posixpath.dirname(name) in self._entered
        if not is_reached or self._keep.leaves_out(name, kind == b"d"):
            return False
        path = os.path.join(self._root, name)
        try:
            found = os.lstat(path)
            if stat.S_ISLNK(found.st_mode):
                # Its files would be written through the link, over others found unchanged.
                if kind == b"d":
                    message = f"{path!r} is a link, and a directory in the source; remove it"
                    raise TowlineError(message, "already_exists")
                return os.fsencode(os.readlink(path)) == record["link"]
        except OSError:
            return False
        # Windows keeps no modes.
        has_mode = os.name == "nt" or found.st_mode & 0o777 == int(record["mode"], 8) & 0o777
        # Listed as a file, a directory would get past a pattern that ends with `/`.
        if kind == b"d" and stat.S_ISDIR(found.st_mode):
            self._entered.add(name)
            return has_mode
        is_file = kind == b"f" and stat.S_ISREG(found.st_mode)
        return is_file and has_mode and _is_same_file(found, record)


def invalid(cause: str) -> TowlineError:
    return TowlineError(f"the sandbox's manifest is not valid: {cause}", "invalid_manifest")


def _record(path: str, name: bytes) -> bytes | None:
    found = os.lstat(path)
    mode = found.st_mode & 0o777
    if stat.S_ISREG(found.st_mode):
        return b"f %o %d %d %s\0" % (mode, found.st_size, found.st_mtime_ns // 10**6, name)
    if stat.S_ISDIR(found.st_mode):
        return b"d %o 0 0 %s\0" % (mode, name)
    if stat.S_ISLNK(found.st_mode):
        return b"l 777 0 0 %s\0%s\0" % (name, os.fsencode(os.readlink(path)))
    return None


def _leads_down(name: bytes) -> bool:
    if os.name == "nt" and re.search(rb"[\\:]", name):
        return False
    return name == b"." or {b"", b".", b".."}.isdisjoint(name.split(b"/"))


def _is_same_file(found: os.stat_result, record: Record) -> bool:
    """A tar has whole seconds for all but the newest files, and a float is a little off."""
    earlier, later = sorted((found.st_mtime_ns // 10**6, int(record["time"])))
    is_same_time = later - earlier <= 1 or earlier == later // 1000 * 1000
    return found.st_size == int(record["size"]) and is_same_time

"""Server-sent events, read as bytes: httpx's lines also end at U+2028, which JSON may hold."""

import json

from ._models import Json


class EventParser:
    """Gives out whole events only, so one that a cut left unfinished is never seen."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Json]:
        events = []
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            line = b"".join((self._line, piece)).removesuffix(b"\r")
            self._line.clear()
            if line.startswith(b"data:"):
                self._data.append(line.removeprefix(b"data:"))
            elif not line and self._data:
                events.append(json.loads(b"\n".join(self._data)))
                self._data.clear()
        self._line += rest
        return events

"""A process's output, from the frames of a WebSocket to text."""

import codecs
import re

from ._commands import Output
from ._models import Json

_STDOUT, _STDERR = 1, 2
# The most that waits behind an unfinished character, which may never be finished.
_MAX_HELD = 64 * 1024


class _Channel:
    def __init__(self, follows_gap: bool) -> None:
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.text = ""
        self.follows_gap = follows_gap

    def feed(self, data: bytes) -> None:
        if self.follows_gap:
            # The end of a character whose start was dropped.
            data, self.follows_gap = re.sub(rb"\A[\x80-\xbf]{1,3}", b"", data), False
        self.text += self.decoder.decode(data)

    def unfinished(self) -> int:
        return len(self.decoder.getstate()[0])

    def take(self, final: bool) -> str:
        text, self.text = self.text + self.decoder.decode(b"", final), ""
        return text


class OutputDecoder:
    """Makes `Output`s whose `next` is never inside a character, as the output route's are."""

    def __init__(self, after: int) -> None:
        self.position = after
        """The number of the next byte to be fed."""
        self._channels = {_STDOUT: _Channel(False), _STDERR: _Channel(False)}
        self._given = after
        self._dropped = 0
        # The channel of the newest bytes, and how many of them it has had in a row.
        self._last, self._run = _STDOUT, 0

    def feed(self, frame: bytes) -> None:
        channel, data = frame[0], frame[1:]
        self._channels[channel].feed(data)
        self._run = len(data) + (self._run if channel == self._last else 0)
        self._last = channel
        self.position += len(data)

    def take(self) -> Output | None:
        """What has been fed, unless none of it can be given yet."""
        unfinished = sum(channel.unfinished() for channel in self._channels.values())
        at_the_end = min(self._channels[self._last].unfinished(), self._run)
        if unfinished > at_the_end and self.position - self._given <= _MAX_HELD:
            return None
        end = self.position - at_the_end
        return self._output(end, final=False) if end > self._given else None

    def skip(self, count: int) -> Output | None:
        """Notes a gap, and returns what came before it."""
        before = self._output(self.position) if self.position > self._given else None
        self._channels = {_STDOUT: _Channel(True), _STDERR: _Channel(True)}
        self.position += count
        self._dropped = count
        return before

    def finish(self, exit_message: Json) -> Output:
        return self._output(self.position, exit_message=exit_message)

    def _output(self, end: int, final: bool = True, exit_message: Json | None = None) -> Output:
        stdout, stderr = (channel.take(final) for channel in self._channels.values())
        fields = {"stdout": stdout, "stderr": stderr, "next": end, "dropped": self._dropped}
        self._given, self._dropped = end, 0
        return Output.parse((exit_message or {"returncode": None}) | fields)

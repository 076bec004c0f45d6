"""A process's WebSocket: following its output, and sending it input and controls."""

from collections.abc import AsyncGenerator, Iterable
from time import monotonic

from .._commands import Output
from .._errors import ApiError, TowlineError
from .._models import Json
from .._output import OutputDecoder
from .http import AsyncHttp, Request
from .retry import SILENCE, AsyncRetryPolicy
from .websocket import AsyncWebSocket, Message, Pong, connect


async def follow(http: AsyncHttp, process: str, after: int) -> AsyncGenerator[Output, None]:
    """The output of the process at that path, up to its exit."""
    decoder, retry = OutputDecoder(after), AsyncRetryPolicy(http.resume_timeout)
    while True:
        query = {"after": decoder.position}
        request = Request("GET", f"{process}/attach", query, min_timeout=SILENCE)
        try:
            async with connect(http, request) as socket:
                # Its pong shows that the connection works, even if the process is quiet.
                await socket.send()
                while True:
                    messages = await socket.receive()
                    if messages:
                        retry.reset()
                    for page in _decode(decoder, messages):
                        yield page
                        if page.returncode is not None:
                            return
        except TowlineError as error:
            await retry.wait_or_raise(error)


async def send(http: AsyncHttp, process: str, messages: Iterable[bytes | Json]) -> bool:
    """Sends each once the one before was taken. Returns false if an exit left some unsent."""
    # A sender that also read would set the process's pace, and leave a slower follower behind.
    request = Request("GET", f"{process}/attach", optional={"output": "false"})
    async with connect(http, request) as socket:
        is_running = True
        for message in messages:
            if not is_running:
                return False
            await socket.send(message)
            is_running = await _is_taken(socket, http.timeout)
    return True


async def _is_taken(socket: AsyncWebSocket, timeout: float) -> bool:
    """The executor acts on a message before it reads the next, so a pong confirms it."""
    deadline = monotonic() + timeout
    while True:
        # The executor's pings must not restart the wait.
        messages = await socket.receive(max(deadline - monotonic(), 0.001))
        if any(_kind(message) == "exit" for message in messages):
            return False
        if Pong() in messages:
            return True


def _decode(decoder: OutputDecoder, messages: list[Message]) -> list[Output]:
    pages: list[Output | None] = []
    for message in messages:
        if isinstance(message, bytes):
            decoder.feed(message)
        elif isinstance(message, dict) and _kind(message) == "dropped":
            pages.append(decoder.skip(message["bytes"]))
        elif isinstance(message, dict) and _kind(message) == "exit":
            pages.append(decoder.finish(message))
    return [page for page in [*pages, decoder.take()] if page]


def _kind(message: Message) -> str | None:
    """The `type` of a text message. An error is raised."""
    if not isinstance(message, dict):
        return None
    if message["type"] == "error":
        raise ApiError(message["message"], message["reason"], message["code"])
    return str(message["type"])

"""A WebSocket on a connection of httpx's, so that it has the client's proxy, TLS and token."""

import base64
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

import httpcore
from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Protocol, Side

from .._errors import ConnectionLost, from_response
from .._models import Json
from .http import AsyncHttp, Request

_MAX_MESSAGE = 4 * 1024 * 1024
_READ_SIZE = 1024 * 1024


@dataclass(frozen=True)
class Pong:
    """The peer has read all that was sent before the ping."""


Message = bytes | Json | Pong
"""A binary message, a text message's JSON, or the answer to a ping."""


class AsyncWebSocket:
    """`timeout` bounds each silence. Every failure is a `ConnectionLost`."""

    def __init__(self, stream: httpcore.AsyncNetworkStream, timeout: float) -> None:
        self._stream = stream
        self._timeout = timeout
        self._protocol = Protocol(Side.CLIENT, max_size=_MAX_MESSAGE)
        self._fragments: list[Frame] = []

    async def send(self, *messages: bytes | Json) -> None:
        """Sends them, and then a ping."""
        for message in messages:
            if isinstance(message, bytes):
                self._protocol.send_binary(message)
            else:
                self._protocol.send_text(json.dumps(message).encode())
        self._protocol.send_ping(b"")
        await self._flush(self._timeout)

    async def receive(self, timeout: float | None = None) -> list[Message]:
        """What one read completes, which may be nothing."""
        try:
            data = await self._stream.read(_READ_SIZE, timeout or self._timeout)
        except (httpcore.NetworkError, httpcore.TimeoutException) as cause:
            raise _broken(cause) from cause
        if not data or self._protocol.close_sent:
            raise ConnectionLost("the WebSocket ended early", "connection_lost")
        self._protocol.receive_data(data)
        frames = [it for it in self._protocol.events_received() if isinstance(it, Frame)]
        messages = [it for it in map(self._assemble, frames) if it is not None]
        # These are answers to pings. If they cannot be sent, the next read fails too.
        with suppress(ConnectionLost):
            await self._flush(self._timeout)
        return messages

    async def leave(self) -> None:
        """Says goodbye if that takes no waiting."""
        if not self._protocol.close_sent:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
            with suppress(ConnectionLost):
                await self._flush(0.1)

    def _assemble(self, frame: Frame) -> Message | None:
        if frame.opcode is Opcode.PONG:
            return Pong()
        if frame.opcode in (Opcode.PING, Opcode.CLOSE):
            return None
        self._fragments.append(frame)
        if not frame.fin:
            return None
        fragments, self._fragments = self._fragments, []
        data = b"".join(fragment.data for fragment in fragments)
        return data if fragments[0].opcode is Opcode.BINARY else dict(json.loads(data))

    async def _flush(self, timeout: float) -> None:
        try:
            await self._stream.write(b"".join(self._protocol.data_to_send()), timeout)
        except (httpcore.NetworkError, httpcore.TimeoutException) as cause:
            raise _broken(cause) from cause


@asynccontextmanager
async def connect(http: AsyncHttp, request: Request) -> AsyncIterator[AsyncWebSocket]:
    headers = request.headers | {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(secrets.token_bytes(16)).decode(),
    }
    async with http.open(replace(request, headers=headers)) as response:
        if response.status_code != 101:
            await response.aread()
            raise from_response(response)
        timeout = max(http.timeout, request.min_timeout)
        socket = AsyncWebSocket(response.extensions["network_stream"], timeout)
        yield socket
        await socket.leave()


def _broken(cause: Exception) -> ConnectionLost:
    reason = "timeout" if isinstance(cause, httpcore.TimeoutException) else "connection_lost"
    return ConnectionLost(f"the WebSocket broke: {str(cause) or type(cause).__name__}", reason)

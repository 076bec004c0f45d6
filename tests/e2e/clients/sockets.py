"""Runs a command, then talks to a WebSocket server of its own through a port route."""

import asyncio
import json
import sys

from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

url, token = sys.argv[1:]


async def measure(socket):
    await socket.send(f"{socket.request.path} {len(await socket.recv())}")
    await socket.close(4001)


async def main():
    async with connect(f"{url}/exec?token={token}") as socket:
        await socket.send(json.dumps({"type": "start", "command": "tr a-z A-Z"}))
        await socket.send(b"\0hello")
        await socket.send(json.dumps({"type": "eof"}))
        _started, *output, last = [message async for message in socket]
        print(b"".join(frame[1:] for frame in output).decode(), json.loads(last)["returncode"])

    async with serve(measure, "127.0.0.1", 0, subprotocols=["chat"]) as server:
        room = f"{url}/ports/{server.sockets[0].getsockname()[1]}/room?a=1&token={token}"
        async with connect(room, subprotocols=["other", "chat"]) as socket:
            await socket.send(bytes(1 << 20))
            answer = await socket.recv()
            await socket.wait_closed()
            print(socket.subprotocol, answer, socket.close_code)


asyncio.run(main())

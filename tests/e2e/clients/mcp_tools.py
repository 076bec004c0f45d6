"""Uses Towline's MCP tools with the official client, and reports on each way to connect."""

import asyncio
import json
import os
from pathlib import Path

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

BOX = os.environ["BOX"]
PID = Path(os.environ["WORKSPACE"], "pid")


def connect(transport):
    if transport == "stdio":
        return StdioServerParameters(command="towline", args=["mcp", BOX], env=dict(os.environ))
    headers = {"Authorization": f"Bearer {os.environ['TOWLINE_TOKEN']}"}
    url = f"{os.environ['TOWLINE_URL']}/api/agent/{BOX}/mcp"
    return streamable_http_client(url, http_client=httpx2.AsyncClient(headers=headers, timeout=60))


async def comes_true(condition):
    for _ in range(2000):
        if condition():
            return True
        await asyncio.sleep(0.01)
    return False


async def cancelling_kills(client):
    arguments = {"command": os.environ["SLEEPER"], "wait": 50}
    call = asyncio.create_task(client.call_tool("exec", arguments))
    assert await comes_true(PID.exists)
    process = Path("/proc", PID.read_text().strip())
    PID.unlink()
    call.cancel()
    return await comes_true(lambda: not process.exists())


async def report(mode, transport):
    async with Client(connect(transport), mode=mode) as client:

        async def content(tool, **arguments):
            return (await client.call_tool(tool, arguments)).content[0]

        await content("write", path="a", content="grüß\u2028dich")
        return {
            "revision": client.protocol_version,
            "transport": transport,
            "tools": len((await client.list_tools()).tools),
            "read": (await content("read", path="a")).text,
            "image": (await content("read", path="image")).mime_type,
            "missing": (await client.call_tool("read", {"path": "missing"})).is_error,
            "killed": await cancelling_kills(client),
            "exec": (await content("exec", command="echo hi")).text,
        }


for mode in ["auto", "legacy"]:
    for transport in ["http", "stdio"]:
        print(json.dumps(asyncio.run(report(mode, transport))))

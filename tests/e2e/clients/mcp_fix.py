"""Fixes a failing test as a model would: each call is made from what earlier ones returned.

It is given no address, token or path, only the command `towline mcp`.
"""

import asyncio
import json
import re

from mcp import Client, StdioServerParameters

TESTS = "python3 -B -m unittest"


async def main():
    async with Client(StdioServerParameters(command="towline", args=["mcp"])) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result
            return result.content[0].text

        sandbox = json.loads(await call("sandbox_list"))["name"]
        failure = await call("exec", sandbox=sandbox, command=TESTS, wait=50)
        assert failure.endswith("[Exit code 1.]"), failure
        function = re.search(r"assertEqual\((\w+)\(", failure)[1]
        [found] = (await call("grep", sandbox=sandbox, pattern=rf"def {function}\b")).splitlines()
        path, line, _ = found.split(":", 2)
        lines = await call("read", sandbox=sandbox, path=path, offset=int(line), limit=2)
        old = lines.splitlines()[1].split("\t", 1)[1]
        await call("edit", sandbox=sandbox, path=path, old=old, new=old.replace(" + 1", ""))
        print(await call("exec", sandbox=sandbox, command=TESTS, wait=50))


asyncio.run(main())

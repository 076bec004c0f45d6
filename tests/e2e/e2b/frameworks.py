"""Uses an agent framework's E2B back end as it comes. The argument names the framework."""

import asyncio
import io
import os
import sys
from pathlib import Path

import e2b

assert os.environ.get("IN_E2B_RIG"), "run this with rig.sh: the SDK would call E2B's own hosts"


async def openai_agents():
    from agents.extensions.sandbox import E2BSandboxClient, E2BSandboxClientOptions

    client = E2BSandboxClient()
    session = await client.create(options=E2BSandboxClientOptions(sandbox_type="e2b"))
    async with session:
        assert len(e2b.Sandbox.list().next_items()) == 1
        await session.write(Path("in.txt"), io.BytesIO(b"towline"))
        result = await session.exec("tr a-z A-Z <in.txt >out.txt; pwd; exit 3")
        assert (result.exit_code, result.stdout) == (3, b"/workspace\n"), result
        assert (await session.read(Path("out.txt"))).read() == b"TOWLINE"
    await client.delete(session)


async def langchain():
    from langchain_e2b import AsyncE2BSandbox, E2BSandbox

    with e2b.Sandbox.create() as sandbox:
        backend = E2BSandbox(sandbox=sandbox)
        assert backend.write("/home/user/in.txt", "towline").error is None
        result = backend.execute("tr a-z A-Z <in.txt >out.txt; pwd; exit 3")
        assert (result.exit_code, result.output) == (3, "/home/user\n"), result
        found, missing = backend.download_files(["/home/user/out.txt", "/home/user/missing"])
        assert (found.content, missing.error) == (b"TOWLINE", "file_not_found")
        assert backend.execute("sleep 60", timeout=1).exit_code == 124

        backend = AsyncE2BSandbox(sandbox=await e2b.AsyncSandbox.connect(sandbox.sandbox_id))
        await backend.aupload_files([("/home/user/more.txt", b" too")])
        assert (await backend.aexecute("cat out.txt more.txt")).output == "TOWLINE too"


asyncio.run({"openai-agents": openai_agents, "langchain": langchain}[sys.argv[1]]())
assert e2b.Sandbox.list().next_items() == []
print("ended")

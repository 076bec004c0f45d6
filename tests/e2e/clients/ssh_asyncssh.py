"""Usage: ssh_asyncssh.py HOST PORT USER KEY (files HOME | commands CASES | link NAME)

Prints what asyncssh observes of an SSH server on this machine, as JSON. The right values, the
files that HOME holds at first and the CASES are in ../ssh/parity/.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import asyncssh
from asyncssh import SFTPAttrs


async def code(action):
    try:
        await action
    except asyncssh.SFTPError as error:
        return error.code
    return 0


def describe(found):
    return [f"{found.permissions:o}", found.size, found.mtime]


async def files(client, home):
    local = Path.cwd()
    os.chdir(home)
    sftp, seen = await client.start_sftp_client(), {}

    async def write(path, text, mode="w"):
        async with sftp.open(path, mode) as file:
            await file.write(text)

    async def read(path):
        async with sftp.open(path) as file:
            return await file.read()

    seen["realpath"] = [await sftp.realpath(path) for path in (".", "many/../new", "dangling")]
    large = os.urandom(3_000_001)
    (local / "sent").write_bytes(large)
    await sftp.put(local / "sent", "large")
    await sftp.get("large", local / "back")
    seen["large file"] = [path.read_bytes() == large for path in (Path("large"), local / "back")]
    await write("résumé 報告", "grüß\r\n")
    seen["non-ASCII"] = [await read("résumé 報告"), "résumé 報告" in await sftp.listdir()]

    found = await sftp.stat("planted")
    seen["stat"] = [*describe(found), found.uid, found.gid]
    async with sftp.open("planted") as file:
        seen["fstat"] = describe(await file.stat())
        seen["read at the end"] = [await file.read(10, 7), await file.read(10, 10)]
        systems = [await sftp.statvfs("."), await file.statvfs()]
    real = os.statvfs(".")
    sizes = (real.f_frsize, real.f_blocks, real.f_namemax)
    seen["statvfs"] = [(found.frsize, found.blocks, found.namemax) == sizes for found in systems]
    names = await sftp.listdir("many")
    seen["listing"] = sorted(int(name) for name in names if name.isdigit()) == list(range(300))
    seen["dots"] = sorted(await sftp.listdir("open"))
    entry = next(entry for entry in await sftp.readdir() if entry.filename == "planted")
    seen["long name"] = entry.longname.split()

    await sftp.mkdir("folder", SFTPAttrs(permissions=0o750))
    seen["mkdir"] = describe(await sftp.stat("folder"))[0]
    await sftp.rename("folder", "moved")
    await sftp.rmdir("moved")
    seen["rmdir"] = [os.path.exists("folder"), os.path.exists("moved")]
    await write("a", "first")
    await write("b", "second")
    await sftp.rename("a", "c")
    seen["rename"] = [await code(sftp.rename("c", "b")), await read("b"), await read("c")]
    await sftp.posix_rename("c", "b")
    seen["posix-rename"] = [await read("b"), os.path.exists("c")]

    await sftp.symlink("planted", "link")
    seen["symlink"] = [os.readlink("link"), await sftp.readlink("link"), await read("link")]
    seen["lstat"] = describe(await sftp.lstat("link"))[:2]
    await sftp.symlink("nowhere", "broken")
    seen["symlink to nothing"] = [os.path.islink("broken"), os.path.islink("nowhere")]
    await sftp.link("large", "hard")
    seen["hard link"] = os.path.samefile("large", "hard")
    await sftp.remote_copy("large", "copy")
    seen["copy-data"] = Path("copy").read_bytes() == large

    await sftp.truncate("b", 2)
    await sftp.chmod("b", 0o4711)
    await sftp.utime("b", (1, 2))
    seen["setstat"] = describe(await sftp.stat("b"))
    async with sftp.open("b", "r+") as file:
        await file.truncate(4)
        await file.chmod(0o600)
        await file.utime((3, 4))
        seen["fsync"] = await code(file.fsync())
    seen["fsetstat"] = describe(await sftp.stat("b"))
    await sftp.utime("link", (5, 6), follow_symlinks=False)
    await sftp.chmod("copy", 0o604, follow_symlinks=False)
    seen["lsetstat"] = [
        await code(sftp.chmod("link", 0o600, follow_symlinks=False)),
        await code(sftp.setstat("link", SFTPAttrs(size=0), follow_symlinks=False)),
        describe(await sftp.lstat("link")),
        describe(await sftp.stat("link")),
        describe(await sftp.stat("copy"))[0],
    ]
    await write("log", "one", "x")
    await write("log", "two", "a")
    seen["append and exclusive"] = [await code(write("log", "three", "x")), await read("log")]

    handles = await asyncio.gather(*(sftp.open(f"open/{number}", "w") for number in range(500)))
    await asyncio.gather(*(file.write(str(number)) for number, file in enumerate(handles)))
    await asyncio.gather(*(file.close() for file in handles))
    seen["open files"] = sum(Path(f"open/{n}").read_text() == str(n) for n in range(500))

    async with sftp.open("log", "a") as file:
        wrong_way = await code(file.read(1, 0))
    seen["errors"] = {
        "open a missing file": await code(read("absent")),
        "open a locked file": await code(read("locked")),
        "open under a file": await code(read("planted/a")),
        "open under a tilde": await code(write("~/a", "")),
        "write a folder": await code(write("many", "")),
        "read what is open to write": wrong_way,
        "list a file": await code(sftp.listdir("planted")),
        "stat a loop": await code(sftp.stat("loop")),
        "stat a long name": await code(sftp.stat("x" * 300)),
        "readlink a file": await code(sftp.readlink("planted")),
        "realpath under a missing folder": await code(sftp.realpath("absent/a")),
        "mkdir again": await code(sftp.mkdir("many")),
        "rmdir a full folder": await code(sftp.rmdir("many")),
        "remove a folder": await code(sftp.remove("many")),
        "rename a missing file": await code(sftp.rename("absent", "a")),
        "symlink over a file": await code(sftp.symlink("a", "planted")),
    }
    return seen


async def run(client, case):
    terminal = {"term_type": "vt220", "term_size": (100, 30)} if case["pty"] else {}
    process = await client.create_process(case["command"], env=case["env"] or {}, **terminal)
    if case["stdin"] is not None:
        process.stdin.write(case["stdin"])
        process.stdin.write_eof()
    result = await process.wait()
    end = result.exit_signal[0] if result.exit_signal else result.exit_status
    return [result.stdout, result.stderr, end]


async def commands(client, cases):
    return {case["name"]: await run(client, case) for case in json.loads(Path(cases).read_text())}


async def link(client, name):
    sftp = await client.start_sftp_client()
    await sftp.symlink("target", name)


async def main(host, port, user, key, task, argument):
    options = {"client_keys": [key], "known_hosts": None, "agent_path": None, "config": None}
    async with asyncssh.connect(host, int(port), username=user, **options) as client:
        print(
            json.dumps(
                await {"files": files, "commands": commands, "link": link}[task](client, argument)
            )
        )


asyncio.run(main(*sys.argv[1:]))

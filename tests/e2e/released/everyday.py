"""A program written against the release. Prints where the package that it used is."""

import asyncio
import os
from pathlib import Path

import towline
from towline import ApiError, AsyncClient, Client, Instance


def use_files(box: Instance) -> None:
    box.files.upload(b"words", "python/note", mode="600")
    assert box.files.read("python/note") == b"words"
    box.files.upload(b"newer", "python/note", if_match=box.files.etag("python/note"))
    try:
        box.files.upload(b"lost", "python/note", overwrite=False)
    except ApiError as error:
        assert error.reason == "precondition_failed"
    box.files.move("python/note", "python/moved")
    assert [(item.name, item.size) for item in box.files.list("python")] == [("moved", 5)]
    box.files.download_tree("python", "tree")
    box.files.upload_tree("tree", "python/twin")
    box.files.download("python/twin/moved", "back")
    assert Path("back").read_bytes() == b"newer"
    box.files.remove("python", recursive=True)


def use_agent(box: Instance) -> None:
    reply = box.input("one", files=[{"name": "a.txt", "data": b"attached"}])
    assert reply.text.startswith("ONE") and len(reply.files) == 1, reply
    last = list(box.stream("two", session_id=reply.session_id))[-1].reply
    assert last and last.text == "TWO" and len(last.messages) == 4, last
    assert box.sessions.wait(box.start("three")).text == "THREE"
    assert box.sessions.get(reply.session_id).result == "TWO"


def use_commands(box: Instance) -> None:
    done = box.exec("cat; echo $WORD >&2; exit 3", stdin="in", env={"WORD": "said"})
    assert (done.returncode, done.stdout, done.stderr) == (3, "in", "said\n"), done
    job = box.processes.start(["seq", "3"])
    assert "".join(output.stdout for output in box.processes.output(job)) == "1\n2\n3\n"
    job = box.processes.start(["sleep", "60"])
    box.processes.signal(job, "TERM")
    assert box.processes.wait(job) == -15


def manage(client: Client) -> None:
    with client.create("made", labels={"by": "python"}, ttl=600):
        assert [record.name for record in client.list(labels={"by": "python"})] == ["made"]
    assert not list(client.list(name="made"))
    client.revoke_token(client.mint_token(ttl=60).jti)


async def use_asyncio() -> None:
    async with AsyncClient() as client:
        box = await client.instance(os.environ["BOX"])
        assert (await box.input("four")).text == "FOUR"


with Client() as client:
    for use in use_files, use_agent, use_commands:
        use(client.instance(os.environ["BOX"]))
    manage(client)
asyncio.run(use_asyncio())
print(towline.__file__)

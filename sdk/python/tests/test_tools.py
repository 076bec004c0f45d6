"""What an agent outside needs of a sandbox: search, edit, changes, streamed commands, users."""

import os
import pwd
import tempfile
from pathlib import Path

import pytest
from rig import executor, wait_until
from towline import ApiError, Change, Match


def test_search_finds_lines_and_files_and_edit_replaces_text(launch, workspace):
    files, path = launch().files, str(workspace / "src/a.py")
    files.upload("one\r\n字 = f(1)\r\nf(1)\r\n".encode(), "src/a.py")
    files.upload(b"f(1)", "a.log")
    files.upload(b"*.log", ".gitignore")
    assert files.search(r"F\(\d", ignore_case=True) == [
        Match(path, 2, "字 = f(1)"),
        Match(path, 3, "f(1)"),
    ]
    assert files.search(glob="*.py") == [Match(path)]
    assert len(files.search("f(", literal=True, gitignore=False)) == 3
    assert files.search("f", "src", limit=1).truncated
    with pytest.raises(ApiError, match="invalid_pattern"):
        files.search("f(")

    with pytest.raises(ApiError, match="several_matches"):
        files.edit(path, "f(1)", "g")
    assert files.edit(path, "one\n字", "two\nx") == 1
    assert files.edit("src/a.py", "f(1)", "g", all=True) == 2
    assert files.read(path) == b"two\r\nx = g\r\ng\r\n"


def test_a_turn_lists_its_changes_if_asked(launch, workspace):
    agent = launch("--agent=sh")
    created, removed = (Change(kind, str(workspace / "a")) for kind in ("created", "removed"))
    assert agent.input("true").changes is None
    assert agent.input("touch a", changes=True).changes == [created]
    assert [*agent.stream("rm a", changes=True)][-1].reply.changes == [removed]
    session = agent.start("touch a", changes=True)
    assert agent.sessions.wait(session).changes == agent.sessions.get(session).changes == [created]


def test_a_command_streams_until_its_exit_its_timeout_or_the_end_of_the_loop(launch):
    box = launch()
    pages = list(box.exec_stream('cat; echo "$X" >&2; exit 3', stdin="é", env={"X": "字"}))
    assert "".join(page.stdout for page in pages) == "é"
    assert "".join(page.stderr for page in pages) == "字\n"
    assert [page.returncode for page in pages] == [None] * (len(pages) - 1) + [3]
    assert [*box.exec_stream("sleep 300", timeout=0.1)][-1].timed_out
    with pytest.raises(ApiError, match="program_not_found"):
        next(box.exec_stream(["no-such-program"]))

    pages = box.exec_stream("echo $$; exec sleep 300")
    process = Path("/proc", next(pages).stdout.strip())
    assert process.exists()
    pages.close()
    wait_until(lambda: not process.exists())


def test_a_process_is_killed_at_its_timeout(launch):
    processes = launch().processes
    process = processes.start("sleep 300", timeout=0.1)
    assert [*processes.output(process)][-1].timed_out
    assert processes.get(process).timed_out
    assert processes.logs(process).timed_out


def test_work_is_done_as_the_user_that_is_named(client, tmp_path):
    """Needs root."""
    box, daemon = client.create(), pwd.getpwnam("daemon").pw_uid
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as work,
        executor(box.join, work, "--default-user=nobody", f"--data-dir={tmp_path}/data"),
    ):
        os.chmod(work, 0o1777)
        assert box.exec("id -un").stdout == "nobody\n"
        assert box.exec("id -un", user="daemon").stdout == "daemon\n"
        assert next(box.exec_stream("id -un", user="daemon")).stdout == "daemon\n"
        job = box.processes.start("id -un", user="daemon")
        assert next(box.processes.output(job)).stdout == "daemon\n"

        files, tree = box.files, tmp_path / "tree"
        files.mkdir("own", mode="700", user="daemon")
        files.upload(b"one", "own/a", user="daemon")
        files.upload(bytes(33 * 1024 * 1024), "large", user="daemon")
        files.edit("own/a", "one", "two", user="daemon")
        files.move("own/a", "own/b", user="daemon")
        files.chmod("own/b", "600", user="daemon")
        assert len(files.search("two", "own", user="daemon")) == 1
        assert [item.name for item in files.list("own", user="daemon")] == ["b"]
        assert files.download_tree("own", tree, update=True, user="daemon").files == 1
        assert files.upload_tree(tree, "own", update=True, user="daemon").files == 0
        assert files.upload_tree(tree, "own/copy", user="daemon").files == 1
        assert {it.stat().st_uid for it in Path(work).rglob("*")} == {daemon}
        assert files.read("own/b", user="daemon") == b"two"
        for refused in (
            lambda: files.read("own/b"),
            lambda: files.download_tree("own", tree, update=True),
        ):
            with pytest.raises(ApiError, match="permission_denied"):
                refused()
        with pytest.raises(ApiError, match="unknown_user"):
            files.stat("own", user="no-such-user")
        files.remove("own", recursive=True, user="daemon")

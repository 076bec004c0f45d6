"""Copies of trees that leave files out, or send only what differs. Needs git."""

import gzip
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from tarfile import REGTYPE, SYMTYPE

import pytest
from rig import ROOT
from test_trees import archive, describe
from towline import Client, TowlineError

CASES = [
    ("repo", []),
    ("repo/app", []),
    ("repo/app/gen", []),
    ("repo/only/sub", []),
    ("worktree", []),
    ("repo", ["*.py", "/docs/x", "!.env", "{a,m.c}"]),
]


def names(root):
    return {str(it.relative_to(root)) for it in root.rglob("*") if it.is_symlink() or it.is_file()}


def test_what_is_left_out_is_what_git_ignores(launch, workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.delenv("XDG_CONFIG_HOME")
    subprocess.run(["sh", ROOT / "tests/e2e/cli/ignoring.sh"], cwd=tmp_path, check=True)
    files = launch(HOME=str(tmp_path), XDG_CONFIG_HOME="").files
    for name, exclude in CASES:
        git = ["git", "ls-files", "-zo", "--exclude-standard", *(f"-x{it}" for it in exclude)]
        listed = subprocess.check_output(git, cwd=tmp_path / name, text=True)
        for update in (False, True):
            options = {"gitignore": True, "exclude": exclude, "update": update}
            files.upload_tree(tmp_path / name, "up", **options)
            files.download_tree(str(tmp_path / name), tmp_path / "down", **options)
            for copy in (workspace / "up", tmp_path / "down"):
                assert names(copy) == set(listed.split("\0")[:-1])
                shutil.rmtree(copy)

    files.upload_tree(tmp_path / "repo/node_modules", "named", gitignore=True)
    assert names(workspace / "named") == {"kept", "x/index.js"}
    files.upload_tree(tmp_path / "repo", "all", exclude="./app")
    assert {".env", ".git/HEAD"} < names(workspace / "all")
    assert not (workspace / "all/app").exists()
    with pytest.raises(ValueError, match="z-a"):
        files.upload_tree(tmp_path / "repo", "bad", exclude=["[z-a]"])


@pytest.mark.parametrize("way", ["upload", "download"])
def test_an_update_sends_only_what_differs(launch, workspace, tmp_path, way):
    files, here, there = launch().files, tmp_path / "here", workspace / "there"
    source, target = (here, there) if way == "upload" else (there, here)

    def copy(way=way, **options):
        if way == "upload":
            return files.upload_tree(here, "there", **options).files
        return files.download_tree("there", here, **options).files

    (source / "sub").mkdir(parents=True)
    (source / "link").symlink_to("size")
    odd = os.fsdecode(b"sub/a b\n\xff" + b"long" * 40)
    for name in ("same", "size", "mode", odd):
        (source / name).write_text("1")
        os.utime(source / name, (1e9, 1e9 + 0.5))
    # A time to come is as recent as can be, however slow the machine.
    (source / "quick").write_text("1")
    os.utime(source / "quick", (4e9, 4e9 + 0.1))
    assert copy() == 5
    assert copy(update=True) == 0
    assert copy("download" if way == "upload" else "upload", update=True) == 0

    (source / "size").write_text("22")
    os.utime(source / "size", (1e9, 1e9))
    (source / "quick").write_text("2")
    os.utime(source / "quick", (4e9, 4e9 + 0.2))
    (source / odd).write_text("2")
    (source / "mode").chmod(0o700)
    (source / "link").unlink()
    (source / "link").symlink_to("same")
    (source / "empty").mkdir()
    (target / "extra").touch()
    assert copy(update=True, compress=True) == 4
    assert copy(update=True) == 0
    (target / "extra").unlink()
    assert describe(target) == describe(source)


@pytest.fixture
def liar():
    """Makes the files of an instance at a frontend that has one answer for every request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.bodies.append(self.rfile.read(int(self.headers.get("content-length", 0))))
            self.send_response(200)
            if server.is_filtered:
                self.send_header("X-Filtered", "true")
            self.end_headers()
            self.wfile.write(server.answer if "/files/" in self.path else b"{}")

        def do_POST(self):
            self.do_GET()

    def answering(answer, is_filtered=True):
        server.answer, server.is_filtered = answer, is_filtered
        return client.instance("00000000-0000-4000-8000-000000000000").files

    with (
        HTTPServer(("127.0.0.1", 0), Handler) as server,
        Client(f"http://127.0.0.1:{server.server_port}", "") as client,
    ):
        answering.bodies = server.bodies = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield answering
        server.shutdown()


def test_a_sandbox_can_neither_ask_for_nor_look_at_other_files(liar, tmp_path):
    (tmp_path / ".env").write_text("key")
    (tmp_path / ".env").chmod(0o644)
    os.utime(tmp_path / ".env", (1, 1))
    with pytest.raises(TowlineError, match="not offered"):
        files = liar(gzip.compress(b"f 644 3 1000 .env\0"))
        files.upload_tree(tmp_path, "/a", update=True, exclude=".env")
    for record in (b"f 644 3 1 ../.env\0", b"f 644 3 1 /a\0", b"f 644 3 1 a", b"x" * 10**6):
        with pytest.raises(TowlineError, match="invalid_manifest"):
            liar(gzip.compress(record)).download_tree("/a", tmp_path / "out", update=True)


def test_an_update_confirms_no_guess_about_what_is_left_out(liar, tmp_path):
    for name in (".env", ".git/config", "secrets/key", "kept"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("key")
        (tmp_path / name).chmod(0o644)
        os.utime(tmp_path / name, (1, 1))
    guesses = (
        b"f 644 3 1000 .env\0"
        b"d 755 0 0 .git\0f 644 3 1000 .git/config\0"
        b"d 755 0 0 secrets\0f 644 3 1000 secrets/key\0"
        # As a file, the directory does not match its pattern.
        b"f 644 3 1000 secrets\0f 644 3 1000 secrets/key\0"
    )
    files = liar(gzip.compress(guesses + b"f 644 3 1000 kept\0"))
    with pytest.raises(TowlineError, match="invalid_archive"):
        files.download_tree("/a", tmp_path, gitignore=True, exclude=".env\nsecrets/", update=True)
    assert gzip.decompress(liar.bodies[-1]) == guesses


def test_a_sandbox_cannot_write_what_was_to_be_left_out(liar, tmp_path):
    (tmp_path / ".git/hooks").mkdir(parents=True)
    for entries in (
        [(REGTYPE, ".env", "x")],
        [(REGTYPE, ".git/hooks/run", "x")],
        [(SYMTYPE, "door", ".git/hooks"), (REGTYPE, "door/run", "x")],
    ):
        with pytest.raises(TowlineError, match="was to be left out"):
            liar(archive(*entries)).download_tree("/a", tmp_path, gitignore=True, exclude=".env")
    assert names(tmp_path) == {"door"}


def test_a_frontend_that_would_pass_over_an_option_is_refused(liar, tmp_path):
    files = liar(archive((REGTYPE, ".env", "x")), is_filtered=False)
    with pytest.raises(TowlineError, match="frontend_too_old"):
        files.download_tree("/a", tmp_path, gitignore=True)
    with pytest.raises(TowlineError, match="frontend_too_old"):
        files.download("/a", tmp_path / "a", user="nobody")
    with pytest.raises(TowlineError, match="frontend_too_old"):
        files.upload(b"", "/a", in_place=True)
    assert not names(tmp_path)


def test_an_update_writes_nothing_through_a_link(launch, workspace, tmp_path):
    files, here, there = launch().files, tmp_path / "here", workspace / "there"
    for name in ("src", "lib"):
        (there / name).mkdir(parents=True)
        (there / name / "a").write_text(name)
    files.download_tree("there", here, exclude="lib")
    (here / "lib").symlink_to("src")
    with pytest.raises(TowlineError, match="is a link, and a directory in the source"):
        files.download_tree("there", here, update=True)
    assert (here / "src/a").read_text() == "src"

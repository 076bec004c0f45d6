import hashlib
import os
import random
import subprocess
from pathlib import Path

import pytest
from rig import BINARIES, ENVIRONMENT, at
from towline import ApiError, Change, TowlineError
from towline._local import open_source

MB = 1024 * 1024
LARGE = random.Random(2).randbytes(33 * MB)


@pytest.fixture
def files(launch, connect, relay):
    return connect(relay.url).instance(launch().id).files


def refusal(call, *args, **options):
    with pytest.raises(TowlineError) as caught:
        call(*args, **options)
    return caught.value.reason


def test_files_are_described_moved_and_removed(files):
    files.upload(b"12345", "d/a")
    files.upload(b"", "d/b")
    files.chmod("d/a", "750")
    assert refusal(files.move, "d/a", "d/b") == "already_exists"
    files.move("d/a", "d/b", overwrite=True)
    assert (files.stat("d/b").size, files.stat("d/b").mode) == (5, "0750")
    assert refusal(files.remove, "d") == "not_empty"
    files.remove("d", recursive=True)
    assert refusal(files.stat, "d") == "path_not_found"


def test_an_upload_commits_only_on_its_terms(files):
    first = files.upload(b"1", "a", overwrite=False)
    assert files.etag("a") == first.etag
    files.upload(b"2", "a", if_match=first.etag, sha256=hashlib.sha256(b"2").hexdigest())
    assert refusal(files.upload, b"3", "a", if_match=first.etag) == "precondition_failed"
    assert refusal(files.upload, b"3", "a", overwrite=False) == "precondition_failed"
    assert refusal(files.upload, b"3", "a", sha256="0" * 64) == "digest_mismatch"
    assert files.read("a") == b"2"


def test_a_large_upload_rides_through_cuts(files, relay, workspace):
    marks, digest = [10 * MB, 25 * MB], hashlib.sha256(LARGE).hexdigest()
    # The answer to the last request is lost too.
    relay.cut_at = b"204 No Content"
    sent = files.upload(LARGE, "模型", mode="600", sha256=digest, progress=at(marks, relay.cut))
    assert (sent.size, marks, relay.cuts) == (len(LARGE), [], 1)
    assert (workspace / "模型").read_bytes() == LARGE
    assert files.stat("模型").mode == "0600"


@pytest.mark.parametrize("content", [b"new", LARGE], ids=["small", "resumable"])
def test_an_upload_in_place_reaches_the_files_other_names(files, workspace, content):
    files.upload(b"old content", "a")
    os.link(workspace / "a", workspace / "twin")
    files.upload(content, "a", in_place=True)
    assert (workspace / "twin").read_bytes() == content


def test_a_tilde_is_the_home_of_its_side(launch, workspace, tmp_path, monkeypatch):
    here, there = tmp_path / "here", tmp_path / "there"
    (here / "d").mkdir(parents=True)
    (here / "d/a").write_text("a")
    there.mkdir()
    box = launch("--agent=cat", HOME=str(there))
    files = box.files
    monkeypatch.setenv("HOME", str(here))
    monkeypatch.chdir(tmp_path)
    assert files.upload(b"x", "~/notes.txt").path == str(there / "notes.txt")
    assert files.upload(LARGE, "~/large").path == str(there / "large")
    files.upload("~/d/a", "~/")
    files.move("~/a", "~/b")
    files.upload_tree("~/d", "~/d")
    assert [item.name for item in files.list("~")] == ["b", "d", "large", "notes.txt"]
    assert next(files.watch("~/d")) == Change("ready", str(there / "d"))
    assert files.download("~/b", "~") == here / "b"
    files.download_tree("~/d", "~/back")
    assert (here / "back/a").read_text() == "a"
    assert box.input("Read it", files=["~/b"]).files[0].size == 1
    with pytest.raises(FileNotFoundError, match="home directory"):
        files.download("~/b", "~no-such-user/b")
    assert not [*tmp_path.rglob("~*")]
    for name in ["./~", "~$report.docx"]:
        assert files.upload(b"", name).path == str(workspace / name)


def test_a_file_in_a_local_folder_called_tilde_is_not_the_homes(tmp_path, monkeypatch):
    for folder in ["home", "~"]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / ".env").write_text(folder)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    # Uploads and attachments are both read through it.
    for path in ["~/.env", Path("./~/.env")]:
        with open_source(path) as source:
            assert source.read() == b"~"
    with pytest.raises(FileNotFoundError, match="home directory"), open_source("~no-such-user/a"):
        pass


def test_a_local_file_that_changed_is_not_resumed(files, relay, workspace, tmp_path):
    (tmp_path / "a").write_bytes(LARGE)
    change = at([MB], lambda: (os.utime(tmp_path / "a", (1, 1)), relay.cut()))
    with pytest.raises(OSError, match="changed"):
        files.upload(tmp_path / "a", "a", progress=change)
    assert not (workspace / "a").exists()
    assert not list(workspace.glob("**/*.part"))


def test_a_download_rides_through_a_cut_unless_the_file_changed(files, relay, workspace, tmp_path):
    content = LARGE[: 3 * MB] + b"~" * MB
    (workspace / "a").write_bytes(content)
    relay.cut_at = b"~" * 16
    assert files.download("a", tmp_path).read_bytes() == content
    assert relay.cuts == 1
    relay.cut_at = b"~" * 16
    change = at([MB], lambda: os.utime(workspace / "a", (1, 1)))
    assert refusal(files.download, "a", tmp_path / "b", progress=change) == "file_changed"
    assert not (tmp_path / "b").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for a loop device")
def test_a_read_error_within_a_file_is_named(launch, frontend, token, tmp_path):
    disk, image = tmp_path / "disk", tmp_path / "image"
    (disk / "d").mkdir(parents=True)
    (disk / "d/a").write_bytes(LARGE[: 12 * MB])
    subprocess.run(["mkfs.ext4", "-qd", disk, "-O", "^has_journal", image, "24M"], check=True)
    # A device that ends in the middle of the file gives EIO from there on.
    end = image.read_bytes().index(LARGE[6 * MB :][:64]) + 300 * 1024
    setup = f"""mount -o loop,ro {image} {disk} && ls -l {disk}/d >/dev/null
        truncate -s {end} {image}; losetup -c $(findmnt -no SOURCE {disk}) && exec "$@" """
    box = launch(under=["unshare", "--mount", "sh", "-ec", setup, "sh"])
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a").write_text("old")
    for download, path in [(box.files.download, "d/a"), (box.files.download_tree, "d")]:
        with pytest.raises(ApiError, match=r"d/a: Input/output error.*io_error"):
            download(f"{disk}/{path}", tmp_path / "out")
    command = [BINARIES / "towline", "cp", f"{box.id}:{disk}/d/a", tmp_path / "out"]
    login = {"TOWLINE_URL": frontend.url, "TOWLINE_TOKEN": token, "XDG_STATE_HOME": tmp_path}
    done = subprocess.run(command, env=ENVIRONMENT | login, capture_output=True, text=True)
    assert done.returncode == 1 and "d/a: Input/output error" in done.stderr
    assert (tmp_path / "out/a").read_text() == "old"


def test_a_watch_reports_changes_and_what_a_cut_hid(files, relay, workspace):
    with pytest.raises(ApiError):
        next(files.watch("d"))
    directory = workspace / "d"
    directory.mkdir()
    changes = files.watch("d/")
    assert next(changes) == Change("ready", str(directory))
    (directory / "a").mkdir()
    assert next(changes) == Change("created", str(directory / "a"))
    relay.cut()
    assert next(changes) == Change("overflow", str(directory))
    files.remove("d", recursive=True)
    assert list(changes) == [Change("removed", str(path)) for path in (directory / "a", directory)]

import hashlib
import os
import random

import pytest
from towline import ApiError, Change, TowlineError

MB = 1024 * 1024
LARGE = random.Random(2).randbytes(33 * MB)


@pytest.fixture
def files(launch, connect, relay):
    return connect(relay.url).instance(launch().id).files


def at(marks, action):
    """A progress callback that acts on passing each of `marks`, and uses them up."""

    def progress(done, _):
        if marks and done >= marks[0]:
            marks.pop(0)
            action()

    return progress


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

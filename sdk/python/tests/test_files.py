import io
import os
import random

import pytest
from towline import ApiError, ConnectionLost

CONTENT = random.Random(1).randbytes(3 * 1024 * 1024 + 17)


@pytest.fixture
def local(tmp_path):
    (tmp_path / "local").mkdir()
    return tmp_path / "local"


def test_a_file_goes_there_and_back_with_progress(launch, workspace, local):
    files, name, up, down = launch().files, "模型 +%20&#.bin", [], []
    (local / name).write_bytes(CONTENT)
    sent = files.upload(local / name, "data/", mode="600", progress=lambda *step: up.append(step))
    remote = workspace / "data" / name
    assert (sent.path, sent.size) == (str(remote), len(CONTENT))
    assert remote.stat().st_mode & 0o777 == 0o600
    copy = files.download(sent.path, f"{local}/new/", progress=lambda *step: down.append(step))
    assert copy == local / "new" / name
    assert copy.read_bytes() == CONTENT
    for steps in (up, down):
        assert len(steps) > 2 and steps == sorted(steps)
        assert steps[-1] == (len(CONTENT), len(CONTENT))


def test_bytes_open_files_and_empty_files_upload(launch, local):
    files = launch().files
    (local / "empty").touch()
    for source, content in [(b"a", b"a"), (io.BytesIO(CONTENT), CONTENT), (local / "empty", b"")]:
        assert files.upload(source, "file").size == len(content)
        assert files.read("file") == content


@pytest.mark.parametrize("size", [10, len(CONTENT) + 10])
def test_a_file_that_changes_size_is_not_committed(launch, workspace, local, size):
    files = launch().files
    files.upload(b"old", "file")
    (local / "file").write_bytes(CONTENT)
    with pytest.raises(OSError, match="changed size"):
        files.upload(local / "file", "file", progress=lambda *_: os.truncate(local / "file", size))
    assert (workspace / "file").read_bytes() == b"old"


def test_a_refusal_arrives_while_the_body_is_being_sent(launch):
    with pytest.raises(ApiError) as caught:
        launch("--max-upload-size=1MB").files.upload(CONTENT * 8, "file")
    assert caught.value.status == 413


def test_a_failed_download_leaves_the_old_file_alone(launch, connect, relay, local):
    files = connect(relay.url, resume_timeout=0).instance(launch().id).files
    files.upload(CONTENT + b"~~" * 100_000, "file")
    (local / "file").write_bytes(b"old")
    relay.cut_at = b"~" * 16
    with pytest.raises(ConnectionLost):
        files.download("file", local)
    with pytest.raises(ApiError) as caught:
        files.download("missing", local / "file")
    assert caught.value.reason == "path_not_found"
    assert {path.name: path.read_bytes() for path in local.iterdir()} == {"file": b"old"}


def test_a_download_keeps_a_link_and_the_mode_behind_it(launch, local):
    files = launch().files
    files.upload(b"new", "file")
    (local / "real").touch(0o600)
    (local / "link").symlink_to("real")
    files.download("file", local / "link")
    assert (local / "link").is_symlink()
    assert (local / "real").read_bytes() == b"new"
    assert (local / "real").stat().st_mode & 0o777 == 0o600


def test_a_download_does_not_replace_a_pipe(launch, local):
    os.mkfifo(local / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        launch().files.download("file", local / "pipe")


def test_directories_are_made_and_listed_over_pages(launch, workspace):
    files = launch("--max-list-items=2").files
    assert files.mkdir("a/b/c", mode="700", recursive=True)
    assert not files.mkdir("./a")
    files.upload(b"12345", "a/z")
    items = files.list("a", recursive=True)
    assert [(item.name, item.size) for item in items] == [("b", 0), ("c", 0), ("z", 5)]
    assert (items[1].mode, items[1].is_directory) == ("0700", True)
    assert items[2].modified_time.timestamp() == int((workspace / "a/z").stat().st_mtime)
    assert str(workspace / "a") in [item.path for item in files.list()]
    with pytest.raises(TypeError, match="octal"):
        files.mkdir("d", mode=0o755)

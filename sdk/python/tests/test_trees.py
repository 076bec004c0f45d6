import gzip
import io
import os
import random
import re
import subprocess
import sys
import tarfile
import tempfile
import tracemalloc
from contextlib import suppress
from pathlib import Path
from tarfile import DIRTYPE, FIFOTYPE, LNKTYPE, REGTYPE, SYMTYPE

import pytest
from rig import at
from towline import ApiError, TowlineError
from towline._unpacking import Unpacker

MB = 1024 * 1024


def describe(root):
    def one(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, int(path.stat().st_mtime), path.is_file() and path.read_bytes()

    return {str(path.relative_to(root)): one(path) for path in root.rglob("*")}


def archive(*entries, mode=0o4755):
    """Of entries that are a type, a name, and a file's content or a link's target."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for kind, name, text in entries:
            entry, content = tarfile.TarInfo(name), text.encode() if kind == REGTYPE else b""
            entry.type, entry.size, entry.mode = kind, len(content), mode
            entry.linkname = "" if content else text
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def unpack(data, target, max_size=1 << 30):
    with Unpacker(target, max_size) as unpacker:
        unpacker.write(data)
        return unpacker.commit()


@pytest.fixture
def own_directory():
    """A directory of a user whom modes bind. Under root, the test runs as that user."""
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as directory:
        os.chown(directory, user or 65534, -1)
        os.seteuid(user or 65534)
        try:
            yield Path(directory)
        finally:
            os.seteuid(user)


def test_a_tree_goes_there_and_back(launch, workspace, tmp_path):
    files, tree = launch().files, tmp_path / "tree"
    long = tree / ("ü" * 120) / ("長" * 80)
    long.parent.mkdir(parents=True)
    long.write_bytes(random.Random(3).randbytes(3_000_000))
    (tree / "hollow").mkdir(0o700)
    (tree / "empty").touch(0o750)
    (tree / "block").write_bytes(bytes(512))
    os.utime(tree / "empty", (1 << 30, 1 << 30))
    (tree / "link").symlink_to(long.relative_to(tree))
    assert files.upload_tree(tree, "d").files == 3
    assert files.download_tree("d", tmp_path / "back").size == 3_000_512
    assert describe(tree) == describe(workspace / "d") == describe(tmp_path / "back")
    with pytest.raises(TowlineError, match="max_size"):
        files.download_tree("d", tmp_path / "small", max_size=1000)
    assert not (tmp_path / "small").exists()


def test_what_the_sandbox_cannot_read_is_named_and_the_rest_arrives(launch, workspace, tmp_path):
    (workspace / "d").mkdir(parents=True)
    files = launch(under=["unshare", "--user"]).files
    for name in "az":
        (workspace / "d" / name).write_text(name)
    (workspace / "d/lost+found").mkdir(0)
    (workspace / "d/秘密").touch(0)
    with pytest.raises(ApiError) as caught:
        files.download_tree("d", tmp_path / "back")
    assert caught.value.reason == "permission_denied"
    assert "d/lost+found: Permission denied" in caught.value.message
    assert "d/秘密: Permission denied" in caught.value.message
    assert sorted(os.listdir(tmp_path / "back")) == ["a", "lost+found", "z"]
    assert [(tmp_path / "back" / name).read_text() for name in "az"] == ["a", "z"]


def test_what_cannot_be_read_here_is_raised_once_the_rest_is_sent(
    frontend, token, launch, workspace, tmp_path
):
    (tmp_path / "d/lost+found").mkdir(0, parents=True)
    (tmp_path / "d/a").write_text("a")
    box = f"towline.Client({frontend.url!r}, {token!r}).instance({launch().id!r})"
    script = f"import towline; {box}.files.upload_tree({str(tmp_path / 'd')!r}, 'd')"
    done = subprocess.run(["unshare", "--user", sys.executable, "-c", script], capture_output=True)
    assert re.match(rb"PermissionError: .*d/lost\+found", done.stderr.splitlines()[-1])
    assert (workspace / "d/a").read_text() == "a"


@pytest.mark.parametrize("is_upload", [True, False], ids=["up", "down"])
@pytest.mark.parametrize("size", [3 * MB, 65 * MB], ids=["shrinks", "grows"])
def test_a_tree_in_use_is_copied_with_warnings(
    launch, workspace, tmp_path, caplog, is_upload, size
):
    files, ends = launch().files, (tmp_path / "d", workspace / "d")
    source, target = ends if is_upload else reversed(ends)
    source.mkdir()
    for name in "ab":
        (source / name).touch()
        os.truncate(source / name, 64 * MB)
    # Either packer is then in the first file that it came to.
    first, second = os.listdir(source)[:: -1 if is_upload else 1]
    use = at([MB], lambda: (os.truncate(source / first, size), (source / second).unlink()))
    if is_upload:
        warnings = files.upload_tree(source, "d", progress=use).warnings
    else:
        warnings = files.download_tree("d", target, progress=use).warnings
    assert warnings == (
        f"{source / first} {'shrank' if size < 64 * MB else 'changed'} while it was read",
        f"{source / second} vanished before it was read",
    )
    assert all(warning in caplog.text for warning in warnings)
    assert os.listdir(target) == [first]
    assert (target / first).stat().st_size == min(size, 64 * MB)


def test_an_entry_that_would_leave_the_target_is_refused_by_name(tmp_path):
    (tmp_path / "a").write_text("old")
    for entry in [
        (REGTYPE, "../a", "new"),
        (REGTYPE, str(tmp_path / "a"), "new"),
        (REGTYPE, "link/a", "new"),
        (DIRTYPE, "link", ""),
        (SYMTYPE, ".", ".."),
        (LNKTYPE, "hard", "../a"),
        (FIFOTYPE, "pipe", ""),
    ]:
        with pytest.raises(TowlineError) as caught:
            unpack(archive((SYMTYPE, "link", ".."), entry), tmp_path / "d")
        assert caught.value.reason == "unsafe_entry" and repr(entry[1]) in caught.value.message
    assert (tmp_path / "a").read_text() == "old"


def test_a_cut_archive_leaves_whole_files_without_special_bits(tmp_path):
    whole = archive((REGTYPE, "a", "whole"), (REGTYPE, "b", "x" * 1000))
    for end in (0, 1024, 1100, 2000):
        with pytest.raises(TowlineError, match="invalid_archive"):
            unpack(whole[:end], tmp_path)
    assert describe(tmp_path) == {"a": (0o100755, 0, b"whole")}


@pytest.mark.parametrize("top", [[], [(DIRTYPE, ".", "")]], ids=["inside", "target_too"])
def test_read_only_directories_are_merged_into_and_stay_read_only(own_directory, top):
    target = own_directory / "target"

    def tree(text, *more):
        directories = [*top, (DIRTYPE, "d", ""), (DIRTYPE, "d/e", "")]
        files = [(REGTYPE, "a", text), (REGTYPE, "d/e/a", text)]
        return archive(*directories, *files, *more, mode=0o555)

    def modes():
        return [(target / name).stat().st_mode for name in (".", "d", "d/e")]

    unpack(tree("old"), target)
    before = modes()
    unpack(tree("new"), target)
    assert (target / "a").read_text() == (target / "d/e/a").read_text() == "new"
    assert modes() == before and before[1:] == [0o40555, 0o40555]
    with pytest.raises(TowlineError, match="unsafe_entry"):
        unpack(tree("newer", (FIFOTYPE, "pipe", "")), target)
    assert modes() == before


def test_repeated_entries_take_no_more_memory(tmp_path):
    def peak(count):
        data = archive(*[(DIRTYPE, "d", "")] * count)
        tracemalloc.start()
        try:
            unpack(data, tmp_path)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3000) < peak(100) + 300_000


def test_no_archive_of_names_and_links_writes_outside_its_target(tmp_path):
    choose = random.Random(7).choice
    names = ["a", "b", "a", "b", "a/a", "a/b", "b/a", "b/b", "a/b/a", "a/../b"]
    targets = [".", "..", "a", "b", "a/b", "a/..", "b/..", "a/../b", "b/../a", "../b"]
    base = tmp_path.joinpath(*"12345678")
    (base / "a").mkdir(parents=True)
    (base / "b").write_text("old")
    (base / "target").mkdir()
    before = describe(tmp_path)
    for case in range(300):
        kinds = [choose([REGTYPE, DIRTYPE, SYMTYPE, SYMTYPE]) for _ in range(4)]
        entries = [(kind, choose(names), choose(targets)) for kind in kinds]
        with suppress(TowlineError, OSError):
            unpack(archive(*entries), base / "target")
        for path in (base / "target").iterdir():
            path.rename(tmp_path.parent / f"{tmp_path.name}-{case}-{path.name}")
        after = describe(tmp_path)
        assert after.keys() == before.keys(), entries
        assert all(after[name] == before[name] for name in after if "target" not in name), entries


@pytest.mark.parametrize("is_upload", [True, False], ids=["up", "down"])
def test_a_file_that_shrinks_and_goes_never_replaces_a_good_copy(
    launch, workspace, tmp_path, is_upload
):
    files, ends = launch().files, (tmp_path / "d", workspace / "d")
    source, target = ends if is_upload else reversed(ends)
    for folder in ends:
        folder.mkdir()
        (folder / "a").write_text("good")
    os.truncate(source / "a", 64 * MB)

    def shrink_and_go():
        # It goes first, or a second try could find it whole and empty.
        with (source / "a").open("r+b") as file:
            (source / "a").unlink()
            file.truncate(0)

    use = at([MB], shrink_and_go)
    with pytest.raises(OSError if is_upload else ApiError, match="could not be read whole"):
        if is_upload:
            files.upload_tree(source, "d", progress=use)
        else:
            files.download_tree("d", target, progress=use)
    assert (target / "a").stat().st_size == len("good")


def test_a_local_folder_called_tilde_is_not_the_home(launch, workspace, tmp_path, monkeypatch):
    files = launch().files
    for name in ["home/secret", "project/~/junk"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "project")
    files.upload_tree("~", "up")
    assert os.listdir(workspace / "up") == ["junk"]


def test_a_compressed_tree_moves_fewer_bytes_and_keeps_its_limit(launch, workspace, tmp_path):
    files, tree, moved = launch().files, tmp_path / "tree", []
    tree.mkdir()
    (tree / "text").write_text("a line of text\n" * MB)
    (tree / "noise").write_bytes(random.Random(4).randbytes(100_000))
    options = {"compress": True, "progress": lambda done, _: moved.append(done)}
    assert files.upload_tree(tree, "d", **options).files == 2
    assert files.download_tree("d", tmp_path / "back", **options).files == 2
    assert describe(tree) == describe(workspace / "d") == describe(tmp_path / "back")
    assert 100_000 < max(moved) < MB
    with pytest.raises(TowlineError, match="max_size"):
        files.download_tree("d", tmp_path / "small", max_size=MB, compress=True)


def test_a_damaged_gzip_changes_nothing(tmp_path):
    whole = gzip.compress(archive((REGTYPE, "a", "text")))
    for data in (whole[:-1], whole[:-8] + bytes(8)):
        with (
            Unpacker(tmp_path, MB, is_gzip=True) as unpacker,
            pytest.raises(TowlineError, match="not a whole tar"),
        ):
            unpacker.write(data)
            unpacker.commit()
    assert not list(tmp_path.iterdir())

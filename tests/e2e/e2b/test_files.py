"""`sandbox.files`, but for watching."""

import io
import random
from datetime import UTC, datetime

import e2b
import httpx
import pytest
from e2b import FileType

NOISE = random.Random(1).randbytes(300_000) + bytes(3_000_000)


@pytest.fixture
def sh(sandbox, folder):
    return lambda script, **options: sandbox.commands.run(script, cwd=folder, **options).stdout


@pytest.mark.parametrize("how", [{}, {"use_octet_stream": True}, {"gzip": True}], ids=str)
def test_what_is_written_is_read_back(either, folder, how):
    path = f"{folder}/new/a b+é%41&.txt"
    for data, expected in [
        (NOISE, NOISE),
        (io.BytesIO(NOISE[:70_000]), NOISE[:70_000]),
        ("", b""),
        (io.StringIO("\ufeff報告\r\n"), "\ufeff報告\r\n".encode()),
    ]:
        info = either.files.write(path, data, **how)
        assert (info.name, info.path, info.type) == ("a b+é%41&.txt", path, FileType.FILE)
        assert either.files.read(path, format="bytes") == expected
    assert either.files.read(path, gzip=True) == "\ufeff報告\r\n"


def test_a_file_is_read_as_a_stream(sandbox, folder):
    sandbox.files.write(f"{folder}/a", NOISE)
    assert b"".join(sandbox.files.read(f"{folder}/a", format="stream")) == NOISE


@pytest.mark.newest
def test_chunks_are_written_as_they_come_and_a_broken_upload_changes_nothing(sandbox, folder):
    def breaking():
        yield NOISE
        raise OSError("the source is gone")

    sandbox.files.write(f"{folder}/a", iter([b"one ", b"", b"two"]), gzip=True)
    with pytest.raises(Exception, match="the source is gone"):
        sandbox.files.write(f"{folder}/a", breaking())
    assert sandbox.files.read(f"{folder}/a") == "one two"
    assert [entry.name for entry in sandbox.files.list(folder)] == ["a"]


@pytest.mark.parametrize("gzip", [False, True])
def test_several_files_are_written_at_once(either, folder, gzip):
    paths = [f"{folder}/{name}" for name in ["a", "deep/er/報告; x=y.txt", "back\\slash"]]
    written = either.files.write_files([{"path": it, "data": it} for it in paths], gzip=gzip)
    assert [info.path for info in written] == paths
    assert [either.files.read(path) for path in paths] == paths
    assert either.files.write_files([]) == []


def test_a_relative_path_starts_at_the_users_home(either, folder):
    name = folder.rsplit("/", 1)[1]
    for given in [f"{name}/a", f"./{name}//a", f"~/{name}/a", f"../user/{name}/missing/../a"]:
        assert either.files.write(given, given).path == f"{folder}/a"
        assert either.files.read(given) == given
        assert either.files.get_info(given).path == f"{folder}/a"
    assert either.files.write(name, "", user="root").path == f"/root/{name}"
    assert folder in [entry.path for entry in either.files.list(".")]


def test_metadata_is_kept_with_a_file_until_the_next_write(either, folder, sh):
    path, kept = f"{folder}/a", {"author": "A. N. Other", "empty": ""}
    metadata = {"Author": "A. N. Other", "empty": ""}
    for how in [{}, {"gzip": True}]:
        assert either.files.write(path, "x", metadata=metadata, **how).metadata == kept
    assert either.files.rename(path, f"{folder}/b").metadata == kept
    assert either.files.list(folder)[0].metadata == kept
    read = "python3 -c \"import os; print(os.getxattr('b', 'user.e2b.author'))\""
    assert sh(read) == "b'A. N. Other'\n"
    either.files.write(f"{folder}/b", "y", metadata={"other": "1" * 1000})
    assert either.files.get_info(f"{folder}/b").metadata == {"other": "1" * 1000}
    either.files.write(f"{folder}/b", "z")
    assert either.files.get_info(f"{folder}/b").metadata is None


def test_an_entry_describes_a_file_a_directory_or_a_links_target(either, folder, sh):
    sh("printf 12345 >a; chmod 640 a; touch -d 2020-02-03T04:05:06.5Z a")
    sh("mkdir d; ln -s d/../a link")
    info = either.files.get_info(f"{folder}/a")
    assert (info.name, info.type, info.size, info.symlink_target) == ("a", FileType.FILE, 5, None)
    assert (info.mode, info.permissions) == (0o640, "-rw-r-----")
    assert (info.owner, info.group) == ("user", "user")
    assert info.modified_time.replace(tzinfo=UTC) == datetime(2020, 2, 3, 4, 5, 6, 500_000, UTC)
    directory = either.files.get_info(f"{folder}/d/")
    assert (directory.type, directory.permissions) == (FileType.DIR, "drwxr-xr-x")
    link = either.files.get_info(f"{folder}/link")
    assert (link.name, link.size, link.symlink_target) == ("link", 5, f"{folder}/a")
    sh("ln -s nowhere broken")
    assert either.files.get_info(f"{folder}/broken").symlink_target == "nowhere"
    assert [either.files.exists(f"{folder}/{it}") for it in ["a", "b", "a/b"]] == [1, 0, 0]


@pytest.mark.newest
def test_a_link_says_what_it_leads_to(either, folder, sh):
    sh("touch a; ln -s a file; ln -s . here; ln -s nowhere lost")
    links = either.files.list(folder, depth=3)[1:]
    assert [link.type for link in links] == [FileType.SYMLINK] * 3
    assert [link.symlink_target_type for link in links] == [FileType.FILE, FileType.DIR, None]


def test_a_listing_is_sorted_and_depth_first(either, folder, sh):
    sh("mkdir -p b/c/d; touch b/c/d/e b/z a .hidden c")

    def names(**options):
        return [it.path[len(folder) + 1 :] for it in either.files.list(folder, **options)]

    assert names() == names(depth=None) == [".hidden", "a", "b", "c"]
    assert names(depth=2) == [".hidden", "a", "b", "b/c", "b/z", "c"]
    assert names(depth=1000) == [".hidden", "a", "b", "b/c", "b/c/d", "b/c/d/e", "b/z", "c"]


def test_directories_are_made_moved_and_removed(either, folder):
    files = either.files
    assert files.make_dir(f"{folder}/a/b") is True
    assert files.make_dir(f"{folder}/a/b") is False
    files.write(f"{folder}/a/b/file", "moved")
    moved = files.rename(f"{folder}/a", f"{folder}/new/parent")
    assert (moved.path, moved.type) == (f"{folder}/new/parent", FileType.DIR)
    files.write(f"{folder}/old", "replaced")
    files.rename(f"{folder}/new/parent/b/file", f"{folder}/old")
    assert files.read(f"{folder}/old") == "moved"
    for name in ["new", "old", "missing"]:
        files.remove(f"{folder}/{name}")
    assert files.list(folder) == []


def test_each_mistake_has_its_exception(either, folder):
    files, missing, file = either.files, f"{folder}/missing", f"{folder}/file"
    files.write(file, "")
    for call in [files.read, files.get_info, files.list, lambda it: files.rename(it, file)]:
        with pytest.raises(e2b.FileNotFoundException, match="missing"):
            call(missing)
    for call in [
        lambda: files.read(folder),
        lambda: files.write(folder, "x"),
        lambda: files.write(f"{file}/below", "x"),
        lambda: files.list(file),
        lambda: files.make_dir(file),
        lambda: files.make_dir(f"{file}/below/deep"),
        lambda: files.remove(""),
        lambda: files.read("/dev/zero"),
    ]:
        with pytest.raises(e2b.InvalidArgumentException):
            call()


def test_each_method_has_its_users_rights(either, folder):
    files, secret = either.files, f"/home/other/{folder.rsplit('/', 1)[1]}"
    assert files.make_dir(secret, user="other")
    files.write(f"{secret}/a", "theirs", user="other")
    files.write(f"{secret}/b", "root's", user="root")
    assert [entry.owner for entry in files.list(secret)] == ["other", "root"]
    for call in [
        lambda **user: files.write(f"{secret}/a", "mine", **user),
        lambda **user: files.make_dir(f"{secret}/c", **user),
        lambda **user: files.rename(f"{secret}/a", f"{secret}/d", **user),
        lambda **user: files.remove(secret, **user),
        lambda **user: files.list("/root", **user),
        lambda **user: files.exists("/root/a", **user),
        lambda **user: files.read("/proc/1/environ", **user),
    ]:
        with pytest.raises(e2b.SandboxException, match="Permission denied"):
            call()
        with pytest.raises(e2b.AuthenticationException, match="nobody-at-all"):
            call(user="nobody-at-all")
        call(user="root")


def test_a_file_that_the_engine_has_mounted_is_written_in_place(sandbox):
    hosts = sandbox.files.read("/etc/hosts") + "127.0.0.1 added.test\n"
    sandbox.files.write("/etc/hosts", hosts, user="root")
    assert sandbox.commands.run("cat /etc/hosts").stdout == hosts


def test_a_signed_url_has_the_rights_of_its_user(sandbox, folder):
    name = folder.rsplit("/", 1)[1]
    upload = sandbox.upload_url(name, user="root")
    assert httpx.post(upload, content=b"0123456789").json()[0]["path"] == f"/root/{name}"
    part = httpx.get(sandbox.download_url(name, user="root"), headers={"range": "bytes=2-4"})
    assert (part.status_code, part.content) == (206, b"234")
    assert httpx.get(sandbox.download_url(f"/root/{name}")).status_code == 403
    for_other = sandbox.download_url(f"/root/{name}", user="other")
    assert httpx.get(for_other.replace("username=other", "username=root")).status_code == 401

"""`watch_dir`, which the sync SDK polls and the async one streams."""

import e2b
import pytest


class Watch:
    def __init__(self, sandbox, path, until, **options):
        self.events, self.exits, self.until = [], [], until
        self.is_polled = isinstance(sandbox, e2b.Sandbox)
        if not self.is_polled:
            options.update(on_event=self.events.append, on_exit=self.exits.append)
        self.handle = sandbox.files.watch_dir(path, **options)

    def seen(self):
        """With each repetition left out, since one write can be several events."""
        return list(dict.fromkeys(f"{event.type.value} {event.name}" for event in self.events))

    def sees(self, *expected):
        # A poll must have them at once.
        if self.is_polled:
            self.events += self.handle.get_new_events()
        else:
            self.until(lambda: expected[-1] in self.seen())
        assert self.seen() == list(expected)


@pytest.fixture
def watch(either, until):
    started = []

    def watch(path, **options):
        started.append(Watch(either, path, until, **options))
        return started[-1]

    yield watch
    for each in started:
        each.handle.stop()


def test_each_kind_of_change_is_named(watch, sandbox, folder):
    sandbox.files.write(f"{folder}/old", "1")
    sandbox.files.make_dir(f"{folder}/below")
    watching = watch(folder, allow_network_mounts=True)
    sandbox.files.write(f"{folder}/below/unseen", "1")
    sandbox.files.write(f"{folder}/old", "2")
    sandbox.files.write(f"{folder}/né w", "")
    sandbox.commands.run("chmod 600 old; mv old moved; rm moved", cwd=folder)
    watching.sees(
        *["write old", "create né w", "write né w"],
        *["chmod old", "rename old", "create moved", "remove moved"],
    )


def test_a_recursive_watch_follows_new_directories(watch, sandbox, folder):
    watching = watch(folder.removeprefix("/home/user/"), recursive=True)
    sandbox.files.write(f"{folder}/a/b/c", "text")
    watching.sees("create a", "create a/b", "create a/b/c", "write a/b/c")


def test_an_event_has_its_entry_if_that_is_asked_for(watch, sandbox, folder):
    plain, full = watch(folder), watch(folder, include_entry=True)
    sandbox.files.write(f"{folder}/a", "12345", metadata={"k": "v"})
    for watching in [plain, full]:
        watching.sees("create a", "write a")
    entry = full.events[1].entry
    assert (entry.path, entry.size, entry.metadata) == (f"{folder}/a", 5, {"k": "v"})
    assert plain.events[1].entry is None
    sandbox.files.remove(f"{folder}/a")
    full.sees("create a", "write a", "remove a")
    assert full.events[-1].entry is None


def test_only_a_directory_that_the_user_can_read_is_watched(watch, sandbox, folder):
    sandbox.files.write(f"{folder}/file", "")
    with pytest.raises(e2b.FileNotFoundException):
        watch(f"{folder}/missing")
    with pytest.raises(e2b.InvalidArgumentException, match="not a directory"):
        watch(f"{folder}/file")
    with pytest.raises(e2b.AuthenticationException):
        watch(folder, user="nobody-at-all")
    with pytest.raises(e2b.SandboxException, match="Permission denied"):
        watch("/root")
    watching, name = watch("~", user="root"), folder.rsplit("/", 1)[1]
    sandbox.files.make_dir(name, user="root")
    watching.sees(f"create {name}")


def test_a_poll_takes_its_events_and_a_stopped_watcher_has_none(sandbox, folder):
    handle = sandbox.files.watch_dir(folder)
    sandbox.files.make_dir(f"{folder}/a")
    assert [len(handle.get_new_events()) for _ in range(2)] == [1, 0]
    handle.stop()
    with pytest.raises(e2b.NotFoundException):
        handle.stop()


@pytest.mark.parametrize("sdk", ["async"], indirect=True)
def test_a_stream_ends_at_its_timeout_or_with_its_directory(watch, sandbox, folder, until):
    timed, open_ended = watch(folder, timeout=1), watch(folder, timeout=0)
    assert isinstance(until(lambda: timed.exits)[0], e2b.TimeoutException)
    sandbox.files.remove(folder)
    open_ended.sees("remove .")

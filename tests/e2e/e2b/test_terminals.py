"""Terminals."""

import threading

import e2b
import pytest


class Screen:
    """A terminal's handle and all that it has shown, with either SDK."""

    def __init__(self, sdk, open_terminal):
        self.shown, self.result = b"", None
        if sdk is e2b.Sandbox:
            self.handle, options = open_terminal(), {"on_pty": self.show}
        else:
            self.handle, options = open_terminal(on_data=self.show), {}
        threading.Thread(target=self.wait, kwargs=options, daemon=True).start()

    def show(self, data):
        self.shown += data

    def wait(self, **options):
        try:
            self.result = self.handle.wait(**options)
        except e2b.SandboxException as error:
            self.result = error


def test_a_terminal_is_typed_into_resized_and_joined(either, sdk, folder, until):
    pty, size = either.pty, e2b.PtySize(rows=24, cols=80)
    first = Screen(sdk, lambda **more: pty.create(size, cwd=folder, envs={"A": "é"}, **more))
    pid = first.handle.pid
    pty.send_stdin(pid, b"echo $(stty size) $A $TERM $PWD $$ $(stat -c %U $(tty))\n")
    until(lambda: f"24 80 é xterm-256color {folder} {pid} user".encode() in first.shown)
    assert [it.args for it in either.commands.list() if it.pid == pid] == [["-i", "-l"]]

    second = Screen(sdk, lambda **more: pty.connect(pid, **more))
    pty.resize(pid, e2b.PtySize(rows=43, cols=132))
    pty.send_stdin(pid, b"sh -c 'echo $((6 * 7))s; exec sleep 600'\n")
    until(lambda: b"42s" in second.shown)
    pty.send_stdin(pid, b"\x03")
    until(lambda: b"^C" in second.shown)
    pty.send_stdin(pid, b"stty size; exit 3\n")
    for screen in [first, second]:
        assert until(lambda screen=screen: screen.result).exit_code == 3
        assert b"43 132" in screen.shown
    assert b"24 80" not in second.shown


def test_a_terminal_is_killed_and_takes_only_a_terminals_input(either, sdk, until):
    pty, size = either.pty, e2b.PtySize(rows=24, cols=80)
    screen = Screen(sdk, lambda **more: pty.create(size, user="root", **more))
    pid, plain = screen.handle.pid, either.commands.run("cat", background=True, stdin=True)
    pty.send_stdin(pid, b"echo uid$(id -u)\n")
    until(lambda: b"uid0" in screen.shown)
    for wrong in [
        lambda: either.commands.send_stdin(pid, "a"),
        lambda: either.commands.close_stdin(pid),
        lambda: pty.send_stdin(plain.pid, b"a"),
        lambda: pty.resize(plain.pid, size),
    ]:
        # The old SDK's `resize` raises its transport's own exception.
        with pytest.raises(Exception, match=r"(?i)failed_precondition.*terminal"):
            wrong()
    plain.kill()

    assert (pty.kill(pid), pty.kill(pid)) == (True, False)
    assert until(lambda: screen.result).exit_code == -1
    with pytest.raises(e2b.NotFoundException):
        pty.send_stdin(pid, b"a")
    with pytest.raises(Exception, match=f"no process with pid {pid}"):
        pty.resize(pid, size)


@pytest.mark.newest
def test_a_terminals_input_is_streamed(either, sdk, until):
    pty, pieces = either.pty, [b"exit ", b"$((2 + 3))", b"\n"]
    screen = Screen(sdk, lambda **more: pty.create(e2b.PtySize(rows=24, cols=80), **more))
    if sdk is e2b.Sandbox:
        pty.stream_input(screen.handle.pid, pieces)
    else:
        writer = pty.stream_input(screen.handle.pid)
        for piece in pieces:
            writer.send(piece)
        writer.close()
    assert until(lambda: screen.result).exit_code == 5


@pytest.mark.slow
def test_a_terminal_ends_at_its_timeout(either, sdk, until):
    size = e2b.PtySize(rows=24, cols=80)
    screen = Screen(sdk, lambda **more: either.pty.create(size, timeout=1, **more))
    assert isinstance(until(lambda: screen.result), e2b.TimeoutException)
    until(lambda: screen.handle.pid not in [it.pid for it in either.commands.list()])

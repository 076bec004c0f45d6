"""Commands: running, following, typing into, listing and killing them."""

import hashlib
import random
import subprocess

import e2b
import pytest


def wait_for(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def pids(sandbox):
    return [process.pid for process in sandbox.commands.list()]


def is_alive(sandbox, pid):
    state = sandbox.commands.run(f"ps -o stat= -p {pid} || true").stdout
    return state != "" and not state.startswith("Z")


def test_a_command_gives_its_output_and_how_it_ended(either):
    out, err = [], []
    command = r"printf 'a\345\255'; sleep 0.1; printf '\227\377'; echo b >&2"
    result = either.commands.run(command, on_stdout=out.append, on_stderr=err.append)
    assert (result.stdout, result.stderr, result.exit_code) == ("a字\ufffd", "b\n", 0)
    assert ("".join(out), "".join(err)) == (result.stdout, result.stderr)
    assert not result.error

    for command, code, error in [
        ("echo no >&2; exit 7", 7, "exit status 7"),
        ("echo no >&2; kill -KILL $$", -1, "signal: killed"),
    ]:
        with pytest.raises(e2b.CommandExitException) as failed:
            either.commands.run(command)
        assert (failed.value.exit_code, failed.value.error) == (code, error)
        assert failed.value.stderr == "no\n"


def test_a_command_has_its_user_its_folder_and_its_variables(either, folder):
    run, who = either.commands.run, "echo $(id -un) $USER $LOGNAME $HOME $PWD"
    assert run(who).stdout == "user user user /home/user /home/user\n"
    assert run(who, user="root").stdout == "root root root /root /root\n"
    assert run(who, user="other").stdout == "other other other /home/other /home/other\n"
    name = folder.rpartition("/")[2]
    for cwd in [folder, name, f"~/{name}"]:
        assert run("pwd", cwd=cwd).stdout == f"{folder}\n"
    said = run('echo "$A" $E2B_SANDBOX $E2B_SANDBOX_ID >/dev/stdout', envs={"A": "$(é)"})
    assert said.stdout == f"$(é) true {either.sandbox_id}\n"
    # Programs such as ripgrep read their input if it is a pipe.
    assert run("readlink /proc/self/fd/0").stdout == "/dev/null\n"

    with pytest.raises(e2b.AuthenticationException, match="nobody-here"):
        run("true", user="nobody-here")
    for cwd in ["missing", "/root"]:
        with pytest.raises(e2b.InvalidArgumentException, match=cwd):
            run("true", cwd=cwd)


def test_a_background_command_is_listed_and_killed_without_its_children(either, folder, until):
    command = f"({wait_for('go')}; touch survived) & echo $$ >pid; wait"
    handle = either.commands.run(command, background=True, cwd=folder, envs={"A": "b"})
    [listed] = [it for it in either.commands.list() if it.pid == handle.pid]
    assert (listed.cmd, listed.args) == ("/bin/bash", ["-l", "-c", command])
    assert (listed.envs, listed.cwd, listed.tag or None) == ({"A": "b"}, folder, None)
    shown = until(lambda: either.commands.run(f"cat {folder}/pid || true").stdout)
    assert int(shown) == handle.pid

    assert handle.kill() is True
    assert handle.pid not in pids(either)
    assert either.commands.kill(handle.pid) is False
    with pytest.raises(e2b.CommandExitException) as killed:
        handle.wait()
    assert killed.value.exit_code == -1
    either.commands.run(f"touch go; {wait_for('survived')}", cwd=folder)


def test_a_command_outlives_its_caller_and_is_connected_to_without_a_replay(either, folder):
    command = f"echo early; touch ready; {wait_for('go')}; echo late"
    handle = either.commands.run(command, background=True, cwd=folder)
    either.commands.run(wait_for("ready"), cwd=folder)
    handle.disconnect()
    readers = [either.commands.connect(handle.pid) for _ in range(2)]
    either.commands.run("touch go", cwd=folder)
    assert [reader.wait().stdout for reader in readers] == ["late\n"] * 2

    after = either.commands.connect(handle.pid).wait()
    assert (after.stdout, after.exit_code) == ("", 0)
    with pytest.raises(e2b.NotFoundException):
        either.commands.connect(4_000_000)


def test_a_command_ends_when_what_it_left_closes_its_output(either):
    assert either.commands.run("(sleep 1.2; echo late) & echo early").stdout == "early\nlate\n"


def test_input_is_sent_and_closed(either):
    commands, content = either.commands, random.Random(1).randbytes(3_000_000)
    handle = commands.run("sha256sum; sleep 0.2", background=True, stdin=True)
    commands.send_stdin(handle.pid, "é\n")
    commands.send_stdin(handle.pid, "")
    handle.send_stdin(content)
    handle.close_stdin()
    assert handle.wait().stdout.startswith(hashlib.sha256("é\n".encode() + content).hexdigest())
    for gone in [lambda: handle.send_stdin("a"), lambda: commands.close_stdin(handle.pid)]:
        with pytest.raises(e2b.NotFoundException):
            gone()

    deaf = commands.run("sleep 60", background=True)
    with pytest.raises(e2b.SandboxException, match="input is closed"):
        commands.send_stdin(deaf.pid, "a")
    deaf.kill()


@pytest.mark.newest
def test_input_is_streamed(either, sdk):
    def stream(pid, pieces):
        if sdk is e2b.Sandbox:
            return either.commands.stream_input(pid, pieces)
        writer = either.commands.stream_input(pid)
        for piece in pieces:
            writer.send(piece)
        return writer.close()

    lines = [f"{number}字\n" for number in range(200)]
    handle = either.commands.run("cat", background=True, stdin=True)
    stream(handle.pid, lines)
    handle.close_stdin()
    assert handle.wait().stdout == "".join(lines)
    with pytest.raises(e2b.NotFoundException):
        stream(handle.pid, ["late"])


@pytest.mark.newest
def test_another_shell_is_chosen_and_output_is_not_retained(either):
    out = []
    options = {"shell": ["/bin/sh", "-c"], "retain_output": False, "on_stdout": out.append}
    assert either.commands.run("echo $0", **options).stdout is None
    assert "".join(out) == "/bin/sh\n"
    with pytest.raises(e2b.InvalidArgumentException, match="no-such-shell"):
        either.commands.run("true", shell=["no-such-shell"])


def test_a_timeout_ends_the_command_that_it_started_but_not_one_that_it_joined(either, until):
    commands = either.commands
    lasting = commands.run("sleep 60", background=True, timeout=0)
    limited = commands.run("sleep 60", background=True, timeout=1)
    joined = commands.connect(lasting.pid, timeout=1)
    for handle in [limited, joined]:
        with pytest.raises(e2b.TimeoutException):
            handle.wait()
    until(lambda: limited.pid not in pids(either))
    assert (is_alive(either, limited.pid), is_alive(either, lasting.pid)) == (False, True)
    assert lasting.kill() is True


@pytest.mark.slow
def test_a_handle_that_is_read_late_has_lost_nothing(sandbox):
    handle = sandbox.commands.run("seq 4000000", background=True)
    # Towline's own readers are left behind after 5 s.
    sandbox.commands.run("sleep 7")
    assert handle.wait().stdout == subprocess.check_output(["seq", "4000000"], text=True)

import signal

import pytest
from towline import ApiError, Completed, ProcessRecord

AWAIT_GO = 'while [ ! -e go ] && [ -d "$PWD" ]; do sleep 0.02; done'


def test_exec_gives_the_outputs_and_the_return_code(launch):
    box = launch()
    done = box.exec('cat; echo "$X" >&2; exit 3', stdin="é\r\n", env={"X": "字"})
    assert done == Completed(3, "é\r\n", "字\n", timed_out=False, truncated=False)
    assert box.exec(("pwd",), cwd="/").stdout == "/\n"
    assert box.exec("seq 1000", max_output=10).truncated
    assert box.exec("sleep 300", timeout=0.1).timed_out
    with pytest.raises(ApiError, match=r"no-such-program.*program_not_found"):
        box.exec(["no-such-program"])


def test_output_that_a_child_still_holds_is_incomplete(launch):
    box, script = launch(), f"({AWAIT_GO}) & echo one"
    try:
        process = box.processes.start(script)
        assert box.exec(script) == Completed(0, "one\n", "", False, False, incomplete=True)
        assert [*box.processes.output(process)][-1].incomplete
    finally:
        box.files.upload(b"", "go")
    assert not [*box.processes.output(box.processes.start("echo"))][-1].incomplete


def test_the_clients_timeout_does_not_cut_a_quiet_command(launch, connect):
    box = connect(timeout=1).instance(launch().id)
    assert box.exec("sleep 1.5").returncode == 0


def test_output_comes_once_across_a_lost_connection(launch, connect, relay, workspace):
    processes = connect(relay.url).instance(launch().id).processes
    process = processes.start(f"echo one; {AWAIT_GO}; echo second; echo three >&2; exit 2")
    output = processes.output(process)
    first = next(output)
    relay.cut_at = b"second"
    (workspace / "go").touch()
    rest = list(output)
    assert [first.stdout, "".join(page.stdout for page in rest)] == ["one\n", "second\n"]
    assert "".join(page.stderr for page in rest) == "three\n"
    assert (rest[-1].returncode, relay.cuts) == (2, 1)
    assert (
        "".join(page.stdout for page in processes.output(process, after=first.next)) == "second\n"
    )


def test_a_process_is_listed_signalled_awaited_and_forgotten(launch):
    processes = launch().processes
    process = processes.start(["cat"], idempotency_key="once")
    assert processes.start(["cat"], idempotency_key="once") == process
    assert processes.list() == [ProcessRecord(process, ["cat"], "running", None)]
    with pytest.raises(TimeoutError):
        processes.wait(process, timeout=0.05)
    processes.signal(process, signal.SIGINT)
    assert processes.wait(process) == -2
    assert processes.get(process).status == "exited"
    processes.kill(process)
    with pytest.raises(ApiError, match="process_not_found"):
        processes.wait(process)


def test_a_process_can_have_a_terminal(launch):
    processes = launch().processes
    process = processes.start("stty size", pty=(100, 30))
    assert "".join(page.stdout for page in processes.output(process)) == "30 100\r\n"

"""The control plane: a sandbox's life, as the SDK's methods move it."""

import json
import os
import subprocess
import time
import uuid
from datetime import datetime, timedelta, timezone

import e2b
import pytest
from e2b import SandboxQuery, SandboxState


def now():
    return datetime.now(timezone.utc)


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - now()).total_seconds()


def towline(*words):
    printed = subprocess.check_output(["towline", "--json", *words], text=True)
    return [json.loads(line) for line in printed.splitlines()]


def listed(sdk, **query):
    return [it.sandbox_id for it in sdk.list(query=SandboxQuery(**query)).next_items()]


def test_a_sandbox_is_created_used_and_killed(sdk, create):
    before = now()
    sandbox = create(timeout=600, metadata={"job": "7"}, envs={"GREETING": "hello é"})
    assert sandbox.is_running()
    sandbox.files.write("note", "kept")
    line = (
        "id -un; pwd; cat note; echo; echo $GREETING $E2B_SANDBOX $E2B_TEMPLATE_ID $E2B_SANDBOX_ID"
    )
    printed = sandbox.commands.run(line).stdout
    assert printed == f"user\n/home/user\nkept\nhello é true base {sandbox.sandbox_id}\n"
    assert sandbox.commands.run("id -u", user="root").stdout == "0\n"

    info = sdk.get_info(sandbox.sandbox_id)
    assert (info.template_id, info.metadata, info.state) == ("base", {"job": "7"}, "running")
    assert (info.cpu_count, info.memory_mb, info.allow_internet_access) == (1, 1024, True)
    assert before <= info.started_at <= now()
    assert before + timedelta(seconds=600) <= info.end_at <= now() + timedelta(seconds=600)

    assert sandbox.kill() is True
    assert sandbox.kill() is False
    assert not sandbox.is_running()
    for use in [lambda: sandbox.commands.run("true"), lambda: sandbox.files.read("note")]:
        with pytest.raises(e2b.SandboxException, match="was not found"):
            use()


@pytest.mark.slow
def test_envs_reach_commands_and_not_the_executor():
    envs = {"HTTPS_PROXY": "no proxy", "HOME": "/tmp", "USER": "me", "TOWLINE_JOIN": "a"}
    with e2b.Sandbox.create(envs=envs) as sandbox:
        line = "printenv " + " ".join(envs)
        assert sandbox.commands.run(line).stdout.splitlines() == list(envs.values())
        assert sandbox.commands.run("echo $USER", envs={"USER": "own"}).stdout == "own\n"


@pytest.mark.parametrize("unknown", [str(uuid.uuid4()), "i7x0not0an0id"])
def test_an_unknown_sandbox_is_not_found(sdk, unknown):
    for method in [sdk.connect, sdk.get_info, sdk.get_metrics, sdk.pause, sdk.create_snapshot]:
        with pytest.raises(e2b.SandboxException, match="not found"):
            method(unknown)
    with pytest.raises(e2b.SandboxNotFoundException):
        sdk.set_timeout(unknown, 60)
    assert sdk.kill(unknown) is False


def test_a_create_that_cannot_be_honoured_names_the_cause(sdk):
    with pytest.raises(e2b.AuthenticationException):
        sdk.create(api_key="e2b_" + "ab" * 20)
    for words, options in [
        ("404.*no-such", {"template": "no-such"}),
        ("501.*network.allowOut", {"network": {"allow_out": ["a.example"]}}),
        ("400.*A=B", {"envs": {"A=B": "a"}}),
    ]:
        with pytest.raises(e2b.SandboxException, match=words):
            sdk.create(**options)


@pytest.mark.slow
def test_a_sandbox_that_fails_to_start_is_not_left_behind():
    with pytest.raises(e2b.SandboxException, match="no-such-program"):
        e2b.Sandbox.create("broken")
    assert all(it.template_id != "broken" for it in e2b.Sandbox.list().next_items())


def test_set_timeout_moves_the_end_and_connect_only_puts_it_off(either, sdk):
    either.set_timeout(2000)
    assert 1900 < seconds_left(either) <= 2000
    sdk.connect(either.sandbox_id, timeout=10)
    assert seconds_left(either) > 1900
    either.connect(timeout=3600)
    assert 3500 < seconds_left(either) <= 3600


def test_a_sandbox_ends_at_its_timeout_and_so_do_its_commands(until):
    sandbox = e2b.Sandbox.create()
    command = sandbox.commands.run("sleep 600", background=True, timeout=0)
    sandbox.set_timeout(0)
    with pytest.raises(e2b.SandboxException, match=r"killed|end of life"):
        command.wait()
    until(lambda: not sandbox.is_running())
    with pytest.raises(e2b.SandboxNotFoundException):
        sandbox.get_info()


@pytest.mark.slow
def test_sandboxes_are_listed_by_metadata_a_page_at_a_time(sdk, create):
    mark = {"a b&c=%41": f"é/+ {uuid.uuid4()}%2F"}
    first, second, third = [create(metadata={**mark, "n": n}).sandbox_id for n in "123"]
    pages = sdk.list(query=SandboxQuery(metadata=mark), limit=2)
    assert [it.sandbox_id for it in pages.next_items()] == [third, second]
    assert pages.has_next
    [last] = pages.next_items()
    assert (last.sandbox_id, last.metadata) == (first, {**mark, "n": "1"})
    assert not pages.has_next
    assert listed(sdk, metadata={**mark, "n": "2"}) == [second]
    assert listed(sdk, metadata=mark, state=[SandboxState.PAUSED]) == []
    assert len(listed(sdk, metadata=mark, state=list(SandboxState))) == 3


@pytest.mark.slow
@pytest.mark.newest
def test_sizes_a_repeated_create_and_the_newer_filters(sandbox):
    began, sdk = now(), e2b.Sandbox
    options = {"idempotency_key": str(uuid.uuid4()), "cpu_count": 2, "memory_mb": 256}
    with sdk.create(**options) as sized:
        assert sdk.create(**options).sandbox_id == sized.sandbox_id
        with pytest.raises(e2b.SandboxException, match="409"):
            sdk.create(**options, timeout=9)
        assert (sized.get_info().cpu_count, sized.get_info().memory_mb) == (2, 256)
        assert listed(sdk, started_after=began, template="base") == [sized.sandbox_id]
        assert listed(sdk, template="warm") == []
        oldest_first = [it.sandbox_id for it in sdk.list(order="asc").next_items()]
        assert oldest_first == [sandbox.sandbox_id, sized.sandbox_id]
    with pytest.raises(e2b.SandboxException, match="memory"):
        sdk.create(memory_mb=10**6)


def test_metrics_are_one_sample_of_now(either):
    [sample] = either.get_metrics()
    assert sample.cpu_count >= 1 and 0 <= sample.cpu_used_pct <= 100
    assert 0 < sample.mem_used < sample.mem_total and 0 < sample.disk_used < sample.disk_total
    assert abs(now() - sample.timestamp) < timedelta(minutes=1)
    assert either.get_metrics(end=now() - timedelta(hours=1)) == []


@pytest.mark.slow
def test_a_pause_keeps_files_and_connect_resumes(sdk, create):
    sandbox = create()
    sandbox.files.write("note", "kept")
    assert sandbox.pause() is True
    assert sandbox.pause() is False
    assert sandbox.get_info().state == "paused" and not sandbox.is_running()
    assert sandbox.sandbox_id in listed(sdk, state=[SandboxState.PAUSED])
    assert towline("info", sandbox.sandbox_id)[0]["expires_at"] is None
    assert sandbox.get_metrics() == []
    with pytest.raises(e2b.SandboxNotFoundException):
        sandbox.set_timeout(60)
    sandbox.connect(timeout=100)
    assert sandbox.files.read("note") == "kept"
    assert 40 < seconds_left(sandbox) <= 100


@pytest.mark.slow
def test_a_timeout_pauses_a_sandbox_that_is_already_idle(until):
    with e2b.Sandbox.create("drowsy", lifecycle={"on_timeout": "pause"}) as sandbox:
        until(lambda: "it was idle" in str(towline("info", sandbox.sandbox_id)))
        sandbox.set_timeout(0)
        until(lambda: "it was idle" not in str(towline("info", sandbox.sandbox_id)))
        with pytest.raises(e2b.SandboxException, match="paused"):
            sandbox.files.exists("note")
        assert sandbox.connect().commands.run("echo back").stdout == "back\n"


@pytest.mark.slow
@pytest.mark.parametrize("resumes", [True, False])
def test_a_timeout_can_pause_and_a_request_can_resume(resumes, until):
    with e2b.Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": resumes}) as sandbox:
        assert sandbox.get_info().lifecycle["auto_resume"] == resumes
        sandbox.files.write("note", "kept")
        sandbox.set_timeout(0)
        until(lambda: towline("info", sandbox.sandbox_id)[0]["status"] == "stopped")
        assert sandbox.get_info().state == "paused"
        if not resumes:
            with pytest.raises(e2b.SandboxException, match="paused"):
                sandbox.files.read("note")
            sandbox.connect()
        assert sandbox.files.read("note") == "kept"
        until(lambda: seconds_left(sandbox) > 200)
        assert sandbox.get_info().state == "running"


@pytest.mark.slow
def test_a_snapshot_is_a_template(sdk, create):
    parent, name = create(envs={"A": "inherited"}), f"ready-{uuid.uuid4()}"
    parent.files.write("note", "kept")
    named, unnamed = parent.create_snapshot(name=name), parent.create_snapshot()
    assert (named.names, unnamed.names) == ([name], [])
    pages = parent.list_snapshots(limit=1)
    assert pages.next_items() + pages.next_items() == [unnamed, named]
    assert not pages.has_next
    for template in [name, unnamed.snapshot_id]:
        assert e2b.Template.exists(template)
        printed = create(template).commands.run("id -un; echo $A; cat note").stdout
        assert printed == "user\ninherited\nkept"
        assert sdk.delete_snapshot(template) is True
        assert sdk.delete_snapshot(template) is False
        assert not e2b.Template.exists(template)


@pytest.mark.slow
def test_a_warm_sandbox_is_claimed(until):
    until(lambda: [it for it in towline("templates") if it["name"] == "warm" and it["ready"]])
    asked = time.clock_gettime(time.CLOCK_BOOTTIME)
    with e2b.Sandbox.create("warm") as sandbox:
        line = "id -un; echo $E2B_SANDBOX_ID; cut -d' ' -f22 /proc/1/stat"
        user, own_id, ticks = sandbox.commands.run(line).stdout.split()
        assert (user, own_id) == ("user", sandbox.sandbox_id)
        assert int(ticks) / os.sysconf("SC_CLK_TCK") < asked


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"allow_internet_access": False}, {"network": {"deny_out": [e2b.ALL_TRAFFIC]}}]
)
def test_a_sandbox_without_internet_has_neither_a_network_nor_a_gateway(sandbox, options):
    reach_frontend = "exec 3<>/dev/tcp/127.0.0.1/8888"
    sandbox.commands.run(reach_frontend)
    for template in ["base", "granted"]:
        with e2b.Sandbox.create(template, **options) as closed:
            assert closed.get_info().allow_internet_access is False
            assert closed.commands.run("echo $API_URL").stdout == "\n"
            with pytest.raises(e2b.CommandExitException, match="refused"):
                closed.commands.run(reach_frontend)


def test_what_is_not_served_says_so(either):
    with pytest.raises(e2b.SandboxException, match=r"501.*does not serve"):
        either.update_network({"allow_internet_access": False})


@pytest.mark.newest
def test_the_newer_methods_that_are_not_served_say_so(either):
    for use in [
        either.fork,
        lambda: either.set_paused_retention(3600),
        lambda: either.connect(on_resume={"memory_mb": 512}),
    ]:
        with pytest.raises(e2b.SandboxException, match=r"501.*does not serve"):
            use()

"""A sandbox's life on each engine. Needs `tests/docker.sh fetch` and tests/static-executor.sh."""

import socket
import subprocess
import tempfile

import httpx
import pytest
from rig import ROOT, Frontend, wait_until
from towline import ApiError

IMAGE = "localhost/towline-test-busybox"
TEMPLATES = f"""
[plain]
image = "{IMAGE}"
workspace = "/w"
memory = 128
env = {{ A = "a", B = "b" }}
agent = {{ command = "echo $A $B $(pwd)" }}
"""


class Engine:
    """Only looks at the engine. All that changes it goes through the package."""

    def __init__(self, path):
        self.url = f"unix://{path}"
        self._path = path

    def contents(self):
        transport = httpx.HTTPTransport(uds=self._path)
        with httpx.Client(transport=transport, base_url="http://engine", timeout=60) as api:
            containers, images, volumes = (
                api.get(path).raise_for_status().json()
                for path in ("/containers/json?all=true", "/images/json?all=true", "/volumes")
            )
        return {
            "containers": {it["Id"] for it in containers},
            "images": {it["Id"] for it in images},
            "volumes": {it["Name"] for it in volumes["Volumes"] or []},
        }

    def wait_for(self, contents):
        try:
            wait_until(lambda: self.contents() == contents)
        except AssertionError:
            assert self.contents() == contents


@pytest.fixture(scope="module", params=["podman", "docker"])
def engine(request):
    # pytest's own folders are too deep for the engines' sockets.
    with tempfile.TemporaryDirectory() as folder:
        serve = [ROOT / "tests" / "docker.sh", "serve", folder, request.param]
        with subprocess.Popen(serve, stdout=subprocess.PIPE) as service:
            try:
                assert service.stdout.readline() == b"ready\n"
                yield Engine(f"{folder}/engine.sock")
            finally:
                service.terminate()


@pytest.fixture(scope="module")
def frontend(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frontend")
    (folder / "templates.toml").write_text(TEMPLATES)
    options = [
        f"--launcher={engine.url}",
        f"--launcher-executor={ROOT / 'target' / 'static' / 'towline-executor'}",
        "--launcher-network=host",
        "--launcher-interval=500ms",
        f"--launcher-templates={folder / 'templates.toml'}",
    ]
    with Frontend.start(folder / "state", *options) as frontend:
        yield frontend


def reason_of(call, *arguments, **options):
    with pytest.raises(ApiError) as caught:
        call(*arguments, **options)
    return caught.value.reason


def test_a_sandbox_stops_wakes_and_is_forked_and_leaves_nothing(client, engine):
    before = engine.contents()
    assert (len(before["containers"]), len(before["images"])) == (0, 1)
    options = {"user": "1000", "env": {"COLOUR": "green"}, "agent": "echo $COLOUR $(cat notes)"}
    parent = client.create("parent", image=IMAGE, idle_stop=5, **options)
    parent.files.upload(b"first", "notes")
    reply = parent.input("Read the notes")
    assert reply.text.strip() == "green first"

    assert parent.stop().status == "stopped"
    assert reason_of(parent.files.read, "notes") == "instance_stopped"
    assert reason_of(parent.wait_until_running) == "instance_stopped"
    assert parent.start().status == "running"
    assert parent.files.read("notes") == b"first"

    wait_until(lambda: parent.record().status == "stopped")
    assert reason_of(parent.stats) == "instance_stopped"
    assert parent.files.read("notes") == b"first"

    snapshot = parent.snapshot("base")
    assert (snapshot.name, snapshot.instance_id) == ("base", parent.id)
    assert client.snapshots.list() == [snapshot]
    parent.files.upload(b"later", "notes")

    forks = [client.create(snapshot=name, idle_stop=600) for name in [snapshot.id, *["base"] * 4]]
    assert len({parent.join, *(fork.join for fork in forks)}) == 6
    for number, fork in enumerate(forks):
        assert fork.files.read("notes") == b"first"
        assert fork.sessions.get(reply.session_id).result == reply.text
        fork.files.upload(f"fork {number}".encode(), "notes")
    for number, fork in enumerate(forks):
        turn = fork.input("And now?", session_id=reply.session_id)
        assert turn.text.strip() == f"green fork {number}"
        assert (turn.messages[:2], len(turn.messages)) == (reply.messages, 4)
    assert parent.files.read("notes") == b"later"
    assert parent.sessions.get(reply.session_id).prompt == "Read the notes"

    parent.delete()
    client.snapshots.delete("base")
    assert reason_of(client.create, snapshot="base") == "snapshot_not_found"
    forks[0].stop()
    forks[0].start()
    assert forks[0].files.read("notes") == b"fork 0"
    for fork in forks:
        fork.delete()
    assert list(client.list()) == client.snapshots.list() == []
    engine.wait_for(before)


def test_a_with_block_has_a_running_container_and_removes_it(client, engine):
    before = engine.contents()
    options = {"user": "1000", "workspace": "/w", "env": {"A": "b"}, "memory": 128, "ttl": 600}
    with client.create(image=IMAGE, agent="echo $A $(id -u) $(pwd)", **options) as agent:
        assert agent.record().status == "running"
        assert agent.input("Hello").text.strip() == "b 1000 /w"
        assert agent.stats().memory_limit == 128 * 1024 * 1024
    assert list(client.list()) == []
    engine.wait_for(before)


def test_a_command_that_is_killed_for_memory_says_so(client, engine):
    before, greedy = engine.contents(), "exec dd if=/dev/zero of=/dev/null bs=512M count=1"
    with client.create(image=IMAGE, memory=128) as made:
        assert made.exec(greedy).out_of_memory
        assert not made.exec("kill -KILL $$").out_of_memory
        job = made.processes.start(greedy)
        *_, last = made.processes.output(job)
        for end in last, made.processes.get(job), made.processes.logs(job):
            assert (end.returncode, end.out_of_memory) == (-9, True)
        assert made.stats().oom_kills == 2
    engine.wait_for(before)


def test_a_failed_launch_raises_its_cause_and_leaves_nothing(client, engine):
    before = engine.contents()
    with pytest.raises(ApiError, match="cannot run absent") as caught:
        client.create(image=IMAGE, commands=[["absent"]])
    assert caught.value.reason == "instance_failed"
    assert list(client.list()) == []
    engine.wait_for(before)


def test_a_template_gives_what_the_call_leaves_out(client, engine):
    before = engine.contents()
    [template] = client.templates()
    assert (template.name, template.memory, template.agent) == ("plain", 128, "echo $A $B $(pwd)")
    with client.create(template="plain", env={"B": "mine"}) as agent:
        assert agent.input("Hello").text.strip() == "a mine /w"
    assert reason_of(client.create, template="missing") == "template_not_found"
    engine.wait_for(before)


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_a_start_and_a_wake_may_take_longer_than_the_timeout(client, connect, engine):
    before = engine.contents()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    slow = ["sh", "-c", f"[ -e again ] && sleep 4; touch again; exec httpd -f -p 127.0.0.1:{port}"]
    with client.create(image=IMAGE, commands=[slow], ready_port=port, idle_stop=1) as made:
        hasty = connect(timeout=3, resume_timeout=0)
        hasty.instance(made.id).stop()
        assert hasty.instance(made.id).start().status == "running"
        wait_until(lambda: made.record().status == "stopped")
        assert hasty.instance(made.id).files.read("again") == b""
    engine.wait_for(before)


def test_a_sandbox_with_no_network_has_only_loopback(client):
    with client.create(image=IMAGE, network="none") as agent:
        assert agent.exec("ls /sys/class/net").stdout == "lo\n"

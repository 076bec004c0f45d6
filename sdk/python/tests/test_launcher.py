"""Needs Podman, tests/images.sh and tests/static-executor.sh."""

import os
import subprocess

import pytest
from rig import ROOT, Frontend, wait_until
from towline import ApiError

IMAGE = "localhost/towline-test-busybox"
PODMAN = os.environ | {"CONTAINERS_CONF": str(ROOT / "tests" / "containers.conf")}


@pytest.fixture(scope="module")
def frontend(tmp_path_factory):
    # A missing image would be pulled from elsewhere.
    subprocess.run(["podman", "image", "exists", IMAGE], env=PODMAN, check=True)
    socket = tmp_path_factory.mktemp("engine") / "engine.sock"
    options = [
        f"--launcher=unix://{socket}",
        f"--launcher-executor={ROOT / 'target' / 'static' / 'towline-executor'}",
        "--launcher-network=host",
    ]
    serve = ["podman", "system", "service", "--time=0", f"unix://{socket}"]
    with subprocess.Popen(serve, env=PODMAN) as service:
        try:
            wait_until(socket.exists)
            with Frontend.start(tmp_path_factory.mktemp("state"), *options) as frontend:
                yield frontend
        finally:
            service.terminate()


def test_a_with_block_has_a_running_container_and_removes_it(client):
    options = {"user": "1000", "workspace": "/w", "env": {"A": "b"}, "memory": 128, "ttl": 600}
    with client.create(image=IMAGE, agent="echo $A $(id -u) $(pwd)", **options) as agent:
        assert agent.record().status == "running"
        assert agent.input("Hello").text.strip() == "b 1000 /w"
    assert list(client.list()) == []
    exists = ["podman", "container", "exists", f"towline-{agent.id}"]
    wait_until(lambda: subprocess.run(exists, env=PODMAN, check=False).returncode == 1)


def test_a_failed_launch_raises_its_cause_and_leaves_nothing(client):
    with pytest.raises(ApiError, match="cannot run absent") as caught:
        client.create(image=IMAGE, commands=[["absent"]])
    assert caught.value.reason == "instance_failed"
    assert list(client.list()) == []

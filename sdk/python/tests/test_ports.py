"""Ports and previews, in a sandbox where only the test's own servers listen."""

import shlex
import sys
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
from rig import ROOT, wait_until
from towline import ApiError, ListeningPort, TowlineError

LISTEN = [sys.executable, str(ROOT / "tests" / "e2e" / "clients" / "listen.py")]


@pytest.fixture
def box(launch, frontend):
    isolate = Path(__file__).with_name("isolate.py")
    return launch(under=[sys.executable, isolate, str(frontend.tunnel_port)])


@pytest.fixture
def serve(box, workspace):
    """Starts a server. An `orphan` outlives its parent, and so is not from the executor."""
    jobs = []

    def serve(name, port, address="127.0.0.1", *, orphan=False):
        command = shlex.join([*LISTEN, name, str(port), address])
        script = f"({command} &); touch left; sleep 600" if orphan else f"exec {command}"
        jobs.append(box.processes.start(script))
        wait_until((workspace / f"{name}.{port}").exists)
        if orphan:
            wait_until((workspace / "left").exists)
            (workspace / "left").unlink()

    yield serve
    for job in jobs:
        box.processes.kill(job)


def visit(frontend, url):
    """Sends the link's host to the frontend, which needs no resolver for `*.localhost`."""
    link = httpx.URL(url)
    target = frontend.url + link.raw_path.decode()
    return httpx.get(target, headers={"Host": link.netloc.decode()}, trust_env=False)


def refusal(box):
    with pytest.raises(TowlineError) as caught:
        box.previews.create()
    return caught.value


def test_ports_are_listed_in_order_with_their_processes(box, serve):
    assert box.ports.list() == []
    serve("web", 5173)
    serve("hidden", 4000, "127.0.0.2", orphan=True)
    hidden, web = box.ports.list()
    assert hidden == ListeningPort(4000, "127.0.0.2", False, hidden.process, False)
    assert web == ListeningPort(5173, "127.0.0.1", True, web.process, True)
    assert (hidden.process.name, web.process.name) == ("hidden", "web")
    assert Path(f"/proc/{web.process.pid}/comm").read_text() == "web\n"


def test_the_port_is_found_only_when_there_is_one_to_choose(box, serve):
    assert refusal(box).reason == "no_port"
    serve("hidden", 4000, "127.0.0.2")
    error = refusal(box)
    assert error.reason == "no_port"
    assert "4000 ('hidden') on 127.0.0.2" in error.message

    serve("other", 3000, orphan=True)
    assert box.previews.create().port == 3000
    serve("web", 5173)
    assert box.previews.create().port == 5173

    serve("api", 8000)
    error = refusal(box)
    assert error.reason == "ambiguous_port"
    assert [port in error.message for port in ("3000", "4000", "5173", "8000")] == [1, 0, 1, 1]
    assert len(box.previews.list()) == 2


def test_a_public_preview_opens_its_port_until_it_is_deleted(box, serve, frontend):
    serve("web", 5173)
    preview = box.previews.create(5173, ttl=600, public=True)
    assert preview.public
    assert abs(preview.expires_at - preview.created_at - timedelta(seconds=600)).total_seconds() < 2
    assert visit(frontend, preview.url).text == "5173"
    assert box.previews.list() == [preview]

    box.previews.delete(preview.id)
    assert box.previews.list() == []
    assert visit(frontend, preview.url).status_code == 401
    with pytest.raises(ApiError) as caught:
        box.previews.delete(preview.id)
    assert caught.value.status == 404


def test_a_private_previews_secret_is_only_in_the_url_that_create_returns(box, frontend):
    preview = box.previews.create(5173)
    secret = httpx.URL(preview.url).params["towline_preview"]
    (listed,) = box.previews.list()
    assert (listed.id, listed.public) == (preview.id, False)
    assert secret not in listed.url + repr(preview)
    assert visit(frontend, preview.url).has_redirect_location
    assert visit(frontend, listed.url).status_code == 401
